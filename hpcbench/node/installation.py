"""Notices that hpcbench was upgraded under a running supervisor, whose next worker would be of the new code."""

import hashlib
from contextlib import suppress
from pathlib import Path

import hpcbench


class Installation:
    """By the code itself, since an install from a path or from git may keep the version's name."""

    def __init__(self, package: Path = Path(hpcbench.__file__).parent) -> None:
        self._package = package
        self._at_first = self._digest()
        self.changed = False

    def look_again(self) -> None:
        # Twice, since one read can fail on a network file system.
        self.changed = self._digest() != self._at_first and self._digest() != self._at_first

    def _digest(self) -> bytes:
        digest = hashlib.sha256()
        with suppress(OSError):
            for file in sorted(self._package.rglob("*.py")):
                digest.update(file.read_bytes())
        return digest.digest()
