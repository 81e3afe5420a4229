"""torchrun, with ranks that are forks of it: `python -m hpcbench.worker.torchrun OPTION... ASSIGNMENT.json`."""

import os
import signal
import sys
from pathlib import Path

import torch
from torch.distributed import run

from hpcbench.worker.reaper import restore_signals


def main(*arguments: str) -> int:
    is_available = torch.cuda.is_available

    def become_a_rank() -> None:
        torch.cuda.is_available = is_available
        # With torchrun's handlers, a rank in a collective would outlast the signal that is to end it.
        restore_signals(signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT)

    # torchrun asks, for a binding that we do not use, and no fork could use a GPU after that.
    torch.cuda.is_available = lambda: False
    os.register_at_fork(after_in_child=become_a_rank)
    *options, assignment = arguments
    worker = Path(__file__).with_name("__main__.py")
    run.main([*options, "--start-method=fork", "--run-path", str(worker), assignment])
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
