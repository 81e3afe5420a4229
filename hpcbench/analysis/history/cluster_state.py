"""A cluster's state: the findings that no later run of the same nodes has cleared."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from hpcbench.analysis.finding import Finding
from hpcbench.analysis.history.digest import Digest, Hardware
from hpcbench.analysis.history.node_states import STATES, blames_its_nodes, node_states, slow_rows
from hpcbench.analysis.history.trends import TOLERANCE, History

# A run of fewer nodes cannot show that a node is like its peers again.
_FEWEST_NODES = 4
# A retest is judged against its sweep, which lends it all the peers that it needs.
_RETEST_COMPANY = 2**16 - 1
_NEED_PEERS = {"slow", "slid", "too_fast", "differs", "health", "wrong_answer"}


@dataclass(frozen=True)
class OpenFinding:
    # Of its nodes, only those on which it is still open.
    finding: Finding
    run: Digest


def _identity(it: Finding) -> tuple[object, ...]:
    return it.level, it.kind, it.part, it.nodes, it.device, it.rail, it.switch, it.benchmarks


class Cluster:
    """Of its runs, oldest first."""

    def __init__(self, runs: Sequence[Digest]) -> None:
        self.name, self.runs, self.history = runs[-1].info.cluster, runs, History(runs)
        self.hosts = list(self.history.hosts)
        # A smoke test does not replace a real run's verdict, but it speaks for a cluster that has no other.
        real = [run for run in runs if run.arrays["full_size"].any()]
        self._rehearsed, self.latest = not real, (real or runs)[-1]
        self.widest = max(reversed(real or runs), key=lambda run: run.hardware.nodes)
        # By benchmark and node, over the runs looked at so far, which are the later ones: the most nodes in one
        # that it ended well in, and its slowest figure in the latest of them.
        self._company = np.zeros(self.history.rates.shape, np.uint16)
        self._least = np.zeros(self.history.rates.shape, np.float32)
        self._names: dict[tuple[tuple[str, str], int], set[int]] = {}
        # By node: the runs that hold its latest result of some benchmark, the newest first.
        self.sources: list[tuple[Digest, np.ndarray]] = []
        self.findings: list[OpenFinding] = []
        # A fault that every night finds again is listed once, as the last one saw it.
        self._listed: set[tuple[object, ...]] = set()
        for at in reversed(range(len(runs))):
            found = [it for it in self._still_open(at) if _identity(it) not in self._listed]
            self.findings += [OpenFinding(finding, runs[at]) for finding in found]
            self._listed.update(map(_identity, found))
            self._take_in(at)
        self.findings.sort(key=lambda it: it.finding.level != "fail")
        states = node_states(self.hosts, self._company, (it.finding for it in self.findings))
        lapsed = self.history.lapsed.tolist()
        self.states = {
            host: it for host, it, gone in zip(self.hosts, states, lapsed, strict=True) if not gone
        }
        self.lapsed = [host for host in self.hosts if host not in self.states]

    @cached_property
    def counts(self) -> Counter[str]:
        return Counter(self.states.values())

    @property
    def state(self) -> str:
        levels = {it.finding.level for it in self.findings}
        if "fail" in levels:
            return "fail"
        if self.latest.state == "unfinished" or not self._company.any():
            return self.latest.state
        if all(run.state == "unjudged" for run in self.runs):
            return "unjudged"
        return "watch" if levels or self.history.regressions else "pass"

    @property
    def labels(self) -> list[str]:
        return [it for it in self.latest.labels if it not in ("incomplete", "retest")]

    @property
    def hardware(self) -> Hardware:
        """Over the widest run of each model of GPU, since a cluster's partitions are tested one by one."""
        gpus = dict(self.widest.hardware.gpus)
        for run in {id(track.runs[-1]): track.runs[-1] for track in self.history.tracks}.values():
            gpus = {
                model: max(gpus.get(model, 0), run.hardware.gpus.get(model, 0))
                for model in gpus | run.hardware.gpus
            }
        return replace(self.widest.hardware, nodes=len(self.states), gpus=gpus)

    def speaks_for(self, run: Digest) -> bool:
        return self._rehearsed or bool(run.arrays["full_size"].any())

    def _take_in(self, at: int) -> None:
        run, history = self.runs[at], self.history
        rows = np.flatnonzero(run.arrays["full_size"] | self._rehearsed)
        tracks, ok = history.row_places[at][rows], history.widened(at, "ok", rows)
        company = self._company[tracks]
        if (newest := ok & (company == 0)).any():
            self.sources.append((run, newest.any(axis=0)))
            self._least[tracks] = np.where(newest, history.widened(at, "least", rows), self._least[tracks])
            for row, track in zip(rows, tracks.tolist(), strict=True):
                self._names.setdefault((run.rows[row].variant, run.rows[row].node_count), set()).add(track)
        lent = "retest" in run.labels and run.state != "unjudged"
        width = _RETEST_COMPANY if lent else min(run.hardware.nodes, _RETEST_COMPANY)
        self._company[tracks] = np.maximum(company, ok * np.uint16(width))

    def _still_open(self, at: int) -> Iterator[Finding]:
        run, history = self.runs[at], self.history
        if run.stored_findings == b"[]" or self._is_superseded(at, peers := self._enough_to_clear(run)):
            return
        places = history.node_places[at]
        for finding in (it for it in run.findings if _identity(it) not in self._listed):
            rows = [run.positions[name] for name in finding.benchmarks if name in run.positions]
            speaking = [row for row in rows if self._rehearsed or run.arrays["full_size"][row]]
            beside_the_point = rows or (finding.nature == "circumstance" and not self.speaks_for(run))
            if finding.kind == "unfinished" or (beside_the_point and not speaking):
                continue
            nodes = np.array([history.hosts[it] for it in finding.nodes if it in history.hosts], int)
            if not finding.nodes:
                # What is said of a whole fleet holds until each node that showed it has been tested again.
                showing = run.arrays["ok"][speaking or slice(None)].any(axis=0)
                nodes = places[showing] if showing.any() else places
            still = ~(self._cleared(finding, at, speaking, nodes, peers) | history.lapsed[nodes])
            if finding.nodes and still.any():
                yield replace(finding, nodes=tuple(self.hosts[it] for it in nodes[still].tolist()))
            elif still.any() or (not len(nodes) and run is self.latest):
                yield finding

    def _enough_to_clear(self, run: Digest) -> int:
        """How many nodes a later run needs, so that those which this one doubted cannot be its majority."""
        doubted = int(np.count_nonzero(run.arrays["state"] <= STATES.index("affected")))
        fewest = min(_FEWEST_NODES, self.widest.hardware.nodes)
        # Some nodes are always down, so a later run is never asked to have them all.
        return max(1, fewest, min(2 * doubted + 1, 3 * self.widest.hardware.nodes // 4))

    def _is_superseded(self, at: int, peers: int) -> bool:
        """Later runs did all of its work on all of its nodes, as on most nights."""
        history = self.history
        lacking = self._company[history.row_places[at]] < peers
        # A node that was left out had no work, and its finding stands until it has some.
        named = history.node_places[at][self.runs[at].arrays["state"] != STATES.index("ok")]
        if not lacking.size or lacking[:, named].all(axis=0).any():
            return False
        return not (lacking & history.widened(at, "planned", slice(None))).any()

    def _cleared(
        self, finding: Finding, at: int, rows: list[int], nodes: np.ndarray, peers: int
    ) -> np.ndarray:
        needed = peers if finding.kind in _NEED_PEERS else 1
        if not rows:
            return np.asarray(self._company[:, nodes].max(axis=0, initial=0) >= needed)
        run, cleared = self.runs[at], np.ones(len(nodes), bool)
        if self._company[:, nodes][self.history.row_places[at][rows]].min(initial=peers) >= peers:
            return cleared
        if finding.part in ("gpu", "node"):
            # A job across nodes felt the fault, but the node's own benchmarks are what shows it.
            rows = [it for it in rows if run.rows[it].node_count == 1] or rows
        doubted = slow_rows(finding) if finding.kind == "slow" or finding.nature == "defect" else ()
        slow = {run.positions.get(name) for name in doubted}
        by_figure = blames_its_nodes(finding) and finding.kind not in _NEED_PEERS - {"slow"}
        for position in rows:
            row, track = run.rows[position], int(self.history.row_places[at][position])
            # Mending a benchmark that failed may have changed its options.
            alike = sorted({track, *self._names.get((row.variant, row.node_count), ())})
            company = self._company[np.ix_(np.array(alike), nodes)].max(axis=0)
            again = company >= (peers if position in slow else needed)
            rates = self.history.rates[track][self.history.counts[track] > 0]
            if position in slow and by_figure and not again.all() and len(rates):
                again |= self._least[track, nodes] >= (1 - TOLERANCE) * np.sort(rates)[len(rates) // 2]
            cleared &= again
        return cleared
