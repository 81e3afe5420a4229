"""Judges a run against another, which catches a fleet that is slow throughout."""

import math

import numpy as np

from hpcbench.analysis.figures import TOLERANCE, Peers, figures_of
from hpcbench.analysis.finding import Evidence, Finding
from hpcbench.analysis.judge.blame import is_everywhere
from hpcbench.analysis.judge.dossier import Dossier
from hpcbench.analysis.judge.doubts import doubts_of
from hpcbench.analysis.judge.fabric import is_fabric
from hpcbench.analysis.judge.speed.peers import against_peers
from hpcbench.analysis.sentences import against_words, listed
from hpcbench.analysis.verdict import Failure
from hpcbench.errors import UserError
from hpcbench.results.model import Results
from hpcbench.results.pooling import pool_rows


def against_run(dossier: Dossier, reference: Results) -> None:
    results, like = dossier.results, reference.by_kind
    measured = {at: row for at, row in enumerate(results.rows) if row.measured}
    unmatched = tuple(row.name for row in measured.values() if row.kind not in like)
    if measured and len(unmatched) == len(measured) and not dossier.sweep:
        raise UserError(
            f'the reference "{reference.info.name}" has no benchmark with the same options and device as '
            "this run, so it can judge nothing. `hpcbench compare` shows what differs."
        )
    if unmatched:
        dossier.not_measured("note", f"The reference has nothing like: {listed(unmatched)}.", unmatched)
    matched = {at: row for at, row in measured.items() if row.kind in like}
    for position, row in matched.items():
        dossier.anchor(row.name)
        _row_as_a_whole(dossier, position, reference)
    rows = [row for row in matched.values() if not is_fabric(row)]
    dossier.doubts += against_peers(results, rows, reference, "reference").doubts


def _row_as_a_whole(dossier: Dossier, position: int, reference: Results) -> None:
    row = dossier.results.rows[position]
    theirs = reference.by_kind[row.kind]
    figures, parts = (
        figures_of(dossier.results, position),
        [it for at in theirs if (it := figures_of(reference, at))],
    )
    usual = Peers.of(parts) if parts else None
    if figures and usual:
        value, expected = figures.norm.median, usual.norm.median
        # The median of many figures scatters less than one figure does.
        noise = usual.norm.scatter / math.sqrt(len(figures.values))
    else:
        usual_row = pool_rows([reference.rows[at] for at in theirs])
        value, expected = row.perf, usual_row.perf
        noise = expected * math.hypot(*np.nan_to_num([row.interval_pct, usual_row.interval_pct])) / 100
    if is_fabric(row):
        # One job is held to more than a median's noise.
        dossier.demand_of_jobs(
            row.name, expected - max(2 * TOLERANCE * expected, usual.norm.scatter if usual else noise)
        )
    if expected - value <= max(TOLERANCE * expected, noise):
        return
    message = f"{value:.4g} {row.unit} is {1 - value / expected:.0%} under the reference's {expected:.4g}"
    dossier.failures.append(Failure(kind="under_reference", benchmark=row.name, message=message))
    slow = (
        figures.values < usual.norm.limit if figures and usual and not is_fabric(row) else np.zeros(1, bool)
    )
    if figures and slow.mean() >= 0.9:
        dossier.doubts += doubts_of(
            figures, slow, expected, "fail", "slow", "reference", usual, is_everywhere(slow)
        )
    else:
        dossier.findings.append(
            Finding(
                level="fail",
                kind="slow",
                part="storage" if "storage" in row.tags else "fleet",
                nodes=tuple(dossier.results.hosts_of(position)),
                benchmarks=(row.name,),
                message=f"{row.name} as a whole: {against_words(value, expected, row.unit, 'reference')}.",
                action="Look for what has changed since the reference: `hpcbench compare` lists the versions.",
                evidence=(Evidence("perf", value, expected, row.unit, row.name),),
            )
        )
