"""A workload that fails, and leaves a thread that never returns, as a call to a hung mount does."""

import threading

from hpcbench import Definition, Options
from hpcbench.errors import BenchmarkFailed
from hpcbench.workloads.definition import Needs


def run(options, assignment, channel):
    threading.Thread(target=threading.Event().wait).start()
    raise BenchmarkFailed("its storage hangs")


definition = Definition(options=Options, unit="GB/s", run=run, needs=lambda *_: Needs(1, 256, "none"))
