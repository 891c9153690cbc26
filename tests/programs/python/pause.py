"""Stops the world of a free-threaded build while one thread, blocked in C, cannot be stopped."""

import ctypes
import gc
import json
import threading
import time

go = threading.Event()


def stubborn():
    go.wait()
    ctypes.PyDLL(None).pause()


def requester():
    go.wait()
    while True:
        gc.collect()
        time.sleep(0.01)


def bystander():
    while True:
        time.sleep(0.01)


threads = [threading.Thread(target=target) for target in (stubborn, requester, bystander)]
for thread in threads:
    thread.start()
print("THREADS", json.dumps([{"pthread": thread.ident, "tid": thread.native_id} for thread in threads]))
print("READY", flush=True)
go.set()
