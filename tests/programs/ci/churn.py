# Makes threads, functions, locks and processes without end, until a line on stdin says how to finish.
import itertools
import select
import signal
import subprocess
import sys
import threading
import time

signal.alarm(900)
old_lock = threading.RLock()
last_lock = threading.RLock()


def parked_since_start():
    with last_lock, old_lock:
        pass


def churn(number):
    lock = threading.Lock()
    names = {"lock": lock}
    exec(f"def step_{number}_{'x' * 200}():\n    with lock:\n        pass", names)
    with lock:
        thread = threading.Thread(target=list(names.values())[-1], name=f"worker {number}")
        thread.start()
        time.sleep(0.001)
    thread.join()
    if number % 50 == 0:
        subprocess.run(["sleep", "0.01"], check=True)


old_lock.acquire()
threading.Thread(target=parked_since_start, name="parked", daemon=True).start()
for number in itertools.count():
    churn(number)
    if number % 500 == 0:
        print(f"ROUND {number}.", flush=True)
    if select.select([0], [], [], 0)[0]:
        break
if sys.stdin.readline() == "deadlock\n":
    last_lock.acquire()
