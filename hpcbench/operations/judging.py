"""Gives the judge what else the base knows of a run: the sweep that it retests, and the runs before it."""

import re
from collections.abc import Sequence
from contextlib import suppress

from pydantic import ValidationError

from hpcbench import __version__, console
from hpcbench.analysis.history.memory import Summary, summary_of
from hpcbench.analysis.judge.contract.rules import Rules
from hpcbench.analysis.judge.diagnose import diagnose
from hpcbench.analysis.verdict import Verdict
from hpcbench.errors import UserError
from hpcbench.files import write_atomically
from hpcbench.records.manifest import Stored
from hpcbench.records.run_folder import Base, RunFolder
from hpcbench.results.loading import current
from hpcbench.results.model import Results

REMEMBERED_RUNS = 30


class _Kept(Stored):
    # Whatever happens to a run's jobs is noted in its ledger, whose size so tells whether this is out of date.
    stamp: str
    cluster: str
    summary: Summary


def judge(
    base: Base,
    results: Results,
    references: Sequence[Results | Rules] = (),
    *,
    allow_missing: bool = False,
    strict: bool = False,
) -> Verdict:
    sweep = sweep_of(base, results, references)
    others = [reference for reference in references if reference is not sweep]
    return diagnose(
        results,
        others,
        allow_missing=allow_missing,
        strict=strict,
        sweep=sweep,
        earlier=summaries_before(base, results),
    )


def sweep_of(base: Base, results: Results, references: Sequence[Results | Rules]) -> Results | None:
    if not (wanted := results.info.retests):
        return None
    for reference in references:
        if isinstance(reference, Results) and reference.info.run_id == wanted:
            return reference
    for run in reversed(base.runs()):
        if id_of(run) == wanted:
            return current(run)
    raise UserError(
        f'"{results.info.name}" retests a run that is not in {base.path}, and a few nodes alone have no peers. '
        "Give that run, or its export, with --reference."
    )


def id_of(run: RunFolder) -> str:
    """From the head of its manifest, since the whole of a fleet's takes a second to read."""
    with run.manifest_file.open("rb") as file:
        found = re.search(rb'[,{]\s*"id":\s*"(\w+)"', file.read(2048))
    return found[1].decode() if found else ""


def summaries_before(base: Base, results: Results) -> list[Summary]:
    """Oldest first. A run that is not this base's has none."""
    runs = base.runs()
    position = next((at for at in reversed(range(len(runs))) if id_of(runs[at]) == results.info.run_id), 0)
    summaries = []
    for run in runs[:position][-REMEMBERED_RUNS:]:
        try:
            kept = _kept(base, run)
        except UserError as error:
            console.warn(f'run "{run.name}" is left out of the history: {error}')
            continue
        summaries += [kept.summary] if kept.cluster == results.info.cluster else []
    return summaries


def _kept(base: Base, run: RunFolder) -> _Kept:
    file = base.path / "cache" / "summaries" / f"{id_of(run)}.json"
    stamp = f"{__version__} {run.name} {run.ledger_file.stat().st_size if run.ledger_file.exists() else 0}"
    with suppress(OSError, ValidationError):
        if (kept := _Kept.model_validate_json(file.read_bytes())).stamp == stamp:
            return kept
    results = current(run)
    summary = summary_of(results, diagnose(results, sweep=sweep_of(base, results, ())))
    kept = _Kept(stamp=stamp, cluster=results.info.cluster, summary=summary)
    with suppress(OSError):
        write_atomically(file, kept.model_dump_json())
    return kept
