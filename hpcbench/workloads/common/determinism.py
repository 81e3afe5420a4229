"""For workloads that compare results bit for bit."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import torch


@contextmanager
def deterministic() -> Iterator[None]:
    """No kernel adds in an order of its own, as rocBLAS's otherwise may. One that must, raises."""
    # Older versions of torch demand it, and read it at their first product.
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    before = torch.get_deterministic_debug_mode()
    # use_deterministic_algorithms does the same, and takes seconds to import the compiler.
    torch.set_deterministic_debug_mode("error")
    try:
        yield
    finally:
        torch.set_deterministic_debug_mode(before)
