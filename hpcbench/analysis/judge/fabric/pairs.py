"""Judges every pair: against its peers, against its ports' rates, and against a floor."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from hpcbench.analysis.finding import Evidence, Finding
from hpcbench.analysis.judge.fabric.blame import Inquiry, OwnTraffic
from hpcbench.analysis.judge.fabric.cause import Cause
from hpcbench.analysis.judge.fabric.measured import Measured, Survey, is_rough
from hpcbench.analysis.judge.fabric.ports import PORT_SHARE, best_port_share, port_shares, under_port_rates
from hpcbench.analysis.judge.fabric.rates import LinkLimits, PairRates
from hpcbench.analysis.judge.fabric.wording import Wording
from hpcbench.results.fabric import NVLINK

# A fabric may be this much narrower than its design before that is a fault.
_DESIGN_MARGIN = 1.15


@dataclass
class Pairs:
    """Each test is judged in turn, and says nothing of what an earlier one has explained."""

    measured: Measured
    sweep: Measured | None
    allowance: float | None
    causes: list[Cause]
    findings: list[Finding] = field(default_factory=list)
    limits: list[tuple[Survey, LinkLimits]] = field(default_factory=list)
    # By row that was held to a limit: the nodes that met it.
    sound: dict[int, set[int]] = field(default_factory=dict)

    def judge(self, floors: Mapping[str, float]) -> None:
        for survey in self.measured.surveys:
            runs = [survey.rates, *(it.rates for it in self._in_sweep(survey))]
            self.limits.append((survey, LinkLimits.of(runs, rough=survey.rough, allowance=self.allowance)))
        for survey, limits in self.limits:
            (self._of_single_nodes if survey.within_nodes else self._of_survey)(survey, limits)
        for position, row in enumerate(self.measured.results.rows):
            if not (row.pairs and row.node_count == 2 and len(rates := self.measured.whole_pairs(position))):
                continue
            if row.workload != "fabric" and NVLINK not in row.transport:
                like = self.sweep.results.by_kind.get(row.kind, [])[:1] if self.sweep else []
                before = [self.sweep.whole_pairs(at) for at in like if self.sweep]
                limits = LinkLimits.of([rates, *before], rough=is_rough(row), allowance=self.allowance)
                inquiry = Inquiry(rates, limits, self._excused(rates, by_rail=False, doubts_too=True))
                self._add(inquiry.causes(before, {}), Wording(self.measured, row.unit, "peers", False))
                self._note_sound(inquiry, bool(before))
            if floor := floors.get(row.name):
                inquiry = Inquiry(rates, LinkLimits(floor), self._excused(rates, by_rail=False), floor=True)
                causes = [replace(it, sure=it.shape != "hidden") for it in inquiry.causes([], {})]
                self._add(causes, Wording(self.measured, row.unit, "floor", False))
                self._note_sound(inquiry, True)

    def _in_sweep(self, survey: Survey) -> list[Survey]:
        return [it for it in self.sweep.surveys if it.key == survey.key] if self.sweep else []

    def _of_survey(self, survey: Survey, limits: LinkLimits) -> None:
        rates, before, shares = survey.rates, self._in_sweep(survey), port_shares(survey)
        wording = Wording(
            self.measured, survey.rows[0].unit, "peers", rows=tuple(it.name for it in survey.rows)
        )
        inquiry = Inquiry(rates, limits, self._excused(rates))
        for cause in inquiry.causes([it.rates for it in before], self._slow_in(within_nodes=True)):
            if cause.shape == "oversubscribed":
                self.causes.append(cause)
                finding = _against_design(wording.finding(cause), round(1 / cause.ratio, 2), survey)
                # The sweep has said it, and a retest is of other things.
                self.findings += [finding] * (finding.level == "fail" or not self.sweep)
            else:
                self._add([_as_built(cause, survey, shares)], wording)
        if not survey.rough and (timed := survey.latency_us > 0).any():
            self._of_latencies(replace(rates, value=1 / survey.latency_us).where(timed), before)
        share, least = best_port_share(self.measured, survey, shares, limits.standard)
        self.findings += [
            *under_port_rates(self.measured, survey, share, least),
            *self._lacking_rails(survey),
        ]
        self._note_sound(inquiry, bool(before) or bool(np.isfinite(share)))

    def _of_latencies(self, rates: PairRates, before: list[Survey]) -> None:
        earlier = np.concatenate([[], *(1 / it.latency_us[it.latency_us > 0] for it in before)])
        # Further hops and a busy CPU add little, but far more than they take from a rate.
        limits = LinkLimits(
            float(np.median(earlier if len(earlier) else rates.value)), 1 / 2, 1 / 3, 1 / 2, 1 / 3
        )
        inquiry = Inquiry(
            replace(rates, together=np.ones_like(rates.together)),
            limits,
            self._excused(rates),
        )
        causes = [replace(it, sure=False) if it.of_links else it for it in inquiry.causes([], {})]
        self._add(causes, Wording(self.measured, "us", "latency"))

    def _of_single_nodes(self, survey: Survey, limits: LinkLimits) -> None:
        """Where pairs have cleared an adapter, its slowness here is only a doubt."""
        inquiry = Inquiry(survey.rates, limits, self._excused(survey.rates))
        in_pairs = self._slow_in(within_nodes=False)
        for cause in inquiry.causes([], {}):
            ends = zip(cause.rates.target.tolist(), cause.rates.rail.tolist(), strict=True)
            cleared = all(in_pairs.get(end) is False for end in ends)
            if (cause.sure and cause.ratio < limits.path) or not cleared:
                doubted = replace(cause, sure=cause.sure and not cleared)
                self._add([doubted], Wording(self.measured, survey.rows[0].unit, "peers"))
        self._note_sound(inquiry, bool(self._in_sweep(survey)))

    def _slow_in(self, *, within_nodes: bool) -> OwnTraffic:
        return {
            (node, rail): bool(survey.rates.best[node, rail] < limits.part * limits.standard)
            for survey, limits in reversed(self.limits)
            if survey.within_nodes == within_nodes
            for node, rail in np.argwhere(np.isfinite(survey.rates.best)).tolist()
        }

    def _note_sound(self, inquiry: Inquiry, anchored: bool) -> None:
        """One pair alone is held to nothing, unless a sweep, its ports or a floor say what to expect."""
        rows = np.unique(inquiry.rates.row).tolist()
        jobs = {job.nodes for row in rows for job in self.measured.rated_jobs(row)}
        for row in rows if anchored or len(jobs) > 1 else ():
            sound = inquiry.shown_sound(row)
            self.sound[row] = self.sound.get(row, sound) & sound

    def _lacking_rails(self, survey: Survey) -> Iterator[Finding]:
        """A rail that was never tried is not slow, and must not pass for that."""
        rates, hosts, has = survey.rates, self.measured.hosts, np.isfinite(survey.rates.best)
        tested = has.any(axis=1)
        usual = (2 * has.sum(axis=0) > tested.sum()) & (survey.rows[0].workload == "fabric")
        for node, rail in np.argwhere(tested[:, None] & usual & ~has).tolist():
            if has[rates.source[rates.target == node], rail].any():
                self.causes.append(Cause("adapter", PairRates.none(), (node,), 0, 1, (rail,)))
                name = Counter(survey.adapter[rates.rail == rail].tolist()).most_common(1)[0][0]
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

    def _excused(self, rates: PairRates, *, by_rail: bool = True, doubts_too: bool = False) -> np.ndarray:
        excused = np.zeros(len(rates), bool)
        for cause in self.causes:
            if cause.shape == "oversubscribed":
                excused |= rates.source == rates.target
            elif cause.sure or doubts_too:
                excused |= cause.touches(rates, by_rail=by_rail)
        return excused

    def _add(self, causes: list[Cause], wording: Wording) -> None:
        for cause in causes:
            self.causes.append(cause if wording.by_rail else replace(cause, rails=()))
            if cause.shape == "hidden":
                # A borrowed node was not here to be tested.
                cause = replace(
                    cause, nodes=tuple(it for it in cause.nodes if it not in self.measured.borrowed)
                )
            self.findings += [wording.finding(cause)] if cause.nodes else []


def _against_design(finding: Finding, ratio: float, survey: Survey) -> Finding:
    """Oversubscription may be meant. It is a doubt until the suite says how much."""
    stated = (row.settings.get("oversubscription") for row in survey.rows)
    design = max((it for it in stated if isinstance(it, int | float)), default=None)
    evidence = (Evidence("oversubscription", ratio, design or 1.0), *finding.evidence)
    if not design:
        return replace(finding, nodes=(), evidence=evidence)
    worse = ratio > _DESIGN_MARGIN * design
    return replace(
        finding,
        level="fail" if worse else "note",
        nodes=(),
        message=f"{finding.message} The design is {design:g} to 1.",
        action="Have the number of uplinks, their rates and the routing checked." * worse,
        evidence=evidence,
    )


def _as_built(cause: Cause, survey: Survey, shares: np.ndarray) -> Cause:
    """A rail of slower ports on every node may be meant, as an Ethernet beside InfiniBand is."""
    if cause.shape != "rail":
        return cause
    own, rates = survey.rates.rail == cause.rails[0], np.nan_to_num(survey.port_gbit_s)
    slower = 0 < np.median(rates[own]) < rates.max()
    return replace(cause, sure=False) if slower and not np.median(shares[own]) < PORT_SHARE else cause
