"""Sets clusters side by side, on the benchmarks that they share."""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass, field

from hpcbench.analysis.digest import Digest
from hpcbench.results.model import CATEGORIES, RowResult
from hpcbench.results.pooling import pool_rows

OTHER = "Other"
ORDER = ("Compute", "Memory", "Vision", "Language", "Network", "Storage", OTHER)

# A benchmark's name and its fingerprint.
Work = tuple[str, str]


def category(row: RowResult) -> str:
    # milabench tags its recommender, dlrm, as nlp and rl.
    if "rl" in row.tags:
        return OTHER
    return next((title for title, own in CATEGORIES.items() if own.intersection(row.tags)), OTHER)


@dataclass(eq=False)
class Contender:
    """One cluster's GPUs of one model, with their latest figure for each benchmark."""

    cluster: str
    model: str
    figures: dict[Work, tuple[RowResult, Digest]] = field(default_factory=dict)


@dataclass
class Ranking:
    # Each as a share of the best.
    shares: dict[Contender, float]
    works: list[Work]


def contenders(runs: list[Digest]) -> list[Contender]:
    """From runs, oldest first. Those with a label take no part."""
    found: dict[tuple[str, str], Contender] = {}
    real = [run for run in runs if not run.labels]
    main_model = {run.info.cluster: next(iter(run.hardware.gpus)) for run in real if run.hardware.gpus}
    for run in real:
        # Storage and CPU figures join the GPUs that they feed.
        fed = next(iter(run.hardware.gpus), main_model.get(run.info.cluster, ""))
        alike = defaultdict(list)
        for row in run.measured.values():
            key = run.info.cluster, row.model if row.on_gpu and row.model else fed
            alike[key, (row.family, row.fingerprint)].append(row)
        for (key, work), rows in alike.items():
            found.setdefault(key, Contender(*key)).figures[work] = pool_rows(rows), run
    return [found[key] for key in sorted(found)]


def rank(field: list[Contender], title: str | None = None) -> Ranking | None:
    """Everyone ranked is judged on the same benchmarks. Whoever would more than halve those is left out."""
    held = {
        one: {work for work, (row, _) in one.figures.items() if title in (None, category(row))}
        for one in field
    }
    holders = Counter(work for works in held.values() for work in works)
    leader = max(field, key=lambda one: sum(holders[work] - 1 for work in held[one]), default=None)
    if leader is None or not (common := {work for work in held[leader] if holders[work] > 1}):
        return None
    least, ranked = len(common) / 2, []
    for one in sorted(field, key=lambda one: -len(common & held[one])):
        if len(common & held[one]) >= least:
            common &= held[one]
            ranked.append(one)
    if len(ranked) < 2:
        return None
    weights = {work: leader.figures[work][0].weight for work in sorted(common)}
    weights = {work: weight for work, weight in weights.items() if weight} or dict.fromkeys(weights, 1.0)
    total = sum(weights.values())
    logs = {
        one: sum(w / total * math.log(one.figures[work][0].perf) for work, w in weights.items())
        for one in ranked
    }
    best = max(logs.values())
    return Ranking({one: math.exp(log - best) for one, log in logs.items()}, list(weights))


def by_work(field: list[Contender]) -> dict[Work, list[tuple[Contender, RowResult, Digest]]]:
    """The fastest first."""
    works = defaultdict(list)
    for one in field:
        for work, (row, run) in one.figures.items():
            works[work].append((one, row, run))
    return {work: sorted(entries, key=lambda entry: -entry[1].perf) for work, entries in works.items()}
