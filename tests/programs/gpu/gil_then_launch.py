"""A thread waits for the GIL, which the main thread keeps, and launches a kernel when it gets it."""

import ctypes
import select
import sys
import threading

cuda = ctypes.CDLL("libcuda.so.1")
# Calls through a PyDLL keep the GIL.
libc = ctypes.PyDLL(None)
go = threading.Lock()


def launcher():
    go.acquire()
    duration = ctypes.c_uint64(2_000_000)
    parameters = (ctypes.c_void_p * 1)(ctypes.addressof(duration))
    stream = ctypes.c_void_p(20)
    cuda.cuLaunchKernel(b"_Z9after_gilPf", 1, 1, 1, 32, 1, 1, 0, stream, parameters, None)
    cuda.cuStreamSynchronize(stream)


def hog():
    go.release()
    libc.usleep(500_000)


# The launcher then waits in one piece, and cannot ask for the GIL early.
sys.setswitchinterval(100)
cuda.cuInit(0)
print("READY", file=sys.stderr, flush=True)
# Polling keeps the trace growing, by which a test sees that the tracer has caught up.
while not select.select([0], [], [], 0.02)[0]:
    pass
go.acquire()
thread = threading.Thread(target=launcher, name="launcher")
thread.start()
hog()
thread.join()
print(thread.native_id)
