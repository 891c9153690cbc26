"""Sleeps under a mixed stack, then contends for a lock and the GIL. Takes the two C libraries' paths."""

import ctypes
import sys
import threading
import time

bridge, taker = ctypes.CDLL(sys.argv[1]), ctypes.CDLL(sys.argv[2])
finished = False


def inner():
    bridge.nap()  # inner


def middle():
    inner()  # middle


def outer():
    bridge.call_back(ctypes.CFUNCTYPE(None)(middle))  # outer


class Store:
    def __init__(self):
        self.lock = threading.Lock()

    def save(self):
        with self.lock:  # save
            time.sleep(0.02)
        time.sleep(0.002)


def saver():
    for _ in range(15):
        store.save()


def hog():
    while not finished:
        pass


def start(target, name):
    thread = threading.Thread(target=target, name=name)
    thread.start()
    return thread


store = Store()
print("VERSION", sys.version.split()[0] + sys.abiflags)
print("READY", flush=True)
sys.stdin.readline()
for _ in range(3):
    outer()
for thread in [start(saver, "first saver"), start(saver, "second saver")]:
    thread.join()
start(hog, "hog")
has_gil = getattr(sys, "_is_gil_enabled", lambda: True)()
taker.measure(ctypes.c_long(600 if has_gil else 0))
finished = True
print("DONE", flush=True)
sys.stdin.read()
