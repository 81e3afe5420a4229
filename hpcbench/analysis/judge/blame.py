"""From doubtful figures to the parts that they accuse: a GPU, a node, the storage or the fleet."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hpcbench.analysis.finding import KINDS, Evidence, Finding, Level, Part
from hpcbench.analysis.judge.doubts import Doubts
from hpcbench.analysis.judge.evidence import Difference, Testimony, testimony
from hpcbench.analysis.judge.speed.healthy import healthy_rate
from hpcbench.analysis.sentences import against_words, amount, listed
from hpcbench.analysis.verdict import Suspect
from hpcbench.inputs.units import plural
from hpcbench.results.model import ROW_UNIT

# This many nodes with one complaint are one finding.
_GROUP = 3
# Past this many figures, and half of a row, they are not listed one by one as suspects.
MOST_NAMED = 256
_SHOWN_ROWS = 3
_ORDER = {kind: at for at, kind in enumerate(("breach", "too_fast", "slow", "under_floor", "stutter", "sag"))}

_RETEST = "Test it again by itself: a doubt that does not repeat is cleared."
_ACTIONS = {
    "gpu": "Check its cooling, power and seating, and test it again. Have it replaced if this repeats.",
    "node": "Check cooling, power, BIOS settings and stray processes, and test again.",
    "storage": "Check the mounts and the network of the slow clients, and the load on the file system.",
    "fleet": "Look for what all share: a power cap, the cooling, the driver or the build of torch.",
    "too_fast": "Do not trust this reading. Check the node's clock and what the process ran on, and test it again.",
    "breach": "Bring it within the rule, or change the reference.",
}


@dataclass
class _Heard:
    """Doubts, with what is worked out once for all of their figures."""

    doubts: Doubts
    unit: str
    label: str
    values: list[float]
    expected: list[float]
    places: list[tuple[str, int | None]]
    testimony: Testimony
    # By node: how many of the row's figures are there.
    present: Counter[str]

    @classmethod
    def of(cls, doubts: Doubts) -> "_Heard":
        figures, accused = doubts.figures, doubts.figures.only(doubts.which)
        reading = figures.results.reading(figures.variable, figures.row.name)
        unit = figures.row.unit if reading.unit == ROW_UNIT else reading.unit
        label = "" if figures.variable.endswith("perf") else reading.label
        present = Counter(dict(zip(figures.results.hosts, np.bincount(figures.nodes).tolist(), strict=False)))
        values, expected = accused.values.tolist(), doubts.expected.tolist()
        return cls(
            doubts, unit, label, values, expected, accused.places(), testimony(accused, doubts.peers), present
        )

    @property
    def row(self) -> str:
        return self.doubts.figures.row.name


class _Case(NamedTuple):
    """One figure of one row."""

    heard: _Heard
    at: int

    @property
    def fails(self) -> bool:
        return self.heard.doubts.level == "fail"

    @property
    def device(self) -> int | None:
        return self.heard.places[self.at][1]


def is_everywhere(amiss: np.ndarray) -> bool:
    """Nearly all of a large row: then it is the fleet that is amiss, and not some of its members."""
    return bool(amiss.sum() > max(MOST_NAMED, 0.9 * len(amiss)))


def blame(doubts: Iterable[Doubts]) -> tuple[list[Finding], list[Suspect]]:
    heard = [_Heard.of(each) for each in doubts]
    by_node: dict[tuple[str, bool], list[_Case]] = defaultdict(list)
    shared: dict[tuple[Level, str, bool], list[_Case]] = defaultdict(list)
    for one in heard:
        storage = "storage" in one.doubts.figures.row.tags
        for at, (node, _) in enumerate(one.places):
            if one.doubts.everywhere:
                shared[one.doubts.level, one.doubts.kind, storage].append(_Case(one, at))
            else:
                by_node[node, storage].append(_Case(one, at))
    findings = [*_of_nodes(by_node)]
    failed = {place for one in heard if one.doubts.level == "fail" for place in one.places}
    for (level, _, storage), cases in shared.items():
        # A slow group has its own finding, and is no reason to doubt the fleet.
        if own := [it for it in cases if level == "fail" or it.heard.places[it.at] not in failed]:
            findings.append(_finding("storage" if storage else "fleet", own))
    return findings, _suspects(heard)


def _of_nodes(by_node: dict[tuple[str, bool], list[_Case]]) -> Iterator[Finding]:
    groups: dict[tuple[object, ...], list[list[_Case]]] = defaultdict(list)
    for (_, storage), cases in by_node.items():
        by_device: dict[int | None, list[_Case]] = defaultdict(list)
        whole = _rows_of_whole_node(cases)
        for case in cases:
            by_device[None if storage or case.heard.row in whole else case.device].append(case)
        for device, own in by_device.items():
            if device is None:
                gravest = [case for case in own if case.fails] or own
                kinds = frozenset((it.heard.doubts.figures.row.tags, it.heard.label) for it in gravest)
                groups[storage, gravest[0].fails, kinds].append(own)
            elif any(case.fails for case in own) or not any(
                case.fails for case in by_device.get(None, ()) if case.device is not None
            ):
                yield _finding("gpu", own, device)
    for (is_storage, *_), members in groups.items():
        for own in members if len(members) < _GROUP else [[case for each in members for case in each]]:
            yield _finding("storage" if is_storage else "node", own)


def _rows_of_whole_node(cases: list[_Case]) -> set[str]:
    """The rows in which nearly all of a node's GPUs are amiss, so that what they share is the likelier cause."""
    amiss, failed, present = defaultdict(set), defaultdict(set), {}
    for case in cases:
        if case.device is not None:
            row, (node, _) = case.heard.row, case.heard.places[case.at]
            present[row] = case.heard.present[node]
            amiss[row].add(case.device)
            failed[row].update([case.device] * case.fails)
    # One GPU that fails on a doubtful node is still the one to name.
    return {
        row
        for row, devices in amiss.items()
        if len(devices) >= max(2, 0.8 * present[row]) and not 0 < len(failed[row]) < len(devices) / 3
    }


def _finding(part: Part, cases: list[_Case], device: int | None = None) -> Finding:
    level: Level = "fail" if any(case.fails for case in cases) else "watch"
    told = _one_for_each_complaint(cases)
    # That a slow GPU is also somewhat under its model's rate adds nothing.
    slow = {case.heard.row for case in told if case.heard.doubts.kind == "slow"}
    told = [it for it in told if it.fails or it.heard.doubts.against != "healthy" or it.heard.row not in slow]
    kind = told[0].heard.doubts.kind
    places = {case.heard.places[case.at] for case in cases}
    nodes = tuple(dict.fromkeys(case.heard.places[case.at][0] for case in cases))
    differences = _shared_differences(cases, len(places))
    lines = [_complaint(case) for case in told[:_SHOWN_ROWS]]
    if rest := {it.heard.row for it in told[_SHOWN_ROWS:]} - {it.heard.row for it in told[:_SHOWN_ROWS]}:
        lines.append(f"Also in {listed(sorted(rest))}.")
    if len(nodes) > 1:
        lines.insert(0, f"{plural(len(nodes), 'node')} share this, and these are their medians.")
    elif device is None and (gpus := sum(gpu is not None for _, gpu in places)) > 1 and part != "storage":
        lines.insert(0, f"{gpus} of its GPUs share this, and these are their medians.")
    unexplained = not differences and told[0].heard.testimony.compared and part != "storage"
    if unexplained and len(nodes) == 1 and kind in ("slow", "under_floor") and level == "fail":
        lines.append("Its readings under load are like its peers'.")
    waits = level == "watch" and part != "fleet" and KINDS[kind][0] == "speed"
    return Finding(
        level=level,
        kind=kind,
        part=part,
        nodes=nodes,
        device=device,
        benchmarks=tuple(dict.fromkeys(case.heard.row for case in told)),
        message=" ".join(lines),
        action=_RETEST if waits else _ACTIONS.get(kind) or _ACTIONS[part],
        evidence=(*map(_evidence, told), *differences),
    )


def _one_for_each_complaint(cases: list[_Case]) -> list[_Case]:
    """The middle figure of each row and kind, the gravest first."""
    alike: dict[tuple[str, str, str], list[_Case]] = defaultdict(list)
    for case in cases:
        alike[case.heard.row, case.heard.doubts.kind, case.heard.label].append(case)
    gravest = ([case for case in own if case.fails] or own for own in alike.values())
    middles = [sorted(own, key=lambda it: it.heard.values[it.at])[len(own) // 2] for own in gravest]
    return sorted(
        middles, key=lambda it: (not it.fails, _ORDER[it.heard.doubts.kind], _ratio(it.heard, it.at))
    )


def _ratio(heard: _Heard, at: int) -> float:
    return heard.values[at] / heard.expected[at] if heard.expected[at] else np.nan


def _evidence(case: _Case) -> Evidence:
    heard, at = case
    return Evidence(
        heard.doubts.figures.variable, heard.values[at], heard.expected[at], heard.unit, heard.row
    )


def _complaint(case: _Case) -> str:
    heard, at = case
    doubts, value, expected = heard.doubts, heard.values[at], heard.expected[at]
    if doubts.kind in ("stutter", "sag"):
        share = amount(value, "%", 2)
        what = (
            f"{share} of its windows stalled" if doubts.kind == "stutter" else f"its rate sagged by {share}"
        )
        peers = f", against {amount(round(expected, 1) + 0, '%', 2)} among its peers" * (
            doubts.against == "peers"
        )
        return f"{heard.row}: {what}{peers}."
    healthy = healthy_rate(doubts.figures.row) if doubts.against == "healthy" else None
    words = against_words(value, expected, heard.unit, doubts.against)
    return f"{heard.row}: {heard.label and heard.label + ' '}{words}{f' (from {healthy.source})' if healthy else ''}."


def _shared_differences(cases: list[_Case], places: int) -> list[Evidence]:
    """The readings that set a part apart from its peers, or at least half of several parts."""
    first: dict[str, Difference] = {}
    showing = defaultdict(set)
    for heard, at in cases:
        for difference in heard.testimony.differences[at]:
            first.setdefault(difference.reading.name, difference)
            showing[difference.reading.name].add(heard.places[at])
    told = {case.heard.doubts.figures.variable for case in cases}
    return [
        difference.evidence
        for name, difference in first.items()
        if name not in told and 2 * len(showing[name]) >= places
    ]


def _suspects(heard: list[_Heard]) -> list[Suspect]:
    """Each figure that fails on speed or by a rule, once. Where a rank is named, the node that it slowed is not."""
    suspects: dict[tuple[str, str, int | None, str], Suspect] = {}
    by_rank = set()
    for one in heard:
        doubts, variable = one.doubts, one.doubts.figures.variable
        crowded = (
            len(one.values) > max(MOST_NAMED, len(doubts.figures.values) / 2) and doubts.against != "peers"
        )
        if doubts.level != "fail" or doubts.kind not in ("slow", "under_floor", "breach") or crowded:
            continue
        if doubts.against == "floor":
            continue
        slow = Counter(node for node, _ in one.places)
        for at, (node, device) in enumerate(one.places):
            if variable == "rank_perf" and slow[node] == one.present[node]:
                device = None
            elif variable == "rank_perf":
                by_rank.add((one.row, node, None, "perf"))
            if (key := (one.row, node, device, variable.removeprefix("rank_"))) not in suspects:
                suspects[key] = Suspect(
                    node=node,
                    device=device,
                    benchmark=one.row,
                    ratio=_ratio(one, at),
                    evidence=one.testimony.lines(at),
                    value=one.values[at],
                    expected=one.expected[at],
                    unit=one.unit,
                    against=doubts.against,
                    metric=variable,
                )
    return [suspect for key, suspect in suspects.items() if key not in by_rank]
