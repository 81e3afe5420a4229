"""One thing that the judge has to say. It imports nothing heavy, since `health` gives findings too."""

from dataclasses import dataclass
from typing import Literal, get_args

# fail: a defect. watch: doubtful, and worth a retest.
Level = Literal["fail", "watch", "note"]
# The gravest first.
LEVELS: tuple[Level, ...] = get_args(Level)
Part = Literal["gpu", "node", "nic", "rail", "link", "leaf", "storage", "fleet"]
# speed: cleared if a retest does not repeat it. defect: it stays until the part is repaired.
# circumstance: something was not tested, through no fault of a node.
Nature = Literal["speed", "defect", "circumstance"]

KINDS: dict[str, tuple[Nature, str]] = {
    "slow": ("speed", "It is slower than its peers, or than those of a reference run."),
    "under_floor": (
        "speed",
        "It misses what its hardware should reach, or a limit that a rule or a row sets.",
    ),
    "too_fast": ("speed", "Its rate cannot be right: it is far over its peers', or over the vendor's peak."),
    "stutter": ("speed", "Some of its windows took far longer than the rest."),
    "sag": ("speed", "Its rate fell over the burn."),
    "slid": ("speed", "It is slower than it was in earlier runs."),
    "wrong_answer": ("defect", "It computed or copied wrongly, or disagrees with like GPUs."),
    "crash": ("defect", "A process failed, hung or ran out of memory, or its node went down."),
    "hot": ("defect", "It slowed its clocks for heat or a hardware fault."),
    "health": ("defect", "A reading shows a fault, or a part is missing or narrower than its peers'."),
    "differs": ("defect", "A version or a setting is not the one that most of its peers have."),
    "transport": ("defect", "Its traffic took a slower path than its hardware offers."),
    "breach": ("defect", "A reading of its hardware or software breaks a rule of a reference file."),
    "interrupted": ("circumstance", "Its job was cancelled, preempted, lost or never queued."),
    "unfinished": ("circumstance", "Its job is queued or running."),
    "left_out": ("circumstance", "The node could not be tested in full."),
    "not_measured": ("circumstance", "What a verdict or a rule needs was not measured, or proves nothing."),
}
# The parts that lie within one node, and so put it on a host list.
NODE_PARTS = ("gpu", "node", "nic")


@dataclass(frozen=True)
class Evidence:
    reading: str
    value: float | str | None
    expected: float | str | None = None
    unit: str = ""
    # The row of a figure that the message gives. It is empty for a reading that only sets the part apart.
    benchmark: str = ""


@dataclass(frozen=True, kw_only=True)
class Finding:
    level: Level
    # One of KINDS.
    kind: str
    part: Part
    nodes: tuple[str, ...] = ()
    device: int | None = None
    rail: int | None = None
    switch: str | None = None
    # The rows that show it, and so the ones to run again.
    benchmarks: tuple[str, ...] = ()
    message: str
    # What to do next. With a GPU go its UUID, serial number and PCI address, which a vendor asks for.
    action: str = ""
    evidence: tuple[Evidence, ...] = ()

    @property
    def nature(self) -> Nature:
        return KINDS[self.kind][0] if self.kind in KINDS else "defect"
