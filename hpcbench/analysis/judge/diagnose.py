"""The one judge: from a run's results to its findings."""

from collections.abc import Iterator, Sequence

from hpcbench.analysis.compare.matrix import too_large
from hpcbench.analysis.finding import NODE_PARTS, Finding
from hpcbench.analysis.history.memory import Summary, slides, with_offences
from hpcbench.analysis.judge import coverage, fabric, processes
from hpcbench.analysis.judge.blame import blame
from hpcbench.analysis.judge.contract.contract import against_rules
from hpcbench.analysis.judge.contract.rules import Rules, names
from hpcbench.analysis.judge.dossier import Dossier
from hpcbench.analysis.judge.health import judge_fleet
from hpcbench.analysis.judge.health.gpu_counts import short_of_gpus
from hpcbench.analysis.judge.health.heat import overheated
from hpcbench.analysis.judge.health.votes import disagreements
from hpcbench.analysis.judge.merging import merged
from hpcbench.analysis.judge.speed import floors
from hpcbench.analysis.judge.speed.peers import Comparison, Doubted, against_peers
from hpcbench.analysis.judge.speed.reference_run import against_run
from hpcbench.analysis.judge.speed.row_floors import hold_to_row_floors
from hpcbench.analysis.judge.speed.steadiness import unsteady
from hpcbench.analysis.verdict import Failure, Suspect, Verdict
from hpcbench.records.outcomes import FLAGS
from hpcbench.results.model import Results, RowResult
from hpcbench.results.netcdf.validation import require_detail

Reference = Results | Rules


def diagnose(
    results: Results,
    reference: Reference | Sequence[Reference] | None = None,
    *,
    allow_missing: bool = False,
    strict: bool = False,
    sweep: Results | None = None,
    doubts: Sequence[Finding] | None = None,
    earlier: Sequence[Summary] = (),
) -> Verdict:
    """Every reference applies. `earlier` has the summaries of the base's earlier runs, oldest first.

    With `sweep`, the run is a retest, whose parts are judged among the sweep's. `doubts` are the findings that it
    tests again, by default the sweep's own: one that clearly repeats fails.
    """
    require_detail(results)
    references = [reference] if isinstance(reference, Reference) else list(reference or ())
    dossier = Dossier(results, sweep)
    _account(dossier, allow_missing)
    peers = _judge_speed(dossier, references, doubts)
    _judge_soundness(dossier, allow_missing)
    coverage.note_gaps(dossier, peers)
    blamed, suspects = blame(dossier.doubts)
    across = fabric.fabric_findings(results, sweep=sweep, floors=dossier.fabric_floors)
    found = [*blamed, *across, *dossier.findings]
    # A sweep and its retest are one look at a part.
    past = [it for it in earlier if it.run_id not in (results.info.run_id, sweep and sweep.info.run_id)]
    findings = merged([*found, *slides(results, past, found)], results, dossier.fleet)
    suspects += _suspects_of(across)
    return Verdict(
        findings=with_offences(findings, dossier.fleet, past),
        failures=[*dossier.failures, *_unlisted(findings, dossier.failures, suspects)],
        suspects=suspects,
        remarks=list(coverage.remarks(results)),
        judged=dossier.judged,
        too_large=too_large(results),
        clauses=dossier.clauses,
        strict=strict,
    )


def _account(dossier: Dossier, allow_missing: bool) -> None:
    results, allowed = dossier.results, allow_missing or dossier.results.info.idle
    dossier.failures += processes.failures(results)
    dossier.findings += processes.process_findings(results, fabric.innocent_partners(results))
    dossier.findings += processes.left_out(results, allowed)
    if results.info.idle and not any(row.tested for row in results.rows):
        dossier.not_measured("watch", "No node was tested.")
    elif not any(row.n for row in results.rows):
        dossier.failures.append(Failure(kind="nothing_measured", message="no benchmark could run"))
        dossier.not_measured("fail", "No benchmark could run, so nothing was measured.")
    if not allowed:
        dossier.failures += [
            Failure(kind="left_out", node=n, message=why) for n, why in results.left_out.items()
        ]
    if changed := tuple(row.name for row in results.rows if "code_changed" in row.flags):
        dossier.not_measured("watch", FLAGS["code_changed"], changed, action="Run these benchmarks again.")


def _judge_speed(
    dossier: Dossier, references: list[Reference], doubts: Sequence[Finding] | None
) -> Comparison:
    results, sweep = dossier.results, dossier.sweep
    doubted = _doubted(sweep, doubts) if sweep else set()
    peers = against_peers(results, _within_nodes(results), sweep, doubted=doubted)
    dossier.doubts += peers.doubts
    dossier.judged |= peers.judged | fabric.judged_rows(results, sweep)
    for one in references:
        if isinstance(one, Rules):
            against_rules(dossier, one)
        else:
            against_run(dossier, one)
    waived = [pattern for one in references if isinstance(one, Rules) for pattern in one.waive_floors]
    for position, row in enumerate(results.rows):
        dossier.doubts += floors.over_peak(results, position)
        if not any(names(pattern, row) for pattern in waived) and (
            floor := floors.floor_of(results, position)
        ):
            dossier.doubts += floors.under_healthy(*floor)
            dossier.anchor(row.name)
    hold_to_row_floors(dossier)
    dossier.doubts += unsteady(results, sweep)
    return peers


def _within_nodes(results: Results) -> list[RowResult]:
    return [row for row in results.rows if not fabric.is_fabric(row)]


def _doubted(sweep: Results, doubts: Sequence[Finding] | None) -> Doubted:
    if doubts is None:
        doubts, _ = blame(against_peers(sweep, _within_nodes(sweep)).doubts)
    families = {name: row.family for row in sweep.rows for name in (row.name, row.name.partition("@")[0])}
    return {
        (node, finding.device, families.get(name, name))
        for finding in doubts
        if finding.level != "note" and finding.part != "fleet"
        for node in finding.nodes
        for name in finding.benchmarks
    }


def _judge_soundness(dossier: Dossier, allow_missing: bool) -> None:
    results, sweep = dossier.results, dossier.sweep
    dossier.findings += judge_fleet(dossier.among_peers)
    dossier.findings += overheated(results)
    dossier.findings += disagreements(results, sweep)
    dossier.findings += short_of_gpus(results, sweep, set(results.left_out) if allow_missing else set())


def _suspects_of(across: list[Finding]) -> Iterator[Suspect]:
    for it in across:
        if it.level == "fail" and it.nature == "speed" and it.part in ("node", "nic") and it.evidence:
            first = it.evidence[0]
            if isinstance(first.value, float) and isinstance(first.expected, float) and first.expected:
                yield from (
                    Suspect(
                        node=node,
                        device=it.device,
                        benchmark=first.benchmark or it.benchmarks[0],
                        ratio=first.value / first.expected,
                        evidence=(it.message,),
                        value=first.value,
                        expected=first.expected,
                        unit=first.unit,
                        against="peers" if it.kind == "slow" else "rule",
                        metric="perf" if it.device is None else "rank_perf",
                    )
                    for node in it.nodes
                )


def _unlisted(findings: list[Finding], failures: list[Failure], suspects: list[Suspect]) -> Iterator[Failure]:
    """So that a program that reads only `failures` and `suspects` still learns why a run failed."""
    nodes = {it.node for it in failures} | {it.node for it in suspects}
    rows = {it.benchmark for it in failures}
    for it in findings:
        row, devices = next(iter(it.benchmarks), None), () if it.device is None else (it.device,)
        if (
            it.level != "fail"
            or (row and row in rows)
            or (it.kind in ("breach", "not_measured") and failures)
        ):
            continue
        unnamed: list[str | None] = [node for node in it.nodes if node not in nodes]
        for node in unnamed if it.part in NODE_PARTS else [None] * bool(unnamed or not it.nodes):
            yield Failure(kind=it.kind, benchmark=row, node=node, devices=devices, message=it.message)
