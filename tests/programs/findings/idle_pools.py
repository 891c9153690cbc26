# A healthy service whose process pool and thread pool are mostly idle.
import multiprocessing
import signal
import time
from concurrent.futures import ThreadPoolExecutor

signal.alarm(120)

with multiprocessing.get_context("fork").Pool(3) as processes, ThreadPoolExecutor(3) as threads:
    print("READY", flush=True)
    while True:
        processes.apply(abs, (-1,))
        threads.submit(time.sleep, 0.01).result()
        time.sleep(0.1)
