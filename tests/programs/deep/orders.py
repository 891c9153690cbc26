"""Takes two of Python's locks in both orders, and uses others in the ways that are safe."""

import queue
import threading
import time

model_lock, log_lock = threading.Lock(), threading.RLock()
try_first, try_second = threading.Lock(), threading.Lock()
lone_lock = threading.Lock()
items, finished = queue.Queue(), threading.Event()


def save_model():
    with model_lock, log_lock, log_lock:
        time.sleep(0.01)
    with try_first, try_second:
        pass
    with lone_lock:
        time.sleep(0.01)


def flush_log():
    with log_lock, model_lock:
        pass
    with try_second:
        if try_first.acquire(blocking=False):
            try_first.release()


def consume():
    while items.get() is not None:
        finished.wait(0.001)


print("READY", flush=True)
input()
consumer = threading.Thread(target=consume)
consumer.start()
for work in [save_model, flush_log] * 5:
    items.put(work)
    thread = threading.Thread(target=work)
    thread.start()
    thread.join()
items.put(None)
consumer.join()
print("DONE", flush=True)
input()
