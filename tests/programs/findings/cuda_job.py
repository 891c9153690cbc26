# Ways to use the fake CUDA driver, chosen by name.
import ctypes
import signal
import sys
import threading
import time

signal.alarm(120)
cuda = ctypes.CDLL("libcuda.so.1")


def launch(duration_ns):
    duration = ctypes.c_uint64(duration_ns)
    parameters = (ctypes.c_void_p * 1)(ctypes.addressof(duration))
    cuda.cuLaunchKernel(b"_Z4gemmPf", 1, 1, 1, 32, 1, 1, 0, None, parameters, None)


def format_logs():
    while True:
        pass


def starve():
    sys.setswitchinterval(0.02)
    threading.Thread(target=format_logs, name="logger", daemon=True).start()
    for _ in range(150):
        launch(100_000)
        time.sleep(0.0002)


def keep_busy():
    for _ in range(30):
        launch(20_000_000)


def synchronize_with_gil():
    print("READY", flush=True)
    while True:
        launch(100_000)
        ctypes.PyDLL("libcuda.so.1").cuCtxSynchronize()
        time.sleep(0.02)


cuda.cuInit(0)
globals()[sys.argv[1]]()
cuda.cuCtxSynchronize()
