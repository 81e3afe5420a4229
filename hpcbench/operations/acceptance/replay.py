"""Rebuilds where an acceptance stands from its journal and its runs' records."""

from collections.abc import Sequence
from typing import Any

from hpcbench.analysis.acceptance.standing import Standing, sweep_among
from hpcbench.analysis.acceptance.trial import Trial
from hpcbench.analysis.judge.contract.rules import Rules
from hpcbench.analysis.judge.diagnose import diagnose
from hpcbench.errors import UserError
from hpcbench.measure.settings import Measure
from hpcbench.operations.judging import id_of, summaries_before
from hpcbench.records.journal import Journal
from hpcbench.records.manifest import Manifest
from hpcbench.records.run_folder import Base, RunFolder
from hpcbench.results.loading import current
from hpcbench.results.model import Results


def runs_of(base: Base, journal: Journal) -> dict[str, RunFolder]:
    """By id, oldest first. One that was noted and never made is passed over."""
    ended = {entry["id"] for entry in journal.entries("ended")}
    runs = {}
    for entry in journal.entries("run"):
        run = base.folder_for(entry["run"])
        if run.manifest_file.is_file() and id_of(run) == entry["id"]:
            runs[entry["id"]] = run
        elif entry["id"] in ended:
            raise UserError(
                f'run "{run.name}" belongs to "{journal.name}", and is gone from {base.path}. Without it a failure '
                "could be forgotten. Put it back, or begin another acceptance."
            )
    return runs


def replay(
    base: Base, journal: Journal, references: Sequence[Results | Rules], *, strict: bool, allow_missing: bool
) -> Standing:
    runs = runs_of(base, journal)
    manifests = [run.manifest for run in runs.values()]
    fleet_wide = frozenset(name for manifest in manifests for name in _fleet_wide(manifest))
    entries = [it for it in journal.entries("run", "repaired") if it["event"] != "run" or it["id"] in runs]
    trials = {
        entry["id"]: Trial(current(runs[entry["id"]]), entry["purpose"] == "sweep", fleet_wide)
        for entry in entries
        if entry["event"] == "run"
    }
    standing = Standing(_lightest(manifests, fleet_wide), strict, allow_missing)
    sweep = list(trials.values())[sweep_among(list(trials.values()))] if trials else None
    for entry in entries:
        if entry["event"] == "repaired":
            standing.repair(entry["nodes"], entry["time"], _repair_words(entry))
            continue
        trial = trials[entry["id"]]
        peers = None if sweep is None or trial is sweep else sweep.results
        doubts = [case.finding for case in standing.standing_cases]
        standing.take(
            trial,
            diagnose(
                trial.results,
                references,
                sweep=peers,
                doubts=doubts,
                earlier=summaries_before(base, trial.results),
            ),
        )
    return standing


def _repair_words(entry: dict[str, Any]) -> str:
    return f"Declared repaired{' by ' + entry['user'] if entry['user'] else ''}" + (
        f": {entry['note']}" if entry["note"] else "."
    )


def _fleet_wide(manifest: Manifest) -> set[str]:
    """The benchmarks that run once, on nodes of Slurm's choice or on all of them."""
    unpinned = {task.row for task in manifest.tasks if not task.hosts}
    return {row.benchmark for row in manifest.rows if row.name in unpinned}


def _lightest(manifests: list[Manifest], fleet_wide: frozenset[str]) -> str | None:
    rows = [row for manifest in manifests for row in manifest.rows if row.benchmark not in fleet_wide]
    costs = {
        # Nothing says how long another program takes.
        row.benchmark: (row.nodes, row.external, Measure(**row.measure).longest_seconds)
        for row in rows
        if not row.skipped
    }
    return min(costs, key=costs.__getitem__, default=None)
