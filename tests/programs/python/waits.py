"""Blocks one thread in each kind of wait, and prints what the tracer should say about each."""

import _thread
import concurrent.futures
import contextlib
import ctypes
import importlib.abc
import importlib.util
import json
import multiprocessing
import os
import queue
import sys
import threading
import time

shared = multiprocessing.get_context("fork")
cases = []
threads = {}


def case(kind=None, name=None, owner=None, holds=(), is_shared=False):
    """Runs the function in a thread of its own. `owner` and `holds` name other cases: a thread, and the
    locks that threads wait for."""

    def start(function):
        thread = threading.Thread(target=function, name=function.__name__, daemon=True)
        thread.start()
        threads[thread.name] = thread
        expected = {"kind": kind, "name": name, "owner": owner, "holds": holds, "is_shared": is_shared}
        cases.append({"case": thread.name, "pthread": thread.ident, "tid": thread.native_id, **expected})
        settle(thread)

    return start


def settle(thread):
    """Waits until the thread sleeps in one place while the GIL is free."""
    previous = None
    while True:
        time.sleep(0.005)
        with open(f"/proc/self/task/{thread.native_id}/syscall") as file:
            now = file.read().split()
        # A wait for the GIL has a timeout.
        if now == previous and (now[0] in ("1", "34") or now[0] == "202" and now[4] == "0x0"):
            return
        previous = now


libc = ctypes.CDLL(None)
forever = libc.pause
PLAIN, BARE, AGAIN, LET_GO, STALE, WRAPPED, FAILED = (threading.Lock() for _ in range(7))
RECURSIVE = threading.RLock()
TABLE = {"a": [threading.Lock(), threading.Lock()]}


class Metrics:
    registry_lock = threading.Lock()

    def __init__(self):
        self.lock = threading.Lock()
        self.changed = threading.Condition(threading.Lock())
        self.jobs = queue.Queue()

    def update(self):
        with self.lock:
            forever()

    def register(self):
        with self.registry_lock:
            forever()

    def announce(self):
        with self.changed:
            forever()

    def serve(self):
        self.jobs.get()


metrics = Metrics()


def take(lock):
    with lock:
        forever()


@case(holds=["on_plain", "on_recursive", "on_attribute", "on_item"])
def holder():
    BARE.acquire()
    for _ in range(2):
        with PLAIN, RECURSIVE, open(os.devnull), TABLE["a"][1]:
            try:
                metrics.update()
            finally:
                pass


@case("python_lock", "PLAIN")
def on_plain():
    take(PLAIN)


@case("python_lock", "BARE")
def on_bare():
    BARE.acquire()


@case("python_lock", "RECURSIVE", owner="holder")
def on_recursive():
    with RECURSIVE:
        pass


@case("python_lock", "self.lock (Metrics)")
def on_attribute():
    metrics.update()


@case("python_lock", 'TABLE["a"][1]')
def on_item():
    with TABLE["a"][1]:
        pass


@case(holds=["on_class_attribute"])
def class_holder():
    metrics.register()


@case("python_lock", "self.registry_lock (Metrics)")
def on_class_attribute():
    metrics.register()


@case("python_lock", "captured", holds=["on_own_closure"])
def on_own_closure():
    captured = threading.Lock()

    def inner():
        with captured:
            pass

    with captured:
        inner()


@case("python_lock", "AGAIN", holds=["on_itself"])
def on_itself():
    with AGAIN, AGAIN:
        pass


@case()
def left_the_block():
    with contextlib.nullcontext(), contextlib.nullcontext(), STALE:
        pass
    with contextlib.nullcontext():
        forever()


@case()
def let_go_inside():
    with LET_GO:
        LET_GO.release()
        forever()


@case(holds=["on_stale", "on_let_go"])
def true_holder():
    with STALE, LET_GO:
        forever()


@case("python_lock", "STALE")
def on_stale():
    take(STALE)


@case("python_lock", "LET_GO")
def on_let_go():
    take(LET_GO)


@contextlib.contextmanager
def wrapper():
    with WRAPPED:
        yield


@case(holds=["on_wrapped", "on_failed"])
def wrapped_holder():
    with wrapper(), FAILED:
        try:
            raise ValueError
        except ValueError:
            forever()


@case("python_lock", "WRAPPED")
def on_wrapped():
    with wrapper():
        pass


@case("python_lock", "FAILED")
def on_failed():
    take(FAILED)


@case("condvar", "metrics.changed")
def on_condition():
    with metrics.changed:
        metrics.changed.wait()


@case(holds=["on_conditions_lock"])
def condition_holder():
    metrics.announce()


@case("python_lock", "self.changed (Metrics)")
def on_conditions_lock():
    metrics.announce()


READY = threading.Condition()


@case("python_lock", "READY", owner="notifier")
def notified():
    with READY:
        READY.wait()


@case(holds=["notified"])
def notifier():
    with READY:
        READY.notify()
        forever()


settle(threads["notified"])


@case("condvar", "event")
def on_event():
    event = threading.Event()
    event.wait()


@case("condvar", "self.jobs (Metrics)")
def on_queue():
    metrics.serve()


@case("condvar", "simple")
def on_simple_queue():
    simple = queue.SimpleQueue()
    simple.get()


@case("condvar", "barrier")
def on_barrier():
    barrier = threading.Barrier(2)
    barrier.wait()


@case("condvar", "future")
def on_future():
    future = concurrent.futures.Future()
    future.result()


@case("semaphore", "slots")
def on_semaphore():
    slots = threading.Semaphore(1)
    with slots, slots:
        pass


@case("join", "holder", owner="holder")
def on_join():
    threads["holder"].join()


class Slow(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def find_spec(self, name, path, target=None):
        if name == "slow_to_find":
            forever()
        return importlib.util.spec_from_loader(name, self) if name == "slow" else None

    def exec_module(self, module):
        forever()


sys.meta_path.append(Slow())


@case()
def importer():
    __import__("slow")


@case("python_lock", "import of slow", owner="importer")
def on_import():
    __import__("slow")


unread, FULL = os.pipe()
FULL = open(FULL, "wb")


@case()
def writer():
    FULL.write(bytes(1 << 20))


@case("python_lock", "FULL", owner="writer")
def on_file():
    FULL.write(b"x")


SHARED, COUNTER, INBOX = shared.Lock(), shared.Value("i"), shared.Queue(1)


@case(holds=["on_shared", "on_value"])
def shared_holder():
    INBOX.put(1)
    with SHARED, COUNTER, shared.BoundedSemaphore(1):
        forever()


@case("python_lock", "SHARED", owner="shared_holder", is_shared=True)
def on_shared():
    SHARED.acquire()


@case("python_lock", "COUNTER", owner="shared_holder", is_shared=True)
def on_value():
    take(COUNTER)


@case("semaphore", "INBOX._sem", is_shared=True)
def on_full_shared_queue():
    INBOX.put(2)


@case("condvar", "event", is_shared=True)
def on_shared_event():
    event = shared.Event()
    event.wait()


EMPTY = shared.SimpleQueue()
EMPTY._rlock.acquire()


@case("condvar", "EMPTY._rlock", owner="MainThread", is_shared=True)
def on_empty_shared_queue():
    EMPTY.get()


@case()
def on_native_semaphore():
    libc.sem_wait(ctypes.create_string_buffer(32))


@case()
def with_variables():
    class Child:
        def __init__(self):
            self.pid, self.big, self.name = -4121, (1 << 62) + 5, "wörker"

    child = Child()
    forever(id(child))


# From here on nothing can be imported.
@case(holds=["on_import_lock"])
def finder():
    __import__("slow_to_find")


@case("python_lock", "import lock", owner="finder" if sys.version_info >= (3, 12) else None)
def on_import_lock():
    __import__("another")


cases.append({"case": "MainThread", "pthread": _thread.get_ident()})
print("CASES", json.dumps(cases))
print("READY", flush=True)
forever()
