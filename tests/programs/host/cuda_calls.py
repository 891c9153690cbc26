"""Makes blocking driver calls with and without the GIL, once it has read a line."""

import ctypes
import sys

keeps_gil, drops_gil = ctypes.PyDLL(sys.argv[1]), ctypes.CDLL(sys.argv[1])


def synchronize():
    keeps_gil.cuStreamSynchronize_ptsz(None)


print("READY", flush=True)
input()
for _ in range(3):
    synchronize()
    drops_gil.cuMemcpyDtoH_v2(None, None, 0)
    drops_gil.cuLaunchKernel()
print("DONE", flush=True)
input()
