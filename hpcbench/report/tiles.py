"""A tile for each node of a run."""

from dataclasses import dataclass

import numpy as np

from hpcbench.analysis.findings import Verdict
from hpcbench.inputs.units import plural
from hpcbench.results.model import Results

# A state, then its sign and its name. Signs tell the states apart without colour.
STATES = {
    "suspect": ("\N{BLACK DOWN-POINTING TRIANGLE}", "suspect"),
    "failed": ("\N{MULTIPLICATION SIGN}", "failed"),
    "waiting": ("\N{HORIZONTAL ELLIPSIS}", "unfinished"),
    "absent": ("\N{EN DASH}", "not tested in full"),
    "ok": ("", "no fault found"),
}


@dataclass(frozen=True)
class Tile:
    host: str
    state: str
    detail: str
    # Each measured GPU's number, and whether it is a suspect or failed.
    devices: list[tuple[int, bool]]


def tiles(results: Results, verdict: Verdict) -> list[Tile]:
    planned, failed, waiting = (_per_node(results, name) for name in ("n", "fail", "unfinished"))
    worst = {node: suspects[0] for node, suspects in verdict.by_node().items()}
    faulty = {(suspect.node, suspect.device) for suspect in verdict.suspects}
    failures = (failure for failure in verdict.failures if failure.kind not in ("pending", "running"))
    faulty |= {(failure.node or "", device) for failure in failures for device in failure.devices}
    starved = {failure.node for failure in verdict.failures if failure.kind == "under_au_floor"}
    perf, numbers = results.array("devices", "perf"), results.labels("devices", "device")
    measured = [[]] * len(planned) if perf is None else np.isfinite(perf).any(axis=0).tolist()
    left_out, found = results.left_out, []
    for at, host in enumerate(results.hosts):
        if host in worst:
            state, detail = "suspect", f"{1 - worst[host].ratio:.0%} slow in {worst[host].benchmark}"
        elif failed[at] or host in starved:
            state, detail = "failed", plural(failed[at], "failure") if failed[at] else "under the AU floor"
        elif waiting[at]:
            state, detail = "waiting", f"{waiting[at]:,} unfinished"
        elif host in left_out or not planned[at]:
            state, detail = "absent", left_out.get(host, "nothing ran")
        else:
            state, detail = "ok", "no fault found"
        devices = [(n, (host, n) in faulty) for n, seen in zip(numbers, measured[at], strict=False) if seen]
        found.append(Tile(host, state, detail, devices))
    return found


def _per_node(results: Results, name: str) -> list[int]:
    counts = results.array("hosts", name)
    return [] if counts is None else counts.sum(axis=0).tolist()
