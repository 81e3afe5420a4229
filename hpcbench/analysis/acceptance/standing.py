"""Where an acceptance stands after its runs and repairs so far."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Literal

from hpcbench.analysis.acceptance.case import Case, doubts_in
from hpcbench.analysis.acceptance.trial import FLEET, GpuIdentity, Trial, Work
from hpcbench.analysis.finding import LEVELS, NODE_PARTS, Finding
from hpcbench.analysis.judge.contract.clause import Clause, latest
from hpcbench.analysis.verdict import Verdict
from hpcbench.cluster.hostlist import compress

Status = Literal["passed", "failed", "untested"]
# These are followed node by node, through all the runs.
_OF_COVERAGE = ("left_out", "interrupted", "unfinished")


@dataclass(frozen=True, kw_only=True)
class Happening:
    time: str
    # tested, fail, watch, confirmed, intermittent, cleared, repaired or swapped
    event: str
    run: str | None = None
    message: str = ""
    finding: Finding | None = None


@dataclass
class Standing:
    # The suite's shortest benchmark on one node, which takes a fresh inventory.
    lightest: str | None = None
    strict: bool = False
    allow_missing: bool = False
    # Every node that was ever to be tested, with why it last could not be.
    roster: dict[str, str] = field(default_factory=dict)
    trials: list[Trial] = field(default_factory=list)
    cases: list[Case] = field(default_factory=list)
    # By node, or FLEET for what is no one node's.
    history: dict[str, list[Happening]] = field(default_factory=lambda: defaultdict(list))
    gpus: dict[str, dict[int, GpuIdentity]] = field(default_factory=dict)
    tested_at: dict[str, str] = field(default_factory=dict)
    # What each node still lacks. One that is not here needs the whole suite.
    missing: Work = field(default_factory=dict)
    # By node: the notes of its latest full test.
    _remarks: dict[str, list[Finding]] = field(default_factory=dict)
    _verdicts: list[Verdict] = field(default_factory=list)

    def take(self, trial: Trial, verdict: Verdict) -> None:
        self.trials.append(trial)
        self._verdicts.append(verdict)
        self._note_swaps(trial)
        self._note_coverage(trial, verdict.untested)
        self._note_remarks(trial, verdict)
        measured = any(trial.done.values())
        doubts = [it for it in doubts_in(verdict.findings) if measured or it.nature != "circumstance"]
        by_nodes = defaultdict(list)
        for finding in doubts:
            by_nodes[finding.nodes[:1] if Case(finding, set()).node else ()].append(finding)
        repeated: set[int] = set()
        for case in (case for case in self.cases if case.stands):
            again = [it for it in by_nodes[(case.node,) if case.node else ()] if case.is_repeated_by(it)]
            # A fail elsewhere in the node is not this case's to swallow.
            repeated.update(id(it) for it in again[:1])
            self._retested(case, trial, again[0] if again else None)
        for finding in (finding for finding in doubts if id(finding) not in repeated):
            self.cases.append(Case(finding, self._benchmarks_for(finding, trial)))
            self._note(self.cases[-1], finding.level, trial)

    def repair(self, nodes: Iterable[str], time: str, message: str) -> None:
        repaired = set(nodes)
        for case in (case for case in self.cases if case.stands):
            case.repair(repaired)
        for node in repaired:
            self.missing.pop(node, None)
            self.roster[node] = "repaired, and not tested since"
            self.history[node].append(Happening(time=time, event="repaired", message=message))

    @property
    def standing_cases(self) -> list[Case]:
        return sorted((case for case in self.cases if case.stands), key=lambda case: not case.fails)

    @property
    def open_cases(self) -> list[Case]:
        """Those that a retest can settle. One that names no node would cost the fleet a sweep."""
        return [
            case
            for case in self.cases
            if case.state == "open"
            and case.benchmarks
            and (case.finding.nodes or case.mended or case.benchmarks <= self.fleet_wide)
        ]

    @property
    def fleet_wide(self) -> frozenset[str]:
        return frozenset().union(*(trial.fleet_wide for trial in self.trials))

    def statuses(self) -> dict[str, Status]:
        untested = self.untested()
        counted = (case for case in self.cases if case.fails or (case.stands and self.strict))
        failed = {node for case in counted for node in case.blamed_nodes}
        return {
            node: "failed" if node in failed else "untested" if node in untested else "passed"
            for node in self.roster
        }

    def untested(self) -> dict[str, str]:
        """By node, or FLEET: what keeps it from passing, short of a fault."""
        reasons = {
            node: why or "not tested yet" for node, why in self.roster.items() if node not in self.missing
        }
        for node, benchmarks in self.missing.items():
            if benchmarks:
                why = self.roster.get(node)
                reasons[node] = f"no result of {', '.join(sorted(benchmarks))}" + (f": {why}" if why else "")
        for case in (case for case in self.open_cases if not case.fails):
            for node in case.blamed_nodes or [FLEET]:
                reasons.setdefault(node, f"a doubt was not tested again: {case.finding.message}")
        return reasons

    def verdict(self) -> Verdict:
        findings = [case.finding for case in self.standing_cases] + self._gaps()
        notes = (note for one in self._verdicts[self._sweep : self._sweep + 1] for note in one.at("note"))
        findings += [note for note in notes if note.kind not in _OF_COVERAGE and note.part not in NODE_PARTS]
        remarked: dict[Finding, list[str]] = defaultdict(list)
        for node, note in ((node, note) for node, own in self._remarks.items() for note in own):
            remarked[replace(note, nodes=())].append(node)
        findings += [replace(note, nodes=tuple(nodes)) for note, nodes in remarked.items()]
        findings.sort(key=lambda finding: LEVELS.index(finding.level))
        return Verdict(findings=findings, clauses=self._clauses(), strict=self.strict)

    @property
    def _sweep(self) -> int:
        return sweep_among(self.trials)

    def _gaps(self) -> list[Finding]:
        statuses = self.statuses()
        by_reason = defaultdict(list)
        for node, why in self.untested().items():
            if statuses.get(node) != "failed":
                by_reason[why, node == FLEET].append(node)
        gaps = [
            Finding(
                level="note" if self.allow_missing and "passed" in statuses.values() else "fail",
                kind="left_out",
                part="fleet",
                nodes=() if of_fleet else tuple(nodes),
                message=f"Not tested in full: {why.rstrip('.')}.",
                action="Call `hpcbench accept` again once that is mended.",
            )
            for (why, of_fleet), nodes in by_reason.items()
        ]
        return gaps + list(self._beyond_fleet_wide_jobs())

    def _beyond_fleet_wide_jobs(self) -> Iterator[Finding]:
        """A job over all nodes is not run again for each repair, so the document says whom it left out."""
        latest_runs = {name: trial for trial in self.trials for name in trial.done.get(FLEET, ())}
        for name, trial in sorted(latest_runs.items()):
            hosts = {host for benchmark, hosts, _ in trial.jobs if benchmark == name for host in hosts}
            # A job on a few nodes of Slurm's choice was never meant to span them all.
            spanning = len(hosts) > max(1, len(trial.subjects) // 2)
            afresh = {
                node
                for one in self.trials[self.trials.index(trial) + 1 :]
                if one.in_full
                for node in one.subjects
            }
            if spanning and (beyond := (set(self.roster) - hosts) | afresh):
                message = f"{name} ran in {trial.name}, without {compress(beyond)} as it is now."
                yield Finding(
                    level="note", kind="not_measured", part="fleet", benchmarks=(name,), message=message
                )

    def _clauses(self) -> list[Clause]:
        return latest(clause for verdict in self._verdicts for clause in verdict.clauses)

    def _note_coverage(self, trial: Trial, reasons: dict[str, str]) -> None:
        left_out = trial.results.left_out
        for node in (FLEET, *trial.subjects):
            planned, done = trial.planned.get(node, set()), trial.done.get(node, set())
            if node == FLEET:
                self.missing[node] = (self.missing.get(node, set()) | planned) - done
                continue
            if trial.in_full or node not in self.roster or planned - done:
                self.roster[node] = left_out.get(node) or reasons.get(node, "")
            if trial.in_full and planned and node not in left_out:
                self.missing[node] = set(planned)
            if node in self.missing and done:
                self.missing[node] -= done
                self.tested_at[node] = time = trial.results.info.created
                what = "the whole suite" if trial.in_full and done == planned else ", ".join(sorted(done))
                self.history[node].append(Happening(time=time, event="tested", run=trial.name, message=what))

    def _note_remarks(self, trial: Trial, verdict: Verdict) -> None:
        remarks: dict[str, list[Finding]] = {node: [] for node in trial.subjects if trial.in_full}
        for note in (note for note in verdict.at("note") if note.part in NODE_PARTS):
            for node in remarks.keys() & note.nodes:
                remarks[node].append(note)
        self._remarks |= remarks

    def _note_swaps(self, trial: Trial) -> None:
        for node, now in trial.gpus.items():
            before = self.gpus.get(node, {})
            for number, gpu in now.items():
                if (old := before.get(number)) and old.uuid != gpu.uuid:
                    message = f"GPU {number} is now {gpu.label}, in place of {old.label}."
                    time = trial.results.info.created
                    self.history[node].append(
                        Happening(time=time, event="swapped", run=trial.name, message=message)
                    )
                    # What the node passed before says nothing of this GPU.
                    self.missing.pop(node, None)
            self.gpus[node] = now

    def _benchmarks_for(self, finding: Finding, trial: Trial) -> set[str]:
        known = {row.family for one in self.trials for row in one.results.rows if not row.skipped}
        named = trial.benchmarks_of(finding.benchmarks) & known
        return named or (
            {self.lightest} if finding.nodes and self.lightest and not finding.benchmarks else set()
        )

    def _retested(self, case: Case, trial: Trial, again: Finding | None) -> None:
        before = case.state, case.finding.level
        if again:
            case.repeat(again)
        elif case.state == "open" and case.waiting:
            nodes = case.finding.nodes or list(self.roster)
            case.waiting -= {name for name in case.waiting if _covers(trial, name, nodes)}
            if not case.waiting:
                case.pass_retest()
        if (case.state, case.finding.level) != before:
            self._note(case, case.state, trial)

    def _note(self, case: Case, event: str, trial: Trial) -> None:
        finding, time = case.finding, trial.results.info.created
        message = (
            finding.message if event in ("fail", "watch", "confirmed") else "This run did not repeat it."
        )
        happening = Happening(time=time, event=event, run=trial.name, message=message, finding=finding)
        for node in case.blamed_nodes or [FLEET]:
            self.history[node].append(happening)


def _covers(trial: Trial, benchmark: str, nodes: Iterable[str]) -> bool:
    """A switch is tested by most of its nodes, so that one dead node does not keep it in doubt."""
    if benchmark in trial.fleet_wide:
        return benchmark in trial.done.get(FLEET, ())
    measured = [benchmark in trial.done.get(node, ()) for node in nodes]
    return 2 * sum(measured) > len(measured)


def sweep_among(trials: list[Trial]) -> int:
    """The position of the one that measured most. The others are judged against its nodes."""
    sizes = [sum(map(len, trial.done.values())) for trial in trials]
    return sizes.index(max(sizes)) if sizes else 0
