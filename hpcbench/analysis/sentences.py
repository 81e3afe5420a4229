"""Evidence in words. Sentences are made from typed values last, and nothing reads them back."""

import math
from collections.abc import Iterable
from typing import Literal

from hpcbench.analysis.finding import Finding
from hpcbench.cluster.hostlist import compress

# What a figure was held against.
Against = Literal["peers", "best", "reference", "rule", "healthy", "peak", "floor", "history"]

_BASELINES: dict[Against, str] = {
    "peers": "its peers' standard of",
    "best": "the best of its peers, at",
    "reference": "the reference's standard of",
    "rule": "the reference's",
    "healthy": "a healthy card's",
    "peak": "the vendor's peak of",
    "floor": "its floor of",
    "history": "its own earlier",
}
_UNITS = {"": "", "1": "", "%": "%", "degC": " \N{DEGREE SIGN}C"}


def amount(value: float | str | None, unit: str = "", digits: int = 4) -> str:
    if value is None or isinstance(value, str):
        return "unknown" if value is None else value
    if not math.isfinite(value):
        return "unknown"
    whole = 10 ** (digits - 1) <= abs(value) < 1e12
    return (f"{value:.0f}" if whole else f"{value:.{digits}g}") + _UNITS.get(unit, f" {unit}")


def against_words(value: float, expected: float, unit: str, against: Against) -> str:
    """Such as "251 TFLOP/s, 7.0% under its peers' standard of 270"."""
    side = "under" if value < expected else "over"
    gap = f"{abs(value / expected - 1):.1%} " if expected and unit != "%" else ""
    return (
        f"{amount(value, unit)}, {gap}{side} {_BASELINES[against]} {amount(expected, unit * (unit == '%'))}"
    )


def place_of(finding: Finding) -> str:
    """Such as "gpu17 device 3", "gpu[01-16]" or "leaf s2". It is empty for the run as a whole."""
    part = "" if finding.part in ("gpu", "node", "nic", "rail", "fleet") else finding.part
    device = "" if finding.device is None or finding.rail is not None else f"device {finding.device}"
    rail = "" if finding.rail is None else f"rail {finding.rail}"
    nodes = compress(finding.nodes)
    where = f"{finding.switch} ({nodes})" if finding.switch and nodes else finding.switch or nodes
    return " ".join(filter(None, (part, where, device, rail)))


def note_line(finding: Finding) -> str:
    place = place_of(finding)
    return f"{place}: {finding.message}" if place else finding.message


def listed(names: Iterable[str], most: int = 8) -> str:
    known = list(dict.fromkeys(names))
    return ", ".join(known[:most]) + (f" and {len(known) - most} more" if len(known) > most else "")


def sentence(text: str) -> str:
    text = text.strip()
    return text if not text or text.endswith((".", "?", "!")) else f"{text}."
