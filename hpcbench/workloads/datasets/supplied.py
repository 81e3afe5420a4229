from collections.abc import Callable
from pathlib import Path


class Supplied:
    """Data that a user brought. hpcbench only reads it."""

    needs_network = False

    def __init__(self, path: Path) -> None:
        self.path = path

    def missing_bytes(self) -> int:
        return 0

    def generate(self, advance: Callable[[int], None], workers: int) -> None:
        """There is nothing to make."""

    def remove(self) -> int:
        return 0
