"""Reads what Slurm's commands print."""

import re
from collections import Counter
from collections.abc import Iterator
from datetime import datetime

from hpcbench.errors import UserError

_UNSET = ("", "(null)", "n/a", "none", "unlimited", "infinite", "not_set", "partition_limit")
_UNUSABLE = {
    *("DOWN", "DRAIN", "DRAINED", "DRAINING", "DRNG", "FAIL", "FAILING", "FAILG", "FUTURE", "FUTR"),
    *("INVALID_REG", "INVAL", "UNKNOWN", "UNK", "ERROR"),
}
_SILENT = {"*", "NOT_RESPONDING", "NO_RESPOND"}
_WAKING = {"#", "POWERING_UP", "POWER_UP"}
# They say how a node came to be, or that it sleeps, and keep no job from it.
_HARMLESS = {"~", "CLOUD", "DYNAMIC", "DYNAMIC_NORM", "DYNAMIC_FUTURE", "POWERED_DOWN", "POWER"}
_MAINTENANCE = {"$", "MAINTENANCE", "MAINT"}
_FREE_TEXT = re.compile(r"(?:^|\s)(Reason|Comment|Extra)=(.*)")
_FINISHED = {
    "COMPLETED",
    "FAILED",
    "CANCELLED",
    "TIMEOUT",
    "OUT_OF_MEMORY",
    "NODE_FAIL",
    "BOOT_FAIL",
    "DEADLINE",
}


def records(text: str, kind: str) -> Iterator[dict[str, str]]:
    """Each record of `scontrol show` that starts with `<kind>=`, in either its long or one-line form."""
    for block in re.split(r"(?m)^[ \t]*(?=(?:NodeName|PartitionName|ReservationName(?=\S+ Start))=?)", text):
        if block.startswith(f"{kind}="):
            # Free text may hold anything, "Gres=gpu:7" included, so it is taken out first.
            fields = {key: value.strip() for key, value in reversed(_FREE_TEXT.findall(block))}
            for key, value in re.findall(r"(?<!\S)([A-Za-z][\w/:]*)=(\S*)", _FREE_TEXT.sub("", block)):
                fields.setdefault(key, value)
            yield fields


def settings(text: str) -> dict[str, str]:
    """`scontrol show config`."""
    return dict(re.findall(r"(?m)^(\w+)[ \t]+= (.*?)\s*$", text))


def is_set(value: str | None) -> bool:
    return value is not None and value.lower() not in _UNSET


def number(value: str | None) -> int | None:
    return int(value) if value and is_set(value) else None


def release(version: str | None) -> tuple[int, ...]:
    """(25, 5) for 25.05.3, and () where it is not known."""
    return tuple(map(int, re.findall(r"\d+", version or "")[:2]))


def names(value: str | None) -> list[str]:
    return [name for name in value.split(",") if name] if value and is_set(value) else []


def seconds(value: str | None) -> int | None:
    """Slurm's times: M, M:S, H:M:S, D-H, D-H:M and D-H:M:S."""
    if not value or not is_set(value):
        return None
    days, dash, clock = value.rpartition("-")
    parts = [int(part) for part in clock.split(":")]
    units = (3600, 60, 1) if dash or len(parts) == 3 else (60, 1)
    return int(days or 0) * 86400 + sum(part * unit for part, unit in zip(parts, units, strict=False))


def moment(value: str | None) -> datetime | None:
    """In this machine's time zone, as Slurm prints it. None for Unknown, N/A and the like."""
    try:
        return datetime.fromisoformat(value or "")
    except ValueError:
        return None


def gpus(gres: str | None) -> tuple[int, list[str]]:
    """The count and the sorted types."""
    counts = gpu_counts(gres)
    return sum(counts.values()), sorted(filter(None, counts))


def gpu_counts(gres: str | None) -> dict[str, int]:
    """By type, which may be empty. Shards and MPS are not GPUs."""
    counts = Counter[str]()
    for entry in re.sub(r"\([^()]*\)", "", gres or "").split(","):
        name, *rest = entry.removeprefix("gres:").removeprefix("gres/").split(":")
        if name == "gpu":
            amount = int(rest.pop()) if rest and rest[-1].isdecimal() else 1
            counts[rest[0] if rest and rest[0] != "no_consume" else ""] += amount
    return dict(sorted((+counts).items()))


def usable(state: str, *, despite_maintenance: bool = False) -> bool:
    """From scontrol's IDLE+DRAIN, or sinfo's drng@. Flags are compared whole."""
    flags = _flags(state)
    return not (flags & (_UNUSABLE | _SILENT) or (flags & _MAINTENANCE and not despite_maintenance))


def dead(state: str) -> bool:
    """Not POWERED_DOWN, which idle nodes are at sites that save power."""
    return bool(({"DOWN"} | _SILENT) & _flags(state))


def free(state: str, *, reserved: bool = False) -> bool:
    """Whether a job would start on it now. `reserved` is for a job that names a reservation."""
    return _flags(state) - _HARMLESS - ({"RESERVED"} | _MAINTENANCE if reserved else set()) == {"IDLE"}


def _flags(state: str) -> set[str]:
    flags = set(re.findall(r"[A-Z_]+|[*$#~]", state.upper()))
    # Slurm marks a node as not responding for as long as it powers up.
    return flags - _SILENT if flags & _WAKING else flags


def cpus_per_node(value: str) -> list[int]:
    """SLURM_JOB_CPUS_PER_NODE, such as 72(x2),36."""
    groups = re.findall(r"(\d+)(?:\(x(\d{1,6})\))?", value)
    return [int(cpus) for cpus, times in groups for _ in range(int(times or 1))]


def indices(ranges: str) -> list[int]:
    """0-3,8 or, with a step, 0-6:2."""
    spans = re.findall(r"(\d+)(?:-(\d+)(?::(\d+))?)?", ranges)
    return [n for low, high, step in spans for n in range(int(low), int(high or low) + 1, int(step or 1))]


def job_ids(field: str) -> list[str]:
    """A job id, or a pending array's 12_[3-9%2]."""
    if match := re.fullmatch(r"(\d+)_\[([^%\]]*).*", field):
        return [f"{match[1]}_{index}" for index in indices(match[2])]
    return [field]


def job_state(field: str) -> str:
    """Without the rest of "CANCELLED by 123"."""
    return field.partition(" ")[0].rstrip("+")


def finished(state: str) -> bool:
    """A state that is not known is not finished."""
    return state in _FINISHED


def sbatch_reply(reply: str) -> tuple[str, str | None]:
    """The job id and the cluster. Whole lines are matched, since a site's banner may hold digits too."""
    text = re.sub(r"\x1b\[[0-9;]*m", "", reply)
    for pattern in (r"Submitted batch job (\d+)(?: on cluster (\S+))?", r"(\d+)(?:;(\S+))?"):
        if found := re.findall(rf"(?m)^{pattern}\s*$", text):
            return found[-1][0], found[-1][1] or None
    raise UserError(f"sbatch named no job. It said: {reply.strip() or 'nothing'}")
