"""What one run showed of each part, good or bad. It is all that later verdicts need of the run."""

from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np
import orjson

from hpcbench.analysis.finding import Evidence, Finding, Level, Measurement
from hpcbench.results.model import RunInfo


class Sign(NamedTuple):
    """One thing that is amiss with one part, in one row or reading."""

    kind: str
    level: Level
    # Empty for what several nodes share, such as a switch.
    node: str = ""
    device: int | None = None
    # Empty for a reading of the hardware.
    row: str = ""
    reading: str = ""
    # For a figure: what it was held against, its value in each repeat, and what it should have reached.
    against: str = ""
    values: list[float] | None = None
    limit: float | None = None


class Shown(NamedTuple):
    """A finding in one run's words, and what it rests on."""

    finding: Finding
    signs: list[Sign]
    # What a vendor asks for, of a GPU.
    identity: str = ""


class TestedRow(NamedTuple):
    name: str
    # Its benchmark's name, without node count, cell or class.
    test: str
    fingerprint: str
    model: str
    unit: str
    # Empty for the suite's own work at full size.
    variation: str
    rehearsal: bool
    per_gpu: bool
    node_count: int
    slots: int
    # It computes on the GPU; it copies, so that its rate is the slot's; the fabric's judge has it; it is storage's.
    computes: bool
    wired: bool
    fabric: bool
    storage: bool
    # Its rates scatter too much to be judged.
    unsteady: bool
    # Its limit was set by another run's rates too.
    lent: bool
    ended_ok: bool
    # The hosts of each of its jobs, if all of them crashed at their first attempt.
    crashed_jobs: list[str]

    @property
    def work(self) -> tuple[str, str]:
        return self.test, self.fingerprint


# By row, node and device, where the last column is the node as a whole: whether all ended ok, the slowest repeat's
# rate, and the limit on it. By row and node: whether it was given work, and whether the fabric's judge found it good.
_CUBES = {"ok": "?", "rate": "<f4", "limit": "<f4"}
_PLANES = {"planned": "?", "vouched": "?"}


@dataclass(eq=False, kw_only=True)
class Observed:
    info: RunInfo
    rows: list[TestedRow]
    hosts: list[str]
    # Each column's GPU.
    devices: list[int]
    # By node: its GPUs' UUIDs in the order of their numbers, with commas between; and its last repair's date.
    cards: dict[str, str]
    repaired: dict[str, str]
    # The nodes that it did not test in full, and how many had their readings compared.
    untested: list[str]
    compared_nodes: int
    shown: list[Shown]
    arrays: dict[str, np.ndarray]
    # As JSON, which only an open finding on a reading needs parsed. See `reading`.
    stored_readings: bytes = field(repr=False)

    @cached_property
    def host_at(self) -> dict[str, int]:
        return {host: at for at, host in enumerate(self.hosts)}

    @cached_property
    def row_at(self) -> dict[str, int]:
        return {row.name: at for at, row in enumerate(self.rows)}

    @cached_property
    def by_test(self) -> dict[str, list[int]]:
        positions: dict[str, list[int]] = {}
        for at, row in enumerate(self.rows):
            positions.setdefault(row.test, []).append(at)
        return positions

    @cached_property
    def _readings(self) -> dict[str, tuple[list[Any], dict[str, list[Any]]]]:
        return dict(orjson.loads(self.stored_readings))

    def card(self, node: str, device: int | None) -> str:
        """Its UUID, if that is known."""
        return "" if device is None else "".join(self.cards.get(node, "").split(",")[device : device + 1])

    def reading(self, name: str, node: str, device: int | None) -> list[Any]:
        """Its value on that GPU, or on each of the node's parts, where it was read. Most are kept only as True."""
        usual, others = self._readings.get(name, ([], {}))
        values = others.get(node, usual)[slice(None) if device is None else slice(device, device + 1)]
        return [it for it in values if it is not None]

    def to_bytes(self) -> bytes:
        head = {name: getattr(self, name) for name in self.__dataclass_fields__}
        arrays, readings, rows = head.pop("arrays"), head.pop("stored_readings"), head.pop("rows")
        packed = b"".join(arrays[name].astype(kind).tobytes() for name, kind in (_CUBES | _PLANES).items())
        return b"\n".join([json_of(head), json_of(rows), readings, packed])

    @classmethod
    def from_bytes(cls, content: bytes, start: int = 0) -> "Observed":
        """Raises LookupError, TypeError or ValueError on what `to_bytes` did not give."""
        lines, start = first_lines(content, start, 3)
        head, rows, arrays = orjson.loads(lines[0]), _parsed_rows(lines[1]), {}
        for name, kind in (_CUBES | _PLANES).items():
            shape = (len(rows), len(head["hosts"]), len(head["devices"]) + 1)[: 2 + (name in _CUBES)]
            arrays[name] = np.ndarray(shape, kind, content, start)
            start += arrays[name].nbytes
        shown = [
            Shown(finding_from(it), [Sign(*each) for each in signs], who) for it, signs, who in head["shown"]
        ]
        head |= {"info": RunInfo(**head["info"]), "shown": shown}
        return cls(**head, rows=rows, arrays=arrays, stored_readings=lines[2])


@lru_cache(maxsize=256)
def _parsed_rows(line: bytes) -> list[TestedRow]:
    """They are the same on most nights."""
    return [TestedRow(*row) for row in orjson.loads(line)]


def finding_from(stored: dict[str, Any]) -> Finding:
    fields: dict[str, Any] = stored | {name: tuple(stored[name]) for name in ("nodes", "benchmarks")}
    fields["evidence"] = tuple(Evidence(**each) for each in stored["evidence"])
    fields["measurements"] = tuple(Measurement(**each) for each in stored["measurements"])
    return Finding(**fields)


def first_lines(content: bytes, start: int, count: int) -> tuple[list[bytes], int]:
    """And where the rest begins."""
    lines = []
    for _ in range(count):
        end = content.index(b"\n", start)
        lines.append(content[start:end])
        start = end + 1
    return lines, start


def json_of(value: object) -> bytes:
    """orjson refuses the lone surrogates that a file's name can hold."""
    try:
        return orjson.dumps(value, default=list, option=orjson.OPT_SERIALIZE_NUMPY)
    except TypeError:
        return orjson.dumps(_encodable(value), option=orjson.OPT_SERIALIZE_NUMPY)


def _encodable(value: object) -> object:
    if isinstance(value, str):
        return value.encode(errors="replace").decode()
    if isinstance(value, list | tuple):
        return list(map(_encodable, value))
    items = value if isinstance(value, dict) else getattr(value, "__dict__", None)
    return value if items is None else {_encodable(key): _encodable(it) for key, it in items.items()}
