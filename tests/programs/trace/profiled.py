"""Sleeps inside markers of torch.profiler, which saves them to the path that is given.

For each marker, it prints the boot clock just before it begins and just after.
"""

import sys
import time

import torch
from torch.profiler import profile, record_function

print("READY", flush=True)
sys.stdin.readline()
with profile(record_shapes=True) as profiler:
    for _ in range(30):
        torch.ones(8, 8) @ torch.ones(8, 8)
        marker = record_function("marker")
        before = time.clock_gettime_ns(time.CLOCK_BOOTTIME)
        with marker:
            after = time.clock_gettime_ns(time.CLOCK_BOOTTIME)
            time.sleep(0.01)
        print("MARKER", before, after)
profiler.export_chrome_trace(sys.argv[1])
