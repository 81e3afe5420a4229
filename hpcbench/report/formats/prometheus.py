"""Findings and rates in Prometheus's text format, for node_exporter's textfile collector.

That collector refuses timestamps on samples, so the time of the run is a gauge, which also shows a stale file.
"""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from typing import TYPE_CHECKING

from hpcbench.analysis.finding import LEVELS, Finding
from hpcbench.analysis.history.node_states import node_states
from hpcbench.report.node_status import STATES, STATUSES

if TYPE_CHECKING:
    from hpcbench.analysis.verdict import Verdict
    from hpcbench.results.model import Results

Sample = tuple[Mapping[str, object], float]


def run_metrics(results: "Results", verdict: "Verdict") -> str:
    info = results.info
    # Files of several partitions or suites may lie side by side, and their series must differ.
    common = {"cluster": info.cluster, "partition": info.partition, "suite": info.suite.rpartition("/")[2]}
    states = node_states(results.hosts, results.groups["hosts"]["n"].values, verdict.findings)
    status = {node: STATES[state].status for node, state in zip(results.hosts, states, strict=True)}
    gauges: dict[str, tuple[str, Iterable[Sample]]] = {
        "run_timestamp_seconds": (
            "When the run was started.",
            [({}, datetime.fromisoformat(info.created).timestamp())] if info.created else [],
        ),
        "run_info": ("The run's name.", [({"run": info.name}, 1)]),
        "run_passed": ("1 if the run passed.", [({}, verdict.passed)]),
        "node_status": (
            "1 for the status that the node has.",
            (({"node": node, "status": one}, one == its) for node, its in status.items() for one in STATUSES),
        ),
        **_finding_gauges(verdict.findings),
        "rate": (
            "A benchmark's rate, in its unit.",
            (({"benchmark": row.name, "unit": row.unit}, row.perf) for row in results.rows),
        ),
        "node_rate": ("A node's rate, or its slowest GPU's.", _node_rates(results)),
    }
    return _text("hpcbench", gauges, common)


def health_metrics(node: str, findings: Sequence[Finding], time: float) -> str:
    gauges: dict[str, tuple[str, Iterable[Sample]]] = {
        "timestamp_seconds": ("When the node was read.", [({}, time)]),
        "passed": ("1 if no reading fails.", [({}, all(finding.level != "fail" for finding in findings))]),
        **_finding_gauges(findings),
    }
    return _text("hpcbench_health", gauges, {"node": node})


def _finding_gauges(findings: Sequence[Finding]) -> dict[str, tuple[str, Iterable[Sample]]]:
    """Messages are left out, since each new wording would be a new series."""
    names = ("level", "kind", "part", "node", "device", "rail", "switch")
    places = Counter(
        (it.level, it.kind, it.part, node, it.device, it.rail, it.switch)
        for it in findings
        if it.level != "note"
        for node in (it.nodes if it.nodes and it.part not in ("fleet", "leaf", "rail") else [None])
    )
    levels = Counter(finding.level for finding in findings)
    return {
        "findings": (
            "The number of findings of each level.",
            [({"level": level}, levels[level]) for level in LEVELS],
        ),
        "finding": (
            "The findings on each part.",
            [(dict(zip(names, place, strict=True)), count) for place, count in places.items()],
        ),
    }


def _node_rates(results: "Results") -> Iterator[Sample]:
    by_node, by_device = results.array("hosts", "perf"), results.array("devices", "perf")
    hosts = results.hosts
    for position, row in enumerate(results.rows):
        if row.plan == "per_gpu" and by_device is not None:
            rates = [
                min(filter(math.isfinite, own), default=math.nan) for own in by_device[position].tolist()
            ]
        elif row.node_count == 1 and by_node is not None:
            rates = by_node[position].tolist()
        else:
            continue
        for node, rate in zip(hosts, rates, strict=True):
            yield {"node": node, "benchmark": row.name, "unit": row.unit}, rate


def _text(prefix: str, gauges: Mapping[str, tuple[str, Iterable[Sample]]], common: Mapping[str, str]) -> str:
    lines = []
    for name, (meaning, samples) in gauges.items():
        lines += [f"# HELP {prefix}_{name} {meaning}", f"# TYPE {prefix}_{name} gauge"]
        lines += [
            f"{prefix}_{name}{{{_labels({**labels, **common})}}} {float(value)!r}"
            for labels, value in samples
            if math.isfinite(value)
        ]
    return "\n".join(lines).encode(errors="replace").decode() + "\n"


def _labels(labels: Mapping[str, object]) -> str:
    escapes = str.maketrans({"\\": "\\\\", '"': '\\"', "\n": "\\n"})
    known = ((name, str(value)) for name, value in labels.items() if value not in (None, ""))
    return ",".join(f'{name}="{text.translate(escapes)}"' for name, text in known)
