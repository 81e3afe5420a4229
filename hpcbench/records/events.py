"""The lines of a record file. Each is a JSON object whose first key is `event`.

A worker sends `hello`, `windows`, `result` and `failure` to its supervisor, which adds the slot and writes
them with its own `start`, `monitor`, `exit` and `end`. A number that is unknown is left out, never zero.
"""

import os
import time
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal

import orjson


@dataclass(frozen=True, kw_only=True)
class Start:
    format: int
    node: str
    node_rank: int
    hosts: list[str]
    job_id: str
    time: float
    # By reading, of the scope `node`.
    facts: dict[str, Any] = field(default_factory=dict)
    env: dict[str, str] = field(default_factory=dict)
    flags: list[str] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class Hello:
    pid: int
    # When it had its libraries and its device. Older records lack it.
    time: float = field(default_factory=time.time)
    # By reading.
    facts: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Windows:
    """More timed windows, warm-up included. In a distributed job: all ranks' work, and the slowest's time."""

    items: list[float]
    seconds: list[float]


@dataclass(frozen=True, kw_only=True)
class Result:
    """Every rank sends one. In a distributed job `perf` is the whole job's, and rank 0's result counts."""

    perf: float
    # The counted time, and the number of windows left out before it.
    seconds: float
    warmup: int = 0
    std_pct: float | None = None
    sem_pct: float | None = None
    # The number of means behind sem_pct, where it is not five.
    batches: int | None = None
    # Unix time at the edges of the counted part, so that monitors can leave out the rest.
    began: float | None = None
    ended: float | None = None
    flags: list[str] = field(default_factory=list)
    # By reading: a built-in one, or the workload's own, declared or not. Texts go in `facts`.
    metrics: dict[str, float] = field(default_factory=dict)
    # A curve's name, then columns of equal length, of which the first is x.
    curves: dict[str, dict[str, list[float]]] = field(default_factory=dict)
    # Options that the worker changed, such as {"batch_size": 48}.
    resized: dict[str, Any] = field(default_factory=dict)
    facts: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Failure:
    outcome: str
    message: str
    # When it happened tells the first failure from those that it caused.
    time: float


@dataclass(frozen=True, kw_only=True)
class Monitor:
    metrics: dict[str, float] = field(default_factory=dict)
    facts: dict[str, Any] = field(default_factory=dict)
    flags: list[str] = field(default_factory=list)
    # The processes that foreign_gpu_processes counts.
    tenants: list[str] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class Exit:
    """The supervisor's verdict on one process. Only with outcome `ok` does its result count."""

    outcome: str
    # By the clock of its task's first node, once the nodes have met. So is a failure's, in the record.
    time: float
    message: str = ""
    # The end of its log, when it failed.
    log: str = ""
    # It was stopped from outside, or by a peer's failure, so the cause lies elsewhere.
    stopped: bool = False
    # Its job was paused and resumed meanwhile.
    suspended: bool = False


@dataclass(frozen=True, kw_only=True)
class End:
    time: float


@dataclass(frozen=True, kw_only=True)
class Inventory:
    """A node's hardware, in a file of its own for each job. A later line holds only what has changed.

    The keys are those of readings.HARDWARE. Under `gpus` and `adapters`, a list has a value for each part,
    and anything else holds for all of them. `index` and `port` name the parts, and are always lists.
    """

    node: str
    time: float
    # `during` reports an event as it happens, since the job may not live to write `after`.
    stage: Literal["before", "during", "after"]
    host: dict[str, Any] = field(default_factory=dict)
    gpus: dict[str, Any] = field(default_factory=dict)
    adapters: dict[str, Any] = field(default_factory=dict)


Event = Start | Hello | Windows | Result | Failure | Monitor | Exit | End | Inventory


def inventory_file(records: Path, job: str) -> Path:
    """`job` tells one node's part in one job from every other, and is safe in a file's name."""
    return records / f"inventory.{job}.jsonl"


def encode(event: Event, slot: int | None = None) -> dict[str, Any]:
    return {"event": type(event).__name__.lower()} | ({} if slot is None else {"slot": slot}) | asdict(event)


def append_line(path: Path, value: dict[str, Any]) -> None:
    """One whole line, in one write, on a line of its own even after a line that was cut."""
    descriptor = os.open(path, os.O_RDWR | os.O_APPEND | os.O_CREAT, 0o666)
    try:
        size = os.fstat(descriptor).st_size
        line = b"\n" if size and os.pread(descriptor, 1, size - 1) != b"\n" else b""
        line += orjson.dumps(value, option=orjson.OPT_APPEND_NEWLINE | orjson.OPT_SERIALIZE_NUMPY)
        while line:
            line = line[os.write(descriptor, line) :]
    except OSError as error:
        error.filename = str(path)
        raise
    finally:
        os.close(descriptor)


def read_lines(path: Path) -> Iterator[dict[str, Any]]:
    """The whole lines of a file. A line that was cut or damaged comes as the event `damaged`."""
    for line in path.read_bytes().splitlines():
        try:
            value = orjson.loads(line)
        except orjson.JSONDecodeError:
            value = None
        yield value if isinstance(value, dict) and "event" in value else {"event": "damaged"}
