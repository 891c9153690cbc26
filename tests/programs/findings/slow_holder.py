# Two ways to hold others up. With "lock", a thread sleeps with a Python lock held; with "gil", with the GIL.
import ctypes
import signal
import sys
import threading
import time

signal.alarm(120)
cache_lock = threading.Lock()


def refresh_cache():
    while True:
        with cache_lock:
            time.sleep(0.05)
        time.sleep(0.005)


def settle_device():
    libc = ctypes.PyDLL(None)
    while True:
        libc.usleep(50_000)


def look_up():
    while True:
        with cache_lock:
            pass
        time.sleep(0.001)


threading.Thread(target={"lock": refresh_cache, "gil": settle_device}[sys.argv[1]], name="holder").start()
print("READY", flush=True)
look_up()
