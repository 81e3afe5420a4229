"""A part of a row as a line of the table."""

import json
import math
from collections import Counter, defaultdict
from dataclasses import asdict, replace

import numpy as np

from hpcbench.cluster.hostlist import compress
from hpcbench.records.accounting import Process
from hpcbench.records.outcomes import Outcome
from hpcbench.results import format_1
from hpcbench.results.from_records.columns import Columns, numbers
from hpcbench.results.from_records.row_groups import RowGroup, commonest_first
from hpcbench.results.model import RowResult
from hpcbench.results.pooling import Pooled, pool, pool_as_milabench, trimmed

# Of the distinct texts that a row's processes gave for one reading. /devices has them all.
_TEXTS_SHOWN = 3


def summarise(part: RowGroup, columns: Columns, notes: list[str]) -> RowResult:
    row, imported = part.row, "imported" in part.row.flags
    # milabench does not count a file that is empty or cut off.
    uncounted = (Outcome.SKIPPED, Outcome.LOST) if imported else (Outcome.SKIPPED,)
    counted = part.ok + (others := [lead for lead in part.not_ok if lead.outcome not in uncounted])
    fail = sum(lead.outcome.failed for lead in others)
    pooled, node_sum = _as_milabench(part, counted) if imported else (_pool(part), _node_sum(part))
    values = columns.values
    means = {name: float(np.nanmean(values[name])) for name in sorted(columns.metrics) if name != "rank_perf"}
    memory = float(np.nanmax(values["peak_memory_mib"])) if means.pop("peak_memory_mib", None) else math.nan
    skips = (lead.message or "skipped" for lead in part.not_ok if lead.outcome is Outcome.SKIPPED)
    outcomes = Counter([lead.outcome for lead in part.not_ok]) + Counter({Outcome.OK: len(part.ok)})
    processes = part.members + [member for lead in part.not_ok for member in part.members_of(lead)]
    line = RowResult(
        name=part.name,
        family=row.benchmark,
        matrix=row.matrix,
        workload=row.workload,
        plan=row.plan,
        unit=row.unit,
        summary=row.summary,
        tags=row.tags,
        options=json.dumps(row.options | part.resized),
        parameters=row.parameters or math.nan,
        fingerprint=row.fingerprint(part.resized),
        work_fingerprint=row.fingerprint(part.resized, with_ranks=False),
        model=part.model,
        on_gpu=row.device == "gpu",
        node_class=row.node_class,
        node_count=row.nodes,
        slots=row.slots,
        pairs=row.pairs,
        twin=row.twin or "",
        skipped=row.skipped or ("" if counted else next(skips, "")),
        rated=row.rated,
        scaling=row.scaling or "",
        load=row.load or row.ranks,
        floors={columns.renamed.get(name, name): least for name, least in row.floors.items()},
        n=len(counted),
        fail=fail,
        **asdict(pooled),
        peak_memory_mib=memory,
        score=node_sum * (1 - fail / len(counted)) if counted else math.nan,
        weight=row.weight * part.share if row.rated else 0.0,
        warmup_s=_warmup_seconds(part),
        **_link(columns) if row.nodes > 1 else {},  # type: ignore[arg-type]
        flags=_flags(part),
        nodes=compress(filter(None, {process.node for process in processes})),
        outcomes={str(outcome): outcomes[outcome] for outcome in Outcome if outcomes[outcome]},
        metrics=means,
        texts={
            name: commonest_first(values[name].tolist(), _TEXTS_SHOWN)
            for name, reading in sorted(columns.own.items())
            if reading.type == "text"
        },
        notes="\n".join(notes),
    )
    format_1.infer(line)
    return line


def _link(columns: Columns) -> dict[str, str]:
    transport, backend, interface = (
        columns.values.get(it, ()) for it in ("transport", "backend", "interface")
    )
    if len(transport) and len(backend):
        transport = np.where(np.asarray(transport) != "", transport, backend)
    return {
        "transport": commonest_first(transport if len(transport) else backend),
        "interface": commonest_first(interface),
    }


def _pool(part: RowGroup) -> Pooled:
    if not (part.ok and part.row.rated):
        return Pooled()
    keys = ("seconds", "std_pct", "sem_pct", "batches")
    return pool(part.perf, *(numbers(part.results(key)) for key in keys))


def _node_sum(part: RowGroup) -> float:
    """The mean over tasks of their summed perf: a node's under per_gpu, and the job's otherwise."""
    tasks = len({lead.task for lead in part.ok})
    return math.fsum(part.perf.tolist()) / tasks if tasks else math.nan


def _as_milabench(part: RowGroup, counted: list[Process]) -> tuple[Pooled, float]:
    """The rates of failed processes count too."""
    by_device = defaultdict(list)
    for lead in counted:
        if len(rates := part.series.rates(lead.windows)):
            by_device[lead.device if part.row.plan == "per_gpu" else 0].append(rates)
    if not by_device:
        return Pooled(), math.nan
    joined = [np.concatenate(rates) for rates in by_device.values()]
    # Its sem takes neighbouring samples as independent, which is too hopeful for an interval.
    pooled = replace(pool_as_milabench(np.concatenate(joined)), interval_pct=_pool(part).interval_pct)
    return pooled, sum(float(trimmed(rates).mean()) for rates in joined)


def _warmup_seconds(part: RowGroup) -> float:
    some = zip(part.windows[:100], part.results("warmup"), strict=False)
    seconds = [part.series.seconds_before(which, count) for which, count in some if isinstance(count, int)]
    return float(np.median(seconds)) if seconds else math.nan


def _flags(part: RowGroup) -> tuple[str, ...]:
    flags = {str(flag) for member in part.members for flag in member.flags}
    accounts = (part.accounts[task] for task in {lead.task for lead in part.leads})
    found = {
        "resized": bool(part.resized),
        "split": part.share < 1,
        "retried": any(account.attempt > 1 or account.restart for account in accounts),
    }
    return tuple(sorted(flags.union(part.row.flags, (flag for flag, is_so in found.items() if is_so))))
