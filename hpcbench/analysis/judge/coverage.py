"""What a verdict does not cover, and what qualifies its figures."""

from collections.abc import Iterator

from hpcbench.analysis.figures import MIN_PEERS
from hpcbench.analysis.judge.dossier import Dossier
from hpcbench.analysis.judge.health.votes import voted_readings
from hpcbench.analysis.judge.speed.healthy import HEALTHY
from hpcbench.analysis.judge.speed.peers import Comparison
from hpcbench.analysis.judge.speed.pool import is_rehearsal
from hpcbench.analysis.sentences import listed
from hpcbench.records.outcomes import FLAGS, Outcome
from hpcbench.results.model import Results

_WORTH_A_REMARK = (
    "tiny",
    "cpu",
    "poor_scaling",
    "cached",
    "cpu_bound",
    "host_bound",
    "shared_node",
    "started_apart",
    "split",
)


def note_gaps(dossier: Dossier, peers: Comparison) -> None:
    def note(message: str, names: list[str]) -> None:
        if names:
            dossier.not_measured("note", f"{message}: {listed(names)}.", tuple(names))

    rows = dossier.results.rows
    unjudged = [row.name for row in rows if row.measured and row.name not in dossier.judged]
    few = f"fewer than {MIN_PEERS} like GPUs or nodes, and no reference"
    note(f"Speed not judged ({few})", [name for name in unjudged if name not in peers.unsteady])
    note(
        "Speed not judged (tiny or CPU figures that scatter)", [it for it in unjudged if it in peers.unsteady]
    )
    loose = [row for row in rows if row.name in peers.judged - dossier.anchored]
    unknown = {
        row.model for row in loose if row.on_gpu and not is_rehearsal(row) and row.model not in HEALTHY
    }
    why = (
        f" (no healthy figure is known for {listed(sorted(it or 'this GPU' for it in unknown))})"
        if unknown
        else ""
    )
    note(
        f"Held only against their peers{why}, so a fault that all share is not judged",
        [it.name for it in loose],
    )
    note(
        "Some slots or designs of server are slower throughout, so each was held only against its like",
        sorted(peers.wired),
    )
    note(
        "Skipped, wholly or on some nodes",
        [it.name for it in rows if it.skipped or Outcome.SKIPPED in it.outcomes],
    )
    if not dossier.sweep and (lacking := list(_untried(dossier.results))):
        dossier.not_measured("note", f"No benchmark of this run tests {', '.join(lacking)}.")


def _untried(results: Results) -> Iterator[str]:
    rows = [row for row in results.rows if row.tested]
    on_gpus = any(row.on_gpu for row in rows)
    tried = {
        "sustained load": not on_gpus or any("sag_pct" in row.metrics for row in rows),
        "whether GPUs agree bit for bit": not on_gpus or any(voted_readings(results, row) for row in rows),
        "the network between nodes": any(row.node_count > 1 for row in rows),
        "storage": any("storage" in row.tags for row in rows),
    }
    return (what for what, was_tried in tried.items() if not was_tried)


def remarks(results: Results) -> Iterator[str]:
    for flag in _WORTH_A_REMARK:
        if flagged := [row.name for row in results.rows if row.measured and flag in row.flags]:
            yield f"{flag} ({listed(flagged)}): {FLAGS[flag]}"
