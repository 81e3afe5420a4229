"""One figure, with its spread and its error, from the processes of a row."""

import math
from collections import Counter
from dataclasses import dataclass, replace

import numpy as np

from hpcbench.measure.summary import BATCHES
from hpcbench.results.model import RowResult

_T_95 = (12.706, 4.303, 3.182, 2.776, 2.571)


@dataclass(frozen=True)
class Pooled:
    perf: float = math.nan
    std_pct: float = math.nan
    sem_pct: float = math.nan
    interval_pct: float = math.nan


def student_95(freedom: int) -> float:
    """The two-sided 95% point of Student's t: a table, then its expansion in 1/freedom."""
    if freedom <= len(_T_95):
        return _T_95[freedom - 1]
    return 1.959964 + 2.372272 / freedom + 2.822499 / freedom**2 + 2.555850 / freedom**3


def pool(
    perf: np.ndarray,
    seconds: np.ndarray,
    std_pct: np.ndarray,
    sem_pct: np.ndarray,
    batches: np.ndarray | None = None,
) -> Pooled:
    """Total work over total time. The error is the larger of the processes' own and that between them."""
    count = len(perf)
    share = seconds / seconds.sum() if (seconds > 0).all() else np.full(count, 1 / count)
    mean = float(share @ perf)
    relative = perf / mean
    std = math.sqrt(share @ ((relative * std_pct) ** 2 + (100 * (relative - 1)) ** 2))
    means = np.full(count, BATCHES) if batches is None else np.where(np.isfinite(batches), batches, BATCHES)
    errors = [(float(np.linalg.norm(share * relative * sem_pct)), int(np.maximum(means - 1, 1).sum()))]
    if count > 1:
        errors.append((100 * float(relative.std(ddof=1)) / math.sqrt(count), count - 1))
    known = [(error, student_95(freedom) * error) for error, freedom in errors if not math.isnan(error)]
    sem, interval = max(known, default=(math.nan, math.nan))
    return Pooled(mean, std, sem, interval)


def pool_rows(rows: list[RowResult]) -> RowResult:
    """Like rows' rate and interval, by their processes that gave a figure. The rest is the largest row's."""
    if len(rows) == 1:
        return rows[0]
    counts = np.array([max(row.n - row.fail - row.unfinished, 1) for row in rows])
    share, perf = counts / counts.sum(), np.array([row.perf for row in rows])
    mean, freedom = float(share @ perf), int(counts.sum()) - 1
    within = float(np.linalg.norm(share * perf / mean * [row.interval_pct for row in rows]))
    between = student_95(freedom) * 100 * math.sqrt(share @ (perf / mean - 1) ** 2 / freedom)
    return replace(
        rows[int(counts.argmax())],
        n=sum(row.n for row in rows),
        fail=sum(row.fail for row in rows),
        outcomes=dict(sum((Counter(row.outcomes) for row in rows), Counter[str]())),
        perf=mean,
        interval_pct=math.hypot(within, between),
        weight=max(row.weight for row in rows),
        flags=tuple(sorted({flag for row in rows for flag in row.flags})),
    )


def trimmed(values: np.ndarray) -> np.ndarray:
    """milabench drops the smallest and the largest of five or more."""
    return np.sort(values)[1:-1] if len(values) >= 5 else values


def pool_as_milabench(rates: np.ndarray) -> Pooled:
    kept = trimmed(rates)
    if not len(kept) or kept.mean() <= 0:
        return Pooled()
    std_pct = 100 * float(kept.std() / kept.mean())
    return Pooled(float(kept.mean()), std_pct, std_pct / math.sqrt(len(kept)))
