"""Judges every pair: against its peers, against its ports' rates, and against a floor."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from hpcbench.analysis.finding import Evidence, Finding
from hpcbench.analysis.judge.fabric.blame import blame
from hpcbench.analysis.judge.fabric.cause import Cause, Shape
from hpcbench.analysis.judge.fabric.cells import Cells, Norm, typical
from hpcbench.analysis.judge.fabric.measured import Measured, Survey, is_rough
from hpcbench.analysis.judge.fabric.ports import PORT_SHARE, port_shares, under_port_rates
from hpcbench.analysis.judge.fabric.wording import Basis, Wording
from hpcbench.results.fabric import NVLINK
from hpcbench.results.model import RowResult

# A fabric may be this much narrower than its design before that is a fault.
_DESIGN_MARGIN = 1.15


class Pairs:
    """Each test is judged in turn, and says nothing of what an earlier one has explained."""

    def __init__(self, measured: Measured, sweep: Measured | None, known: list[Cause]) -> None:
        self.measured, self.sweep, self.causes = measured, sweep, list(known)
        self._worded: list[tuple[Cause, Finding]] = []
        self._adapters = {
            (node, rail): name
            for survey in measured.surveys
            if survey.rows[0].workload == "fabric"
            for node, rail, name in zip(
                survey.cells.target.tolist(), survey.cells.rail.tolist(), survey.adapter, strict=True
            )
        }

    def findings(self, floors: Mapping[str, float]) -> list[Finding]:
        rows, plain = self.measured.results.rows, []
        for survey in self.measured.surveys:
            plain += self._of_survey(survey)
        for position, row in enumerate(rows):
            if row.pairs and row.node_count == 2 and len(cells := self.measured.whole_pairs(position)):
                if row.workload != "fabric" and NVLINK not in row.transport:
                    self._of_whole_pairs(position, cells)
                if floor := floors.get(row.name):
                    causes = blame(
                        cells, Norm(floor, 1, 1, 1), self._excused(cells, by_rail=False), floor=True
                    )
                    self._add(
                        [replace(it, sure=it.shape != "hidden") for it in causes], row.unit, "floor", False
                    )
        return [finding for _, finding in self._worded] + plain

    def _of_survey(self, survey: Survey) -> list[Finding]:
        cells, unit = survey.cells, survey.rows[0].unit
        before = next((it for it in self.sweep.surveys if it.key == survey.key), None) if self.sweep else None
        earlier = before.cells if before else None
        norm = _norm(cells, earlier, survey.rough)
        if survey.within_nodes:
            self._of_single_nodes(cells, norm, unit)
            return []
        causes = blame(cells, norm, self._excused(cells), earlier)
        shares = port_shares(survey)
        self._add([_as_built(cause, survey, shares) for cause in causes], unit, "peers", rows=survey.rows)
        self._hold_to_design(survey)
        if not survey.rough and (timed := survey.latency_us > 0).any():
            self._of_latencies(replace(cells, value=1 / survey.latency_us).where(timed), before)
        return [*under_port_rates(self.measured, survey, shares, norm), *self._lacking_rails(survey)]

    def _of_latencies(self, cells: Cells, before: Survey | None) -> None:
        earlier = before.latency_us[before.latency_us > 0] if before else np.array([])
        healthy = typical(1 / earlier if len(earlier) else cells.value, 0.5)
        # Further hops and a busy CPU add little, but not so little as to hold it to a tenth.
        causes = blame(
            replace(cells, together=np.ones_like(cells.together)),
            Norm(healthy, 1 / 2, 1 / 3, 1 / 3),
            self._excused(cells),
        )
        self._add(
            [replace(it, sure=it.sure and it.shape not in ("link", "links")) for it in causes],
            "us",
            "latency",
        )

    def _of_single_nodes(self, cells: Cells, norm: Norm, unit: str) -> None:
        """Where pairs have cleared an adapter, its slowness here is only a doubt."""
        alone = blame(cells, norm, np.zeros(len(cells), bool))
        slowed = {cause.nodes[0] for cause in alone if cause.shape in ("adapter", "node")}
        for at, (cause, _) in enumerate(self._worded):
            if cause.shape == "either" and len(own := slowed.intersection(cause.nodes)) == 1:
                shape: Shape = "adapter" if len(cause.rails) == 1 else "node"
                narrowed = replace(
                    cause, shape=shape, nodes=(*own,), cells=cells.where(cells.source == min(own))
                )
                self._worded[at] = (
                    narrowed,
                    Wording(self.measured, unit, "peers", self._adapters).finding(narrowed),
                )
        surveys = (survey for survey in self.measured.surveys if not survey.within_nodes)
        paired = {node for survey in surveys for node in survey.cells.target.tolist()}
        for cause in blame(cells, norm, self._excused(cells)):
            if not paired.issuperset(cause.nodes):
                self._add([cause], unit, "peers")
            elif cause.sure:
                self._add([replace(cause, sure=False)], unit, "peers")

    def _of_whole_pairs(self, position: int, cells: Cells) -> None:
        row, before = self.measured.results.rows[position], None
        if self.sweep and (like := self.sweep.results.by_kind.get(row.kind)):
            before = self.sweep.whole_pairs(like[0]) or None
        excused = self._excused(cells, by_rail=False, doubts_too=True)
        self._add(
            blame(cells, _norm(cells, before, is_rough(row)), excused, before), row.unit, "peers", False
        )

    def _hold_to_design(self, survey: Survey) -> None:
        """Oversubscription may be meant. It is a doubt until the suite says how much."""
        stated = [
            it for row in survey.rows if isinstance(it := row.settings.get("oversubscription"), int | float)
        ]
        for at, (cause, finding) in enumerate(self._worded):
            if cause.shape == "oversubscribed" and finding.nodes:
                design, ratio = max(stated, default=None), round(1 / cause.ratio, 2)
                evidence = (Evidence("oversubscription", ratio, design or 1.0), *finding.evidence)
                finding = replace(finding, nodes=(), evidence=evidence)
                if design:
                    worse = ratio > _DESIGN_MARGIN * design
                    finding = replace(
                        finding,
                        level="fail" if worse else "note",
                        message=f"{finding.message} The design is {design:g} to 1.",
                        action="Have the number of uplinks, their rates and the routing checked." * worse,
                    )
                self._worded[at] = cause, finding
        if self.sweep:
            # The sweep has said it, and a retest is of other things.
            self._worded = [
                it for it in self._worded if it[0].shape != "oversubscribed" or it[1].level == "fail"
            ]

    def _lacking_rails(self, survey: Survey) -> Iterator[Finding]:
        """A rail that was never tried is not slow, and must not pass for that."""
        cells, hosts = survey.cells, self.measured.hosts
        has = np.zeros((len(hosts), cells.rail.max() + 1), bool)
        has[cells.target, cells.rail] = True
        tested = has.sum(axis=1) > 0
        usual = 2 * has.sum(axis=0) > tested.sum()
        if survey.rows[0].workload != "fabric" or not (lacking := tested[:, None] & usual & ~has).any():
            return
        for node, rail in np.argwhere(lacking).tolist():
            partners = cells.source[cells.target == node]
            if has[partners, rail].any():
                self.causes.append(Cause("adapter", Cells.none(), (node,), 0, 1, (rail,)))
                name = Counter(survey.adapter[cells.rail == rail].tolist()).most_common(1)[0][0]
                yield Finding(
                    level="fail" if survey.rows[0].on_gpu else "watch",
                    kind="health",
                    part="nic",
                    nodes=(hosts[node],),
                    device=rail,
                    rail=rail,
                    benchmarks=tuple(row.name for row in survey.rows),
                    message=f"{hosts[node]} has no rail {rail}, where most nodes have {name or 'one'}.",
                    action="Look for an adapter that is down or missing there, with `hpcbench health`.",
                    evidence=(Evidence("rails", int(has[node].sum()), int(usual.sum())),),
                )

    def _excused(self, cells: Cells, *, by_rail: bool = True, doubts_too: bool = False) -> np.ndarray:
        excused = np.zeros(len(cells), bool)
        for cause in self.causes:
            if cause.shape == "oversubscribed":
                excused |= cells.source == cells.target
            elif cause.sure or doubts_too:
                excused |= cause.touches(cells, by_rail=by_rail)
        return excused

    def _add(
        self,
        causes: list[Cause],
        unit: str,
        basis: Basis,
        by_rail: bool = True,
        rows: Sequence[RowResult] = (),
    ) -> None:
        wording = Wording(
            self.measured, unit, basis, self._adapters, by_rail, tuple(row.name for row in rows)
        )
        self._worded += [(cause, wording.finding(cause)) for cause in causes]
        self.causes += causes if by_rail else [replace(cause, rails=()) for cause in causes]


def _norm(cells: Cells, sweep: Cells | None, rough: bool) -> Norm:
    """A retest has few pairs, of which many are in doubt, so the sweep says what is healthy."""
    own = Norm.of(cells, rough=rough)
    usual = Norm.of(sweep, rough=rough) if sweep else own
    # Unless the whole fleet has been mended since.
    return own if usual.healthy < usual.part * own.healthy else usual


def _as_built(cause: Cause, survey: Survey, shares: np.ndarray) -> Cause:
    """A rail of slower ports on every node may be meant, as an Ethernet beside InfiniBand is."""
    if cause.shape != "rail":
        return cause
    own, rates = survey.cells.rail == cause.rails[0], np.nan_to_num(survey.port_gbit_s)
    slower = 0 < np.median(rates[own]) < rates.max()
    return replace(cause, sure=False) if slower and not np.median(shares[own]) < PORT_SHARE else cause
