"""The files through which one task's workers and their supervisor see each other, beside the events."""

import os
import time
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

import orjson

from hpcbench.records.manifest import Row

# In place of a collective's name, while a rank waits for the process group to form.
JOINING = "init_process_group"
# How often a rank posts its pending collective, and how long it must stand still before it counts as waiting.
TICK_S = 0.5
STILL_S = 2.0


def collective_patience_s(row: Row) -> float:
    """A collective that takes longer has hung. Ranks may be minutes apart while they load or compile."""
    return min(600.0, row.max_duration_s / 2)


@dataclass(frozen=True, kw_only=True)
class PendingCollective:
    """The collective that a rank waits in, if any. Times are Unix times."""

    # When it said so. A rank that is frozen stops saying it.
    time: float
    # The oldest collective that it has not finished: its name, and its number in its group.
    waits_in: str | None = None
    number: int = 0
    since: float = 0.0
    # The file and line that it is running.
    at: str = ""


class Scratch:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def mark_ready(self, slot: int) -> None:
        """Nobody need wait for this process any longer: it is ready to be measured, or it has ended."""
        with suppress(OSError):
            (self.folder / f"ready.{slot}").touch()

    def wait_until_ready(self, slots: int, patience_s: float) -> bool:
        give_up = time.monotonic() + patience_s
        while not all((self.folder / f"ready.{slot}").exists() for slot in range(slots)):
            if time.monotonic() > give_up:
                return False
            time.sleep(0.005)
        return True

    def nccl_log(self, slot: int) -> Path:
        return self.folder / f"nccl.{slot}.log"

    def post_pending_collective(self, slot: int, pending: PendingCollective) -> None:
        draft = self.folder / f".pending.{slot}"
        with suppress(OSError):
            draft.write_bytes(orjson.dumps(asdict(pending)))
            os.replace(draft, self.folder / f"pending.{slot}.json")

    def pending_collective(self, slot: int) -> PendingCollective | None:
        """None from a rank that has not come as far as its process group."""
        try:
            return PendingCollective(**orjson.loads((self.folder / f"pending.{slot}.json").read_bytes()))
        except (OSError, ValueError):
            return None
