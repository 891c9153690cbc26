# A pytest suite with one test that deadlocks, one that waits for ever and one that is merely slow.
import os
import signal
import threading
import time

import pytest

signal.alarm(170)
ledger_lock = threading.Lock()
audit_lock = threading.Lock()


def audit(both_hold):
    with audit_lock:
        both_hold.wait()
        with ledger_lock:
            pass


def transfer(both_hold):
    with ledger_lock:
        both_hold.wait()
        os.write(2, f"\nHANGS AT {time.time()}\n".encode())
        with audit_lock:
            pass


def post_entries(seconds):
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        with ledger_lock:
            time.sleep(0.02)
        time.sleep(0.002)


def run_together(*jobs):
    threads = [threading.Thread(target=job, args=[argument], name=job.__name__) for job, argument in jobs]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()


def test_opening_balance():
    assert not ledger_lock.locked()


def test_busy_ledger():
    run_together((post_entries, 2), (post_entries, 2))


class TestTransfer:
    # Neither thread of the cycle has the test on its stack.
    @pytest.mark.parametrize("currency", ["EUR"])
    def test_during_audit(self, currency):
        both_hold = threading.Barrier(2)
        run_together((audit, both_hold), (transfer, both_hold))


def test_reply_never_comes():
    threading.Event().wait()
