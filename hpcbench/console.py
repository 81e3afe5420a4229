"""Notes and warnings, which go to standard error so that standard output holds only results."""

import sys


def note(text: str) -> None:
    print(f"note: {text}", file=sys.stderr, flush=True)


def warn(text: str) -> None:
    print(f"warning: {text}", file=sys.stderr, flush=True)


def progress(text: str) -> None:
    print(text, file=sys.stderr, flush=True)
