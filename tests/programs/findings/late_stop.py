# On a line of input, tears a profiler down and then stops it. The argument is the CUPTI library.
import ctypes
import resource
import sys

resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
cupti = ctypes.CDLL(sys.argv[1])


def teardown():
    cupti.cuptiFinalize()


def stop():
    cupti.cuptiActivityFlushAll(0)


print("READY", flush=True)
input()
teardown()
stop()
