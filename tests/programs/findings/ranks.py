# One rank of a gloo job under torchrun. Rank 1 is "slow" in every step, or "skips" a collective.
import os
import signal
import sys
import time

import torch
import torch.distributed as dist

signal.alarm(120)


def read_from_slow_disk():
    time.sleep(0.1)


def sync_gradients():
    dist.all_reduce(torch.ones(4))


def end_of_epoch():
    dist.barrier()


def train(fault):
    while fault == "slow":
        if dist.get_rank() == 1:
            read_from_slow_disk()
        sync_gradients()
    if dist.get_rank() == 0:
        sync_gradients()
    end_of_epoch()


dist.init_process_group("gloo")
sync_gradients()
os.write(1, f"rank {dist.get_rank()} is {os.getpid()}\n".encode())
train(sys.argv[1])
