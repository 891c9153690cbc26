"""Starts a profiler with the GIL held, and deadlocks. With --fixed it releases the GIL first, and finishes.

    sudo tracer run -- python3 examples/profiler_start_under_gil/train.py [--fixed]

The profiler waits for the GPU stream, and the stream's callback into Python waits for the GIL.
It needs a C compiler, and no GPU.
"""

import ctypes
import subprocess
import sys
import tempfile
from pathlib import Path


def load_profiler(folder, releases_gil):
    source, library = Path(__file__).with_name("profiler.c"), Path(folder, "profiler.so")
    flags = ["-g", "-D_GNU_SOURCE", "-shared", "-fPIC", "-pthread"]
    subprocess.run(["cc", *flags, source, "-o", library], check=True)
    # The whole fix. With pybind11 it is py::call_guard<py::gil_scoped_release>().
    return ctypes.CDLL(str(library)) if releases_gil else ctypes.PyDLL(str(library))


@ctypes.CFUNCTYPE(None)
def on_kernel_done():
    print("kernel done", flush=True)


def train_step(profiler):
    profiler.launch_kernel(on_kernel_done)
    profiler.start_profiler()
    print("profiler started", flush=True)


with tempfile.TemporaryDirectory() as build_folder:
    loaded = load_profiler(build_folder, releases_gil="--fixed" in sys.argv)
train_step(loaded)
