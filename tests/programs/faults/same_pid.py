"""In a PID namespace of its own, gives pid 500 to a traced job, to a stranger and to another traced job.

Usage: same_pid.py TRACER STEADY LIBRARY
"""

import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

tracer, steady, library = sys.argv[1:]
# A new thread of the tracer's can take the pid first.
AS_500 = """until
    echo 499 >/proc/sys/kernel/ns_last_pid
    sh -c '[ $$ = 500 ] || exit 9; exec "$0" "$1"' "$0" "$1"
    [ $? != 9 ]
do :; done"""
PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
assert os.getpid() < 10, "this is not a new PID namespace"


def tell(process, *commands):
    for command in commands:
        print(command, file=process.stdin, flush=True)
        assert process.stdout.readline().startswith("DONE")


def use(process, *commands, traced=True):
    assert process.stdout.readline() == "READY 500\n"
    # The probes of a new process are in place once the trace has been written to twice.
    for _ in range(2 if traced else 0):
        size = Path("trace").stat().st_size
        while Path("trace").stat().st_size == size:
            time.sleep(0.01)
    tell(process, *commands)


def leave(process):
    print("exit", file=process.stdin, flush=True)
    assert process.stdout.readline() == "LEFT\n"


loop = f"while read go; do {AS_500}; echo LEFT; done"
parent = subprocess.Popen(["sh", "-c", loop, steady, library], **PIPES)
stranger = subprocess.Popen(["sh", "-c", loop, shutil.copy(steady, "./stranger"), library], **PIPES)
flags = ["-o", "trace", "--json", "report.json", "--probe", "st*:counted"]
recorder = subprocess.Popen([tracer, "attach", str(parent.pid), *flags], stderr=subprocess.PIPE, text=True)
assert any("recording to" in line for line in recorder.stderr)

print(file=parent.stdin, flush=True)
use(parent, "work", "count 2")
leave(parent)
print(file=stranger.stdin, flush=True)
use(stranger, "work", "count 40", traced=False)
leave(stranger)
print(file=parent.stdin, flush=True)
use(parent, "work", "count 3", "deadlock")
assert recorder.wait() == 123
