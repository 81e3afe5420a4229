"""A tile for each node of a run."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hpcbench.analysis.finding import Finding
from hpcbench.analysis.history.node_states import blames_its_nodes, node_states, worst_by_node
from hpcbench.report.node_status import STATES
from hpcbench.report.peer_figures import FAILED, PeerTable

# The kinds of finding that are about a part itself, whatever ran on it.
_OF_THE_PART = {"health": "a reading shows a fault", "differs": "unlike its peers", "hot": "throttled"}
# Up to this many nodes, a tile shows its GPUs.
MOST_DETAILED = 48


@dataclass(frozen=True)
class Tile:
    host: str
    state: str
    detail: str
    # Each GPU's number, and "fail", "watch" or nothing.
    devices: Sequence[tuple[int, str]] = ()


def tiles(standings: PeerTable, findings: Sequence[Finding]) -> list[Tile]:
    results, hosts = standings.results, standings.results.hosts
    states = node_states(hosts, results.groups["hosts"]["n"].values.sum(axis=0).tolist(), findings)
    worst, devices = worst_by_node(findings), _devices(standings, findings)
    return [
        Tile(host, state, detail_of(worst.get(host), state), devices.get(host, ()))
        for host, state in zip(hosts, states, strict=True)
    ]


def detail_of(finding: Finding | None, state: str) -> str:
    if not finding or STATES[state].status == "untested":
        return STATES[state].words
    names = finding.benchmarks if finding.kind not in _OF_THE_PART else ()
    where = f" in {names[0]}" + f" and {len(names) - 1} more" * (len(names) > 1) if names else ""
    owner = "" if blames_its_nodes(finding) else f"{finding.part}: "
    owner = "waived: " if state == "waived" else owner
    return f"{owner}{_OF_THE_PART.get(finding.kind) or finding.kind.replace('_', ' ')}{where}"


def _devices(standings: PeerTable, findings: Sequence[Finding]) -> dict[str, list[tuple[int, str]]]:
    results = standings.results
    if len(results.hosts) > MOST_DETAILED or (perf := results.array("devices", "perf")) is None:
        return {}
    per_gpu = [at for at, row in enumerate(results.rows) if row.plan == "per_gpu"]
    failed = (standings.marks[per_gpu, :, :-1] == FAILED).any(axis=0)
    models = results.array("devices", "model")
    seen = np.isfinite(perf).any(axis=0) | (False if models is None else (models != "").any(axis=0))
    found = {
        host: {
            n: "fail" * bool(bad)
            for n, it, bad in zip(standings.numbers, own, bads, strict=True)
            if it or bad
        }
        for host, own, bads in zip(results.hosts, seen.tolist(), failed.tolist(), strict=True)
    }
    for finding in (
        it for it in findings if it.level != "note" and it.part == "gpu" and it.state != "waived"
    ):
        for own in (found[node] for node in finding.nodes if node in found and finding.device is not None):
            assert finding.device is not None
            own[finding.device] = own.get(finding.device) or finding.level
    return {host: sorted(own.items()) for host, own in found.items()}
