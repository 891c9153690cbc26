"""Parks threads under many kinds of frame, and prints each stack as the interpreter itself sees it."""

import json
import os
import sys
import threading
import time


def park(really=True):
    if really:
        parked.release()
        time.sleep(600)


def recurse(depth):
    if depth:
        return recurse(depth - 1)
    return park()


def through_c():
    sorted([1], key=lambda _: park())


def in_generator():
    def numbers():
        yield 1
        yield park()

    return [number for number in numbers()]


class Built:
    def __init__(self, really):
        park(really)


def specialized():
    for count in range(5000):
        Built(count == 4999)


def größe_測定():
    try:
        raise ValueError
    except ValueError:
        park(
            True,
        )


def far_apart():
    source = (
        "def far():\n x = [\n" + "  id(1),\n" * 300 + " ]\n" + "\n" * 5000 + " for _ in x:\n  park()\nfar()"
    )
    exec(compile(source, "generated 🐍.py", "exec"), {"park": park})


def describe(frame):
    while frame:
        code = frame.f_code
        yield [getattr(code, "co_qualname", code.co_name), code.co_filename, frame.f_lineno]
        frame = frame.f_back


def main():
    targets = [lambda: recurse(150), through_c, in_generator, specialized, größe_測定, far_apart]
    threads = [
        threading.Thread(target=target, name=f"wörker-{at}", daemon=True) for at, target in enumerate(targets)
    ]
    for thread in threads:
        thread.start()
        parked.acquire()
    vars(threads[0])  # Moves its attributes into a real dictionary.
    threads[1].name = "renamed"
    for thread in threads:
        while sys._current_frames()[thread.ident].f_lineno != park.__code__.co_firstlineno + 3:
            time.sleep(0.01)
    frames = sys._current_frames()
    report = [
        {"pthread": t.ident, "tid": t.native_id, "name": t.name, "stack": list(describe(frames[t.ident]))}
        for t in threads
    ]
    print("THREADS", json.dumps(report))
    print("VERSION", sys.version.split()[0] + getattr(sys, "abiflags", ""))
    print("READY", flush=True)
    if sys.stdin.readline():
        threading.Thread(target=fork, name="forker").start()
    time.sleep(600)


def fork():
    if os.fork() == 0:
        print("CHILD", os.getpid(), threading.get_ident(), flush=True)
        time.sleep(600)


parked = threading.Semaphore(0)
main()
