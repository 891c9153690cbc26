"""A profiler that stays enabled after its teardown, and slows everything that follows.

    sudo tracer run -- python examples/profiler_left_on.py            # a profiler finding
    sudo tracer run -- python examples/profiler_left_on.py --fixed    # none

Teardown forgets the profilers without disabling them, so the stop() that comes later finds nothing to stop.
"""

import argparse
import cProfile
import time


class ActionProfiler:
    def __init__(self, fixed):
        self.fixed = fixed
        self.running = {}

    def start(self, action):
        self.running[action] = cProfile.Profile()
        self.running[action].enable()

    def stop(self, action):
        if action in self.running:
            self.running.pop(action).disable()

    def teardown(self):
        if self.fixed:
            for action in list(self.running):
                self.stop(action)
        self.running = {}


def step(state):
    return (state * 31 + 7) % 1000003


def work(phase, seconds):
    steps, end = 0, time.monotonic() + seconds
    while time.monotonic() < end:
        for state in range(1000):
            step(state)
        steps += 1000
    print(f"{phase}: {steps / seconds:,.0f} steps a second", flush=True)


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--fixed", action="store_true")
    parser.add_argument("--seconds", type=float, default=2, help="how long to go on after teardown")
    args = parser.parse_args()

    profiler = ActionProfiler(args.fixed)
    profiler.start("fit")
    work("fit, profiled", 0.5)
    profiler.teardown()
    profiler.stop("fit")
    print("READY", flush=True)
    work("predict, after teardown", args.seconds)


main()
