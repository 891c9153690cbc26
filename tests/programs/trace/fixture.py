"""Contends for the GIL and a lock, and then deadlocks: the job in tests/fixtures/format-1.pftrace."""

import threading
import time

accounts, ledger = threading.Lock(), threading.Lock()
both_hold_one = threading.Barrier(2)


def transfer(first, second):
    for _ in range(5):
        with accounts:
            total = 0
            for number in range(200_000):
                total += number
        time.sleep(0.001)
    both_hold_one.wait()
    with first:
        both_hold_one.wait()
        with second:
            pass


time.sleep(2)
threading.Thread(target=transfer, args=(ledger, accounts), name="auditor").start()
transfer(accounts, ledger)
