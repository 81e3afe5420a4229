"""Runs in DLIO's environment: its command, and then the CPU time of the work without the imports."""

import os
import sys
import time

from dlio_benchmark import main


def _cpu_seconds() -> float:
    times = os.times()
    return time.process_time() + times.children_user + times.children_system


def _timed(method):
    def call(self):
        before = _cpu_seconds()
        method(self)
        print(f"{method.__name__}_cpu_seconds={_cpu_seconds() - before}", flush=True)

    return call


main.DLIOBenchmark.initialize = _timed(main.DLIOBenchmark.initialize)
main.DLIOBenchmark.run = _timed(main.DLIOBenchmark.run)
sys.exit(main.main())
