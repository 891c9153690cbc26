"""Makes gil_taker's thread compete with a pure-Python loop, once a line arrives on stdin."""

import ctypes
import sys
import threading


def hog():
    while True:
        pass


taker = ctypes.CDLL(sys.argv[1])
print("READY", flush=True)
sys.stdin.readline()
threading.Thread(target=hog, name="hog", daemon=True).start()
taker.measure(ctypes.c_long(200))
sys.stdin.read()
