# Deadlocks with its argument as the name of its threads, function, source file and test.
import os
import signal
import sys
import threading
import time

signal.alarm(170)
name = sys.argv[1]
os.environ["PYTEST_CURRENT_TEST"] = f"t.py::test[{name}] (call)"


def take(first, second, both_hold):
    with first:
        both_hold.wait()
        time.sleep(0.2)
        with second:
            pass


names = {"co_name": name, "co_qualname": name, "co_filename": name.replace("/", "") + ".py"}
take.__code__ = take.__code__.replace(**names)
a, b, barrier = threading.RLock(), threading.RLock(), threading.Barrier(2)
threading.Thread(target=take, args=[a, b, barrier], name=name).start()
threading.Thread(target=take, args=[b, a, barrier], name=name).start()
