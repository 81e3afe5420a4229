"""Notes and warnings, which go to standard error so that standard output holds only results."""

import contextlib
import re
import sys

_ESCAPES = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]")
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def note(text: str) -> None:
    progress(f"note: {text}")


def warn(text: str) -> None:
    progress(f"warning: {text}")


def progress(text: str) -> None:
    # A closed connection or a full disk must not end the work that is being reported on.
    with contextlib.suppress(OSError):
        print(text, file=sys.stderr, flush=True)


def printable(text: str) -> str:
    """Without what would steer a terminal or break XML."""
    return _CONTROLS.sub("?", _ESCAPES.sub("", text))
