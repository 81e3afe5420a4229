"""An acceptance's one file of its own: its settings, which runs belong to it, and who repaired what.

It is append-only. A run is noted before it is made, so a note without its run means that nothing was queued.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from hpcbench.errors import UserError
from hpcbench.files import locked
from hpcbench.records.events import append_line, read_lines
from hpcbench.records.run_folder import Base

JOURNAL_FORMAT = 1


@dataclass(frozen=True)
class Journal:
    folder: Path

    @classmethod
    def named(cls, base: Base, name: str) -> "Journal":
        # Its runs are named after it, with an ending.
        base.folder_for(name)
        if len(name.encode()) > 150:
            raise UserError("an acceptance's name may have up to 150 characters.")
        return cls(base.path / "acceptances" / name)

    @property
    def name(self) -> str:
        return self.folder.name

    @property
    def file(self) -> Path:
        return self.folder / "journal.jsonl"

    def entries(self, *events: str) -> list[dict[str, Any]]:
        """Oldest first. A line that was cut short is left out, as if it had never been begun."""
        entries = list(read_lines(self.file)) if self.file.exists() else []
        if any(entry.get("format", 0) > JOURNAL_FORMAT for entry in entries):
            raise UserError(f"{self.file} has a newer format. Upgrade hpcbench to read it.")
        return [entry for entry in entries if entry["event"] in events]

    def note(self, event: str, **fields: Any) -> None:
        time = datetime.now(UTC).isoformat(timespec="seconds")
        append_line(self.file, {"event": event, "format": JOURNAL_FORMAT, "time": time, **fields})

    @contextmanager
    def held(self) -> Iterator[None]:
        """Two callers would each queue the next run. The lock goes with its process, however that ends."""
        self.folder.mkdir(parents=True, exist_ok=True)
        with ExitStack() as stack:
            try:
                stack.enter_context(locked(self.file, wait=False))
            except BlockingIOError:
                raise UserError(f'another `hpcbench accept` is at work on "{self.name}".') from None
            yield
