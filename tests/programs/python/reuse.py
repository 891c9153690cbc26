"""Runs two functions in turn whose code objects have the same address and the same first line."""

import gc
import sys
import threading
import types


def template(name):
    print(name, threading.get_ident(), flush=True)
    sys.stdin.readline()


def generate(name):
    return template.__code__.replace(**{"co_qualname" if sys.version_info >= (3, 11) else "co_name": name})


def run(code, name):
    types.FunctionType(code, globals())(name)
    return id(code)


address = run(generate("EARLIER"), "EARLIER")
gc.collect()
candidates = [generate("LATER") for _ in range(10000)]
run(next(code for code in candidates if id(code) == address), "LATER")
