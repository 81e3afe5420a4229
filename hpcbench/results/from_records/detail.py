"""What lies beneath a row: each GPU, node and job. Parts go in, and datasets come out."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from hpcbench.records.outcomes import Outcome
from hpcbench.results.from_records.columns import Columns, numbers, standing_readings
from hpcbench.results.from_records.row_groups import RowGroup
from hpcbench.results.from_records.series import elapsed
from hpcbench.results.from_records.steadiness import steadiness
from hpcbench.results.group import Group, Variable, labels, table
from hpcbench.results.inventory import known
from hpcbench.results.model import CUBE

# Each process's node, and the number of its GPU.
Places = tuple[list[str], list[int]]
_Variables = dict[str, Variable]


@dataclass
class Detail:
    """One row group's share, small enough to keep until every node of the run is known."""

    # These have an entry for each process that ended ok, and then for each that was disturbed or run again.
    places: Places
    values: dict[str, np.ndarray]
    # And these for each that failed: `fail`, and what tells its GPU.
    failed_places: Places
    failed_values: dict[str, np.ndarray]
    steps: tuple[np.ndarray, np.ndarray] | None = None
    pairs: bool = False
    # Each job's node and rate, where a job is all of one node.
    node_rates: tuple[list[str], np.ndarray] | None = None
    # By variable, then by node.
    nodes: dict[str, dict[str, Any]] = field(default_factory=dict)
    jobs: list[dict[str, Any]] = field(default_factory=list)


def detail_of(row_group: RowGroup, columns: Columns, most_steps: int) -> Detail:
    failed = [
        process
        for lead in row_group.not_ok
        for process in (row_group.members_of(lead) if lead.outcome.failed else ())
        if process.node and (row_group.row.plan == "per_gpu" or process.facts)
    ]
    failed_values = {
        name: np.array([str(process.facts.get(key) or "") for process in failed], object)
        for name, key in (("uuid", "uuid"), ("model", "device"))
    }
    failed_values["fail"] = np.array([it.outcome.failed and not it.stopped for it in failed], bool)
    detail = Detail(
        places=(
            [member.node or "" for member in row_group.members],
            [member.device for member in row_group.members],
        ),
        values=dict(columns.values),
        failed_places=([process.node or "" for process in failed], [process.device for process in failed]),
        failed_values=failed_values,
        pairs=row_group.row.pairs,
        nodes=_by_node(row_group),
        jobs=_jobs(row_group),
    )
    if row_group.row.plan == "per_gpu":
        detail.values["perf"] = row_group.perf
        took, rate = row_group.series.binned(row_group.windows, most_steps)
        detail.steps = elapsed(took), rate
        if "imported" not in row_group.row.flags:
            _add_steadiness(row_group, detail.values)
    elif row_group.row.nodes == 1:
        detail.node_rates = [lead.node or "" for lead in row_group.ok], row_group.perf
    if row_group.disturbed or row_group.superseded:
        _add_standing_readings(row_group, columns, detail)
    return detail


def _add_standing_readings(row_group: RowGroup, columns: Columns, detail: Detail) -> None:
    ok, others = len(row_group.members), row_group.disturbed + row_group.superseded
    detail.places[0].extend(process.node or "" for process in others)
    detail.places[1].extend(process.device for process in others)
    readings = standing_readings(row_group, columns)
    for name, like in (readings | detail.values).items():
        values = np.full(ok + len(others), "" if like.dtype == object else np.nan, like.dtype)
        values[:ok] = detail.values.get(name, values[:ok])
        if name in readings and readings[name].dtype == like.dtype:
            values[ok:] = readings[name]
        detail.values[name] = values


def _add_steadiness(row_group: RowGroup, values: dict[str, np.ndarray]) -> None:
    """What a process reported itself stands."""
    series, which = row_group.series, np.array(row_group.windows, int)
    warmup = np.nan_to_num(numbers(row_group.results("warmup")))
    stops = series.edges[which + 1]
    starts = np.clip(series.edges[which] + warmup, series.edges[which], stops).astype(int)
    for name, found in steadiness(series.items, series.seconds, starts, stops).items():
        if np.isfinite(found).any() and (name != "median_sag_pct" or "sag_pct" in values):
            reported = values.get(name, found)
            values[name] = np.where(known(reported), reported, np.where(np.isfinite(found), found, np.nan))


def _by_node(row_group: RowGroup) -> dict[str, dict[str, Any]]:
    failed: Counter[str] = Counter()
    waiting: Counter[str] = Counter()
    rates = defaultdict(list)
    if row_group.row.plan == "per_gpu":
        planned = Counter([lead.node or "" for lead in row_group.ok])
    else:
        for lead, rate in zip(row_group.ok, row_group.perf.tolist(), strict=True):
            for host in {member.node or "" for member in row_group.members_of(lead)}:
                rates[host].append(rate)
        planned = Counter({host: len(values) for host, values in rates.items()})
    for lead in row_group.not_ok:
        hosts = (
            {member.node for member in row_group.members_of(lead)}
            if lead.outcome is not Outcome.SKIPPED
            else ()
        )
        for host in filter(None, hosts):
            planned[host] += 1
            if not lead.outcome.ended:
                waiting[host] += 1
            elif host == lead.node:
                failed[host] += 1
    perf = {}
    if row_group.row.pairs:
        # A slow node slows both of its pairs, and its partners only one each.
        perf = {host: max(values) for host, values in rates.items()}
    elif row_group.row.nodes == 1:
        perf = {host: sum(values) / len(values) for host, values in rates.items()}
    return {"n": planned, "fail": failed, "unfinished": waiting, "perf": perf}


def _jobs(row_group: RowGroup) -> list[dict[str, Any]]:
    tasks = [lead.task for lead in row_group.ok]
    sums = dict(zip(*_sums_by(tasks, row_group.perf), strict=True))
    troubled = {lead.task for lead in row_group.not_ok}
    jobs = []
    for task in sorted(troubled.union(sums)):
        account = row_group.accounts[task]
        first_of_each_node = account.processes[:: row_group.row.slots]
        jobs.append(
            {
                "row": row_group.name,
                "task": task,
                "repeat": account.task.repeat,
                "attempt": account.attempt,
                "job_id": str(account.job_id or ""),
                "hosts": ",".join(dict.fromkeys([it.node for it in first_of_each_node if it.node])),
                "outcome": str(account.decisive.outcome) if task in troubled else "ok",
                "perf": sums.get(task, math.nan),
            }
        )
    return jobs


def _sums_by(keys: list[int], values: np.ndarray) -> tuple[list[int], list[float]]:
    distinct, which = np.unique(np.array(keys, int), return_inverse=True)
    return distinct.tolist(), np.bincount(which, values, len(distinct)).tolist()


def datasets(names: list[str], hosts: list[str], details: list[Detail]) -> dict[str, Group]:
    devices = sorted(set().union(*(places[1] for it in details for places in (it.places, it.failed_places))))
    coords = labels(benchmark=names, node=hosts)
    cube, steps = _cubes(details, hosts, devices)
    on_devices = coords | labels(device=np.array(devices, np.int32))
    return {
        "devices": Group(cube | on_devices),
        "devices/steps": Group(steps | on_devices),
        "hosts": Group(_node_variables(details, hosts) | coords),
        "jobs": table([job for detail in details for job in detail.jobs], "job"),
    } | dict(_repeats(details, hosts, devices, on_devices))


def _repeats(
    details: list[Detail], hosts: list[str], devices: list[int], coords: _Variables
) -> Iterator[tuple[str, Group]]:
    """Every rate behind a mean, for the rows in which some GPU or node ran more than once."""
    host_at = {host: at for at, host in enumerate(hosts)}
    found: dict[str, dict[int, tuple[np.ndarray, np.ndarray]]] = {"devices": {}, "hosts": {}}
    for position, detail in enumerate(details):
        if detail.node_rates:
            nodes, rates = detail.node_rates
            found["hosts"][position] = np.array([host_at[it] for it in nodes], int), rates
        elif "perf" in detail.values:
            found["devices"][position] = _cells(detail.places, host_at, devices), detail.values["perf"]
    for group, dims in (("devices", CUBE), ("hosts", CUBE[:2])):
        rated = {
            at: (cells[known(rates)], rates[known(rates)]) for at, (cells, rates) in found[group].items()
        }
        most = {at: int(np.bincount(cells).max(initial=0)) for at, (cells, _) in rated.items()}
        if (width := max(most.values(), default=0)) < 2:
            continue
        perf = np.full((*(len(coords[name].values) for name in dims), width), np.nan)
        for at, (cells, rates) in ((at, own) for at, own in rated.items() if most[at] > 1):
            order = np.argsort(cells, kind="stable")
            turns = np.arange(len(cells)) - np.searchsorted(cells[order], cells[order])
            perf[at].reshape(-1, width)[cells[order], turns] = rates[order]
        variables = {name: coords[name] for name in dims}
        yield f"{group}/repeats", Group({"perf": Variable((*dims, "repeat"), perf)} | variables)


def _cells(places: Places, host_at: dict[str, int], devices: list[int]) -> np.ndarray:
    nodes = np.array(list(map(host_at.__getitem__, places[0])), int)
    return np.asarray(nodes * len(devices) + np.searchsorted(devices, places[1]))


def _cubes(details: list[Detail], hosts: list[str], devices: list[int]) -> tuple[_Variables, _Variables]:
    shape = (len(details), len(hosts), len(devices))
    size = len(hosts) * len(devices)
    host_at = {host: at for at, host in enumerate(hosts)}
    length = max((detail.steps[0].shape[1] for detail in details if detail.steps), default=0)
    steps = {name: np.full((len(details), size, length), np.nan, np.float32) for name in ("seconds", "rate")}
    cube = {"perf": np.full((len(details), size), np.nan), "fail": np.zeros((len(details), size), np.int16)}
    uuids = np.full(size, "", object)

    def plane(name: str, values: np.ndarray, position: int) -> np.ndarray:
        if name == "uuid":
            return uuids
        if name not in cube:
            blank, kind = ("", object) if values.dtype == object else (np.nan, np.float32)
            cube[name] = np.full((len(details), size), blank, kind)
        return np.asarray(cube[name][position])

    for position, detail in enumerate(details):
        cells = _cells(detail.failed_places, host_at, devices)
        np.add.at(cube["fail"][position], cells, detail.failed_values["fail"])
        for name in ("uuid", "model"):
            if (given := known(values := detail.failed_values[name])).any():
                plane(name, values, position)[cells[given]] = values[given]
        cells = _cells(detail.places, host_at, devices)
        repeated = np.bincount(cells).max(initial=0) > 1
        for name, values in detail.values.items():
            target = plane(name, values, position)
            if name == "uuid":
                target[cells[known(values)]] = values[known(values)]
            elif not repeated:
                target[cells] = values
            else:
                highest = name == "peak_memory_mib" or (name == "rank_perf" and detail.pairs)
                _join_repeats(name, target, cells[known(values)], values[known(values)], highest)
        for target, values in zip(steps.values(), detail.steps or (), strict=False):
            target[position, cells[: len(values)], : values.shape[1]] = values
    variables = {name: Variable(CUBE, values.reshape(shape)) for name, values in cube.items()}
    if known(uuids).any():
        variables["uuid"] = Variable(CUBE[1:], uuids.reshape(shape[1:]))
    return variables, {
        name: Variable((*CUBE, "step"), v.reshape(*shape, length)) for name, v in steps.items()
    }


def _join_repeats(
    name: str, target: np.ndarray, cells: np.ndarray, values: np.ndarray, highest: bool
) -> None:
    """Numbers give their mean. Texts that differ are all kept, so that one repeat cannot hide another's."""
    if values.dtype != object:
        if highest:
            np.fmax.at(target, cells, values)
        else:
            sums, counts = (np.bincount(cells, weights, len(target)) for weights in (values, None))
            np.divide(sums, counts, out=target, where=counts > 0)
        return
    target[cells] = values
    differing = np.isin(cells, cells[target[cells] != values])
    texts = defaultdict(set)
    for cell, text in zip(cells[differing].tolist(), values[differing].tolist(), strict=True):
        texts[cell].add(text)
    for cell, distinct in texts.items():
        if name == "throttle_reasons":
            distinct = set(",".join(distinct).split(",")) - {"none"}
        if not any("\n" in text for text in distinct):
            target[cell] = ",".join(sorted(distinct))


def _node_variables(details: list[Detail], hosts: list[str]) -> _Variables:
    variables = {}
    for name, blank, kind in (
        ("n", 0, "i4"),
        ("fail", 0, "i4"),
        ("unfinished", 0, "i4"),
        ("perf", np.nan, "f8"),
    ):
        values = [[detail.nodes[name].get(host, blank) for host in hosts] for detail in details]
        variables[name] = Variable(CUBE[:2], np.array(values, kind).reshape(len(details), len(hosts)))
    return variables
