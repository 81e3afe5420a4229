"""Nodes that have slid against their own earlier rates, which their peers need not show."""

from collections import defaultdict
from collections.abc import Container, Iterator

import numpy as np

from hpcbench.analysis.figures import MedianSpread
from hpcbench.analysis.finding import Evidence, Finding
from hpcbench.analysis.judge.observed import Observed, Shown, Sign, TestedRow
from hpcbench.analysis.sentences import against_words

# How many earlier rates of a node count, and the fewest that make a history.
_REMEMBERED, _FEWEST = 10, 2
# A slide is this much, and this many times what rates usually move from run to run.
_SLIDE, _WANDERS = 0.03, 4


class Slides:
    def __init__(self) -> None:
        self._works: dict[tuple[str, str, str], int] = {}
        self._hosts: dict[str, int] = {}
        # By work and node, the newest last.
        self._rates = np.full((0, 0, _REMEMBERED), np.nan, np.float32)

    def take(self, run: Observed, known: Container[str]) -> list[Shown]:
        """A node that is `known` to be slow now is not named again. A shared file system's rate is no node's own."""
        rows = [
            at
            for at, row in enumerate(run.rows)
            if row.node_count == 1 and not (row.storage or row.fabric or row.unsteady)
        ]
        if not rows:
            return []
        cube, per_gpu = run.arrays["rate"][rows], np.array([run.rows[at].per_gpu for at in rows])
        counts = np.isfinite(cube[..., :-1]).sum(axis=2)
        means = np.nansum(cube[..., :-1], axis=2) / np.where(counts, counts, np.nan)
        now = np.where(per_gpu[:, None], means, cube[..., -1])
        lines, nodes = np.nonzero(np.isfinite(now))
        works, hosts = self._places([run.rows[at] for at in rows], run.hosts)
        where, now = (works[lines], hosts[nodes]), now[lines, nodes]
        past = self._rates[where]
        self._rates[where] = np.column_stack([past[:, 1:], now])
        could_have = np.isfinite(past[:, -_FEWEST]) & (now < (1 - _SLIDE) * np.fmax.reduce(past, axis=1))
        by_node: dict[str, list[Evidence]] = defaultdict(list)
        shown = []
        for line in np.unique(lines[could_have]).tolist():
            own, row = lines == line, run.rows[rows[line]]
            found = {
                host: Evidence("perf", value, usual, row.unit, row.name)
                for at, value, usual in _slid(past[own], now[own], could_have[own])
                if (host := run.hosts[nodes[own][at]]) not in known
            }
            if len(found) >= max(4, own.sum() / 2):
                shown.append(_slide(tuple(found), [list(found.values())[len(found) // 2]]))
            else:
                for host, evidence in found.items():
                    by_node[host].append(evidence)
        return shown + [_slide((host,), evidence) for host, evidence in by_node.items()]

    def _places(self, rows: list[TestedRow], hosts: list[str]) -> tuple[np.ndarray, np.ndarray]:
        works = [self._works.setdefault((it.test, it.fingerprint, it.model), len(self._works)) for it in rows]
        nodes = [self._hosts.setdefault(it, len(self._hosts)) for it in hosts]
        more = len(self._works) - len(self._rates), len(self._hosts) - self._rates.shape[1]
        if any(more):
            self._rates = np.pad(self._rates, [(0, more[0]), (0, more[1]), (0, 0)], constant_values=np.nan)
        return np.array(works, int), np.array(nodes, int)


def _slid(past: np.ndarray, now: np.ndarray, could_have: np.ndarray) -> Iterator[tuple[int, float, float]]:
    steps = np.diff(np.log(past), axis=1)
    steps = steps[np.isfinite(steps)]
    least = max(_SLIDE, _WANDERS * MedianSpread.of(np.concatenate([steps, -steps])).deviation)
    for at in np.flatnonzero(could_have & (now < (1 - least) * np.fmax.reduce(past, axis=1))).tolist():
        own = past[at][np.isfinite(past[at])]
        # The older half, so that a slow slide does not drag its own baseline along.
        usual = float(np.median(own[: max(len(own) // 2, _FEWEST)]))
        if now[at] < (1 - least) * usual:
            yield at, float(now[at]), usual


def _slide(nodes: tuple[str, ...], evidence: list[Evidence]) -> Shown:
    lines = [
        f"{it.benchmark}: {against_words(float(it.value or 0), float(it.expected or 0), it.unit, 'history')}."
        for it in evidence[:3]
    ]
    finding = Finding(
        level="watch",
        kind="slid",
        part="node" if len(nodes) == 1 else "fleet",
        nodes=nodes,
        benchmarks=tuple(it.benchmark for it in evidence),
        message=" ".join(["It has slid against its own history.", *lines]),
        action="Look for what changed since: cooling, a power cap, the driver or the firmware.",
        evidence=tuple(evidence),
    )
    return Shown(
        finding, [Sign("slid", "watch", node, row=it.benchmark) for node in nodes for it in evidence]
    )
