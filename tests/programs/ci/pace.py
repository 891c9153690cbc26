# Jobs that stand still, and jobs that get on slowly. The argument names one.
import os
import queue
import select
import signal
import sys
import threading
import time

signal.alarm(170)
SECONDS = 3


def start(target):
    threading.Thread(target=target, name=target.__name__, daemon=True).start()


def heartbeat():
    while True:
        time.sleep(0.05)


def poll_pipe():
    poller = select.poll()
    poller.register(os.pipe()[0], select.POLLIN)
    while True:
        poller.poll(50)


def await_reply():
    start(heartbeat)
    start(poll_pipe)
    reply = threading.Event()
    while not reply.wait(0.1):
        pass


def compute():
    end = time.monotonic() + SECONDS
    while time.monotonic() < end:
        pass


def hand_over():
    work = queue.Queue()

    def produce():
        for item in range(SECONDS * 10, -1, -1):
            time.sleep(0.1)
            work.put(item)

    start(produce)
    while work.get():
        pass


def read_input():
    poller = select.poll()
    poller.register(0, select.POLLIN)
    while not poller.poll(10_000) or os.read(0, 100):
        pass


def leak_a_deadlock():
    lock = threading.RLock()
    other = threading.RLock()
    both_hold = threading.Barrier(2)

    def forwards():
        with lock:
            both_hold.wait()
            other.acquire()

    def backwards():
        with other:
            both_hold.wait()
            lock.acquire()

    start(forwards)
    start(backwards)
    time.sleep(2 * SECONDS)
    print("SURVIVED")


print("READY", flush=True)
globals()[sys.argv[1]]()
