"""Notes and warnings, which go to standard error so that standard output holds only results."""

import contextlib
import sys


def note(text: str) -> None:
    progress(f"note: {text}")


def warn(text: str) -> None:
    progress(f"warning: {text}")


def progress(text: str) -> None:
    # A closed connection or a full disk must not end the work that is being reported on.
    with contextlib.suppress(OSError):
        print(text, file=sys.stderr, flush=True)
