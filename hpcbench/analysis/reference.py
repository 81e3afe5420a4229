"""Judges a run against another run or a file of rules, which catches a fleet that is slow throughout."""

import math

import numpy as np

from hpcbench.analysis.figures import TOLERANCE, Figures, figures_in, figures_of, rank_figures_of
from hpcbench.analysis.findings import Failure, Verdict
from hpcbench.analysis.rules import Rule, Rules, names
from hpcbench.analysis.suspects import accuse
from hpcbench.errors import UserError, did_you_mean
from hpcbench.results.model import Results, RowResult

# Past this many, and half of the row, it is the fleet that is slow and not some of its members.
MOST_NAMED = 256


def against_run(results: Results, reference: Results, verdict: Verdict) -> None:
    like = {_kind(row): at for at, row in enumerate(reference.rows) if row.measured}
    measured = {at: row for at, row in enumerate(results.rows) if row.measured}
    unmatched = [row.name for row in measured.values() if _kind(row) not in like]
    if measured and len(unmatched) == len(measured):
        raise UserError(
            f'the reference "{reference.info.name}" has no benchmark with the same options and device as '
            "this run, so it can judge nothing. `hpcbench compare` shows what differs."
        )
    if unmatched:
        verdict.notes.append(f"The reference has nothing like: {', '.join(unmatched)}.")
    for position, row in measured.items():
        if (theirs := like.get(_kind(row))) is not None:
            verdict.judged.add(row.name)
            _row_against_run(results, position, reference, theirs, verdict)


def _kind(row: RowResult) -> tuple[str, str, str]:
    return row.family, row.fingerprint, row.model


def _row_against_run(
    results: Results, position: int, reference: Results, theirs: int, verdict: Verdict
) -> None:
    row, usual_row = results.rows[position], reference.rows[theirs]
    for find in (figures_of, rank_figures_of):
        if (figures := find(results, position)) and (usual := find(reference, theirs)):
            guilty = figures.values < usual.norm.limit
            if not _is_everywhere(guilty):
                verdict.suspects += accuse(figures, guilty, usual.norm.median, "reference", usual)
    if (figures := figures_of(results, position)) and (usual := figures_of(reference, theirs)):
        value, expected = figures.norm.median, usual.norm.median
        # The median of many figures scatters less than one figure does.
        noise = usual.norm.scatter / math.sqrt(len(figures.values))
    else:
        value, expected = row.perf, usual_row.perf
        noise = expected * math.hypot(*np.nan_to_num([row.interval_pct, usual_row.interval_pct])) / 100
    if expected - value > max(TOLERANCE * expected, noise):
        message = f"{value:.4g} {row.unit} is {1 - value / expected:.0%} under the reference's {expected:.4g}"
        verdict.failures.append(Failure(kind="under_reference", benchmark=row.name, message=message))


def _is_everywhere(guilty: np.ndarray) -> bool:
    return bool(guilty.sum() > max(MOST_NAMED, len(guilty) / 2))


def against_rules(results: Results, rules: Rules, verdict: Verdict) -> None:
    applied = False
    for pattern, own in rules.benchmarks.items():
        named = {at: row for at, row in enumerate(results.rows) if names(pattern, row)}
        if not named:
            hint = did_you_mean(pattern, (row.name for row in results.rows))
            message = f"the reference has a rule for it, and this run has no such benchmark. {hint}"
            verdict.failures.append(Failure(kind="not_measured", benchmark=pattern, message=message))
        for position, row in named.items():
            fitting = [rule for rule in own if rule.fits(row)] if row.measured else []
            applied |= bool(fitting)
            for rule in fitting:
                _apply(rule, rules.tolerance, results, position, verdict)
            if row.skipped:
                verdict.notes.append(f"{row.name} was skipped, so its rule was not applied: {row.skipped}")
            elif row.measured and not fitting:
                verdict.notes.append(
                    f"No rule for {row.name} is for its device, {row.model or 'which is unknown'}."
                )
    if not (applied or verdict.failures):
        models = ", ".join(sorted({row.model or "an unknown device" for row in results.rows if row.measured}))
        raise UserError(f"the reference has no rule that applies to what this run measured, on {models}.")


def _apply(rule: Rule, tolerance: float, results: Results, position: int, verdict: Verdict) -> None:
    row = results.rows[position]
    if rule.expect is None:
        bound = expected = float(rule.floor or rule.ceiling or 0)
    else:
        bound, expected = (
            rule.expect * (1 - (tolerance if rule.tolerance is None else rule.tolerance)),
            rule.expect,
        )
    figures = _figures_for(rule.metric, results, position)
    values = figures.values if figures else np.array([row.perf if rule.metric == "perf" else math.nan])
    if np.isnan(values).all():
        message = f"the reference has a rule for {rule.metric}, which was not recorded"
        verdict.failures.append(Failure(kind="not_measured", benchmark=row.name, message=message))
        return
    if rule.metric == "perf":
        verdict.judged.add(row.name)
    guilty = values < bound if rule.ceiling is None else values > bound
    if guilty.any():
        worst, side = (values.min(), "under") if rule.ceiling is None else (values.max(), "over")
        share = f" for {guilty.sum():,} of {len(guilty):,}" if len(guilty) > 1 else ""
        message = f"{rule.metric} is {side} the reference's limit of {bound:.6g}{share}, at worst {worst:.6g}"
        verdict.failures.append(Failure(kind="under_reference", benchmark=row.name, message=message))
        if figures and not _is_everywhere(guilty):
            verdict.suspects += accuse(figures, guilty, expected, "rule", figures)


def _figures_for(metric: str, results: Results, position: int) -> Figures | None:
    return (
        figures_of(results, position)
        if metric == "perf"
        else figures_in(results, position, "devices", metric)
    )
