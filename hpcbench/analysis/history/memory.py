"""What earlier runs of a base say of this run's parts: repeat offenders, and nodes that have slid."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from pydantic import Field

from hpcbench.analysis.figures import figures_of
from hpcbench.analysis.finding import NODE_PARTS, Evidence, Finding
from hpcbench.analysis.judge.health import Fleet
from hpcbench.analysis.judge.speed.crowd import LEAST_NOISE, far, lag_of, spread_of
from hpcbench.analysis.judge.speed.pool import pool_of
from hpcbench.analysis.sentences import against_words, listed
from hpcbench.analysis.verdict import Verdict
from hpcbench.records.manifest import Stored
from hpcbench.results.model import Results, RowResult

# How many earlier rates of a node count, and the fewest that make a history.
_REMEMBERED, _FEWEST = 10, 2
_SLIDE = lag_of(0.03)


class Offence(Stored):
    node: str
    device: int
    level: str
    kind: str


class Summary(Stored):
    """What later runs need of one. `model_dump_json` and `model_validate_json` store and read it."""

    run: str
    run_id: str = ""
    created: str = ""
    # By the GPU's UUID.
    offences: dict[str, Offence] = Field(default_factory=dict)
    # By a row's benchmark, fingerprint and model, then by node.
    rates: dict[str, dict[str, float]] = Field(default_factory=dict)


def summary_of(results: Results, verdict: Verdict) -> Summary:
    uuids, offences = _uuids(Fleet.of(results)), {}
    for it in reversed(verdict.findings):
        counts = it.level == "fail" or (it.level == "watch" and it.kind != "differs")
        if counts and (gpu := _gpu_of(it)) and (uuid := uuids.get(gpu)):
            offences[uuid] = Offence(node=gpu[0], device=gpu[1], level=it.level, kind=it.kind)
    rates: dict[str, dict[str, float]] = defaultdict(dict)
    for row, own in _rates(results):
        rates[_key(row)] |= {node: float(f"{rate:.5g}") for node, rate in own.items()}
    info = results.info
    return Summary(run=info.name, run_id=info.run_id, created=info.created, offences=offences, rates=rates)


def _uuids(fleet: Fleet) -> dict[tuple[str, int], str]:
    lines = zip(fleet.hosts, fleet.column("gpu", "uuid").tolist(), strict=True)
    return {(host, device): uuid for host, own in lines for device, uuid in enumerate(own) if uuid}


def _gpu_of(finding: Finding) -> tuple[str, int] | None:
    named = finding.part == "gpu" and len(finding.nodes) == 1
    return (finding.nodes[0], finding.device) if named and finding.device is not None else None


def _key(row: RowResult) -> str:
    return "/".join(row.kind)


def _rates(results: Results) -> Iterator[tuple[RowResult, dict[str, float]]]:
    """Each node's mean in each one-node row. A shared file system's rate is no node's own."""
    hosts = results.hosts
    for position, row in enumerate(results.rows):
        if row.node_count == 1 and "storage" not in row.tags and (figures := figures_of(results, position)):
            pool = pool_of(results, None, row.kind, figures.group, "perf")
            if pool and pool.is_steady:
                sums, counts = np.bincount(figures.nodes, figures.values), np.bincount(figures.nodes)
                nodes = np.flatnonzero(counts)
                yield (
                    row,
                    dict(
                        zip((hosts[at] for at in nodes), (sums[nodes] / counts[nodes]).tolist(), strict=True)
                    ),
                )


def slides(results: Results, earlier: Sequence[Summary], known: list[Finding]) -> Iterator[Finding]:
    """`earlier` is oldest first. A node that is `known` to be slow now is not named again."""
    named = {node for it in known if it.nature == "speed" and it.part in NODE_PARTS for node in it.nodes}
    by_node: dict[str, list[Evidence]] = defaultdict(list)
    for row, rates in _rates(results) if earlier else ():
        history = [summary.rates[_key(row)] for summary in earlier if _key(row) in summary.rates]
        pasts = {node: [run[node] for run in history if node in run][-_REMEMBERED:] for node in rates}
        if not (nodes := [node for node, past in pasts.items() if len(past) >= _FEWEST]):
            continue
        logs = np.log([pasts[node] + [np.nan] * (_REMEMBERED - len(pasts[node])) for node in nodes])
        # The older half, so that a slow slide does not drag its own baseline along.
        older = np.arange(_REMEMBERED) < np.maximum(
            np.isfinite(logs).sum(axis=1, keepdims=True) // 2, _FEWEST
        )
        usual = np.nanmedian(np.where(older, logs, np.nan), axis=1)
        lags = usual - np.log([rates[node] for node in nodes])
        steps = np.diff(logs, axis=1)
        steps = steps[np.isfinite(steps)]
        wander = max(spread_of(np.concatenate([steps, -steps])), LEAST_NOISE)
        slid = lags >= max(_SLIDE, wander * far(len(steps)) / 2)
        found = {
            nodes[at]: Evidence("perf", rates[nodes[at]], float(np.exp(usual[at])), row.unit, row.name)
            for at in np.flatnonzero(slid).tolist()
            if nodes[at] not in named
        }
        if len(found) >= max(4, len(nodes) / 2):
            yield _slide(tuple(found), [list(found.values())[len(found) // 2]])
        else:
            for node, evidence in found.items():
                by_node[node].append(evidence)
    yield from (_slide((node,), evidence) for node, evidence in by_node.items())


def _slide(nodes: tuple[str, ...], evidence: list[Evidence]) -> Finding:
    lines = [
        f"{it.benchmark}: {against_words(float(it.value or 0), float(it.expected or 0), it.unit, 'history')}."
        for it in evidence[:3]
    ]
    return Finding(
        level="watch",
        kind="slid",
        part="node" if len(nodes) == 1 else "fleet",
        nodes=nodes,
        benchmarks=tuple(it.benchmark for it in evidence),
        message=" ".join(["It has slid against its own history.", *lines]),
        action="Look for what changed since: cooling, a power cap, the driver or the firmware.",
        evidence=tuple(evidence),
    )


def with_offences(findings: list[Finding], fleet: Fleet, earlier: Sequence[Summary]) -> list[Finding]:
    """Says of each GPU what earlier runs found, wherever it was then."""
    records: dict[str, list[tuple[str, Offence]]] = defaultdict(list)
    for summary in earlier:
        for uuid, offence in summary.offences.items():
            records[uuid].append((summary.run, offence))
    pasts = {gpu: records[uuid] for gpu, uuid in _uuids(fleet).items() if uuid in records} if records else {}
    told, again = [], set()
    for finding in findings:
        if (gpu := _gpu_of(finding)) in pasts and finding.level != "note" and finding.kind != "differs":
            assert gpu
            again.add(gpu)
            message = f"{finding.message} It is a repeat offender: {_record(pasts[gpu])}."
            finding = replace(finding, message=message, evidence=(*finding.evidence, _count(pasts[gpu])))
        told.append(finding)
    for (node, device), past in pasts.items():
        if (node, device) not in again and (len(past) > 1 or past[0][1].level == "fail"):
            lead = (
                "It is a repeat offender, though sound now"
                if len(past) > 1
                else "It is sound now, but has a record"
            )
            told.append(
                Finding(
                    level="note",
                    kind=past[-1][1].kind,
                    part="gpu",
                    nodes=(node,),
                    device=device,
                    message=f"{lead}: {_record(past)}.",
                    evidence=(_count(past),),
                )
            )
    return told


def _record(past: list[tuple[str, Offence]]) -> str:
    return listed(
        f"{it.kind.replace('_', ' ')} in {run} as {it.node} device {it.device}" for run, it in past[::-1]
    )


def _count(past: list[tuple[str, Offence]]) -> Evidence:
    return Evidence("earlier_offences", len(past), 0)
