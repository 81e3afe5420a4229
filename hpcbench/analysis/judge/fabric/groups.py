"""Judges every all-reduce across nodes: against like groups, against what the pairs predict, and against a floor."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from statistics import median

import numpy as np

from hpcbench.analysis.finding import Evidence, Finding, Part
from hpcbench.analysis.judge.fabric.cause import BETWEEN_LEAVES, Cause
from hpcbench.analysis.judge.fabric.cells import NO_LEAF, Norm, typical
from hpcbench.analysis.judge.fabric.measured import Job, Measured, is_all_reduce, is_fabric, is_rough
from hpcbench.cluster.hostlist import compress
from hpcbench.results.model import RowResult

# As shares of what is expected: under the first it is doubtful, and under the second faulty.
_OF_PEERS, _OF_ROUGH_PEERS = (0.88, 0.8), (0.5, 0.3)
# Over thousands of GPUs, NCCL's trees reach about half of what the pairs carry.
_OF_PAIRS, _OF_ROUGH_PAIRS = (0.35, 0.25), (0.15, 0.15)
# A smaller all-reduce between GPUs waits for latency, which the pairs' rates do not predict.
_LEAST_BYTES = 2**28
_MOST_NAMED = 8


@dataclass(frozen=True)
class _Shortfall:
    job: Job
    expected: float
    # What `expected` is, in words.
    against: str
    sure: bool


def group_findings(
    measured: Measured, sweep: Measured | None, causes: list[Cause], floors: Mapping[str, float]
) -> Iterator[Finding]:
    shortfalls, cleared = list[_Shortfall](), set[int]()
    for position, row in enumerate(measured.results.rows):
        if is_fabric(row) and not row.pairs and (jobs := measured.rated_jobs(position)):
            own = list(_shortfalls(measured, sweep, position, causes, floors.get(row.name, 0)))
            if len(own) == len(jobs) > 1 or (own and not _has_peers(measured, sweep, position)):
                yield _finding(measured, own, {node for job in jobs for node in job.nodes}, "fleet")
            elif len(jobs) > 1 or own:
                shortfalls += own
                slow = {it.job for it in own}
                cleared |= {
                    node for job in jobs if job not in slow and len(job.nodes) > 1 for node in job.nodes
                }
    by_nodes = defaultdict(list)
    for shortfall in shortfalls:
        by_nodes[frozenset(shortfall.job.nodes) - cleared or frozenset(shortfall.job.nodes)].append(shortfall)
    if len(by_nodes) > _MOST_NAMED:
        yield _finding(measured, shortfalls, set().union(*by_nodes), "fleet")
        return
    for nodes, own in by_nodes.items():
        leaf = measured.leaf[min(nodes)]
        whole_leaf = leaf != NO_LEAF and nodes == set(np.flatnonzero(measured.leaf == leaf).tolist())
        yield _finding(
            measured, own, set(nodes), "node" if len(nodes) == 1 else "leaf" if whole_leaf else "link"
        )


def is_judged(measured: Measured, sweep: Measured | None, position: int) -> bool:
    return _has_peers(measured, sweep, position) or _predicted(measured, sweep, position) is not None


def _has_peers(measured: Measured, sweep: Measured | None, position: int) -> bool:
    return len({job.nodes for job in measured.rated_jobs(position)}) > 1 or bool(
        _in_sweep(measured, sweep, position)
    )


def _in_sweep(measured: Measured, sweep: Measured | None, position: int) -> list[Job]:
    like = sweep.results.by_kind.get(measured.results.rows[position].kind, ()) if sweep else ()
    return [job for at in like if sweep for job in sweep.rated_jobs(at)]


def _spans(measured: Measured, job: Job) -> bool:
    return len(set(measured.leaf[list(job.nodes)].tolist())) > 1


def _shortfalls(
    measured: Measured, sweep: Measured | None, position: int, causes: list[Cause], floor: float
) -> Iterator[_Shortfall]:
    row, jobs = measured.results.rows[position], measured.rated_jobs(position)
    # Groups that stay on one leaf may rightly be faster than those that do not.
    peers = defaultdict(list)
    for run, own in ((measured, jobs), (sweep, _in_sweep(measured, sweep, position))):
        for job in own if run and row.node_count > 1 and _has_peers(measured, sweep, position) else ():
            peers[_spans(run or measured, job)].append(job.perf)
    usual = {spans: typical(np.array(values)) for spans, values in peers.items()}
    predicted, members = _predicted(measured, sweep, position), [frozenset(cause.nodes) for cause in causes]
    limits = (_OF_ROUGH_PEERS, _OF_ROUGH_PAIRS) if is_rough(row) else (_OF_PEERS, _OF_PAIRS)
    for job in jobs:
        spans = _spans(measured, job)
        slowing = [
            cause
            for cause, nodes in zip(causes, members, strict=True)
            if len(nodes.intersection(job.nodes)) > (cause.shape in ("link", "links"))
            and (spans or cause.shape not in BETWEEN_LEAVES)
        ]
        if any(cause.sure for cause in slowing):
            continue
        allowed = min([1.0, *(cause.ratio for cause in slowing)])
        if job.perf < floor:
            yield _Shortfall(job, floor, "the floor of", True)
            continue
        bounds = ((usual.get(spans), "like groups'"), (predicted, "what the pairs predict,"))
        for (expected, against), (doubtful, faulty) in zip(bounds, limits, strict=True):
            if expected and job.perf < doubtful * allowed * expected:
                yield _Shortfall(job, expected, against, job.perf < faulty * allowed * expected)
                break


def _predicted(measured: Measured, sweep: Measured | None, position: int) -> float | None:
    """A ring carries what a node's rails do, unless the links within a node carry less."""
    row, runs = measured.results.rows[position], [measured, *filter(None, [sweep])]
    if not (is_all_reduce(row) and row.node_count > 1 and _tells_bandwidth(row)):
        return None
    paired = (it for run in runs for it in run.surveys if not it.within_nodes and not it.by_nvlink)
    if not (like := [survey for survey in paired if _alike(survey.rows[0], row)]):
        return None
    survey = max(like, key=lambda it: it.rows[0].node_class == row.node_class)
    by_pairs = Norm.of(survey.cells, rough=survey.rough).healthy * len(np.unique(survey.cells.rail))
    inside = (it for run in runs for it in run.results.rows if it.node_count == 1 and is_all_reduce(it))
    rates = [it.perf for it in inside if it.measured and _alike(it, row) and _tells_bandwidth(it)]
    return min([by_pairs, *rates])


def _tells_bandwidth(row: RowResult) -> bool:
    if row.varies_env:
        return False
    if not row.on_gpu:
        # Gloo does not take the rails.
        return row.workload == "fabric"
    size = row.settings.get("size", _LEAST_BYTES)
    return "tiny" not in row.flags and isinstance(size, int) and size >= _LEAST_BYTES


def _alike(one: RowResult, other: RowResult) -> bool:
    def traits(row: RowResult) -> tuple[object, ...]:
        return row.unit, row.on_gpu, row.model, "tiny" in row.flags, row.on_gpu or row.workload

    return traits(one) == traits(other)


def _finding(measured: Measured, shortfalls: list[_Shortfall], nodes: set[int], part: Part) -> Finding:
    worst = min(shortfalls, key=lambda it: it.job.perf / it.expected)
    row, hosts = measured.results.rows[worst.job.row], tuple(measured.hosts[node] for node in sorted(nodes))
    value = median(it.job.perf for it in shortfalls if it.job.row == worst.job.row)
    figure = f"{value:.3g} {row.unit}, {value / worst.expected:.0%} of {worst.against} {worst.expected:.3g}"
    if part == "fleet":
        where = f"in {len(shortfalls):,} groups" if len(shortfalls) > 1 else f"over {len(hosts):,} nodes"
        message = f"{row.name} is slow {where}: {figure}. No slow pair explains it."
        action = (
            "Look at NCCL's settings, routing and congestion control. Smaller groups show where it sets in."
        )
    elif row.node_count == 1:
        message, action = (
            f"{row.name} is slow on {compress(hosts)}: {figure}.",
            "Check its adapters and their cables.",
        )
    else:
        message = (
            f"{row.name} is slow with {compress(hosts)}: {figure}. No slow pair explains it, so the links "
            f"within {'that node' if part == 'node' else 'one of those nodes'} would, or a path that no pair took."
        )
        action = "`all-reduce` on each node alone, and then groups of fewer nodes (num_machines), tell those apart."
    return Finding(
        level="fail" if any(it.sure for it in shortfalls) else "watch",
        kind="slow" if worst.against.startswith("like") else "under_floor",
        part=part,
        nodes=hosts,
        switch=measured.switches[measured.leaf[min(nodes)]] if part == "leaf" else None,
        benchmarks=tuple(dict.fromkeys(measured.results.rows[it.job.row].name for it in shortfalls)),
        message=message,
        action=action,
        evidence=(Evidence("perf", float(f"{value:.4g}"), float(f"{worst.expected:.4g}"), row.unit),),
    )
