"""Sleeps inside markers of torch.profiler, which saves them to the path that is given."""

import sys
import time

import torch
from torch.profiler import profile, record_function

print("READY", flush=True)
sys.stdin.readline()
with profile(record_shapes=True) as profiler:
    for _ in range(30):
        torch.ones(8, 8) @ torch.ones(8, 8)
        with record_function("marker"):
            time.sleep(0.01)
profiler.export_chrome_trace(sys.argv[1])
