"""What lies beneath a row: each GPU, node and job, and the curves. Parts go in, and datasets come out."""

import math
import re
import warnings
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import xarray as xr

from hpcbench.records.outcomes import Outcome
from hpcbench.records.readings import CURVES, DEVICE_FACTS, METRICS
from hpcbench.results.model import CUBE
from hpcbench.results.parts import Counted, Part
from hpcbench.results.summarising import numbers

CURVE_POINTS = 100
TEXT_FACTS = (
    "device",
    "uuid",
    "torch",
    "runtime",
    "driver",
    "throttle_reasons",
    "backend",
    "transport",
    "interface",
    "limited_by",
)
NUMERIC_FACTS = tuple(name for name in DEVICE_FACTS if name not in (*TEXT_FACTS, "index"))

Curve = dict[str, dict[float, float]]


@dataclass
class Detail:
    """One part's share, small enough to keep until every node of the run is known."""

    # These have an entry for each process that ended ok.
    places: list[tuple[str, int]]
    metrics: dict[str, np.ndarray]
    facts: dict[str, np.ndarray]
    perf: np.ndarray | None = None
    steps: tuple[np.ndarray, np.ndarray] | None = None
    pairs: bool = False
    # By variable, then by node.
    nodes: dict[str, dict[str, Any]] = field(default_factory=dict)
    jobs: list[dict[str, Any]] = field(default_factory=list)
    curves: dict[str, Curve] = field(default_factory=dict)


def detail_of(part: Part, most_steps: int) -> Detail:
    members = [member for one in part.ok for member in one.members]
    devices = [device for one in part.ok for device in one.devices]
    facts = [member.facts for member in members]
    detail = Detail(
        places=[(member.node or "", device) for member, device in zip(members, devices, strict=True)],
        metrics=_numeric_columns([member.metrics for member in members], None),
        facts=_numeric_columns(facts, NUMERIC_FACTS) | _text_columns(facts),
        pairs=part.row.pairs,
        nodes=_by_node(part),
        jobs=_jobs(part),
        curves=_curves(part),
    )
    if part.row.plan == "per_gpu":
        detail.perf = numbers([one.result["perf"] for one in part.ok])
        seconds, rate = part.series.binned([one.windows for one in part.ok], most_steps)
        detail.steps = seconds.astype(np.float32), rate.astype(np.float32)
    return detail


def _numeric_columns(entries: list[dict[str, Any]], names: tuple[str, ...] | None) -> dict[str, np.ndarray]:
    present = set().union(*entries)
    # A user's workload may report metrics of its own.
    own = sorted(name for name in present - set(METRICS) if re.fullmatch(r"[A-Za-z]\w{0,63}", name, re.ASCII))
    wanted = [name for name in names or (*METRICS, *own[:64]) if name in present]
    columns = {name: numbers([entry.get(name) for entry in entries]) for name in wanted}
    return {name: values for name, values in columns.items() if not np.isnan(values).all()}


def _text_columns(entries: list[dict[str, Any]]) -> dict[str, np.ndarray]:
    columns = {}
    for name in set(TEXT_FACTS) & set().union(*entries):
        texts = [str(entry.get(name) or "") for entry in entries]
        if name == "throttle_reasons":
            texts = [text or "none" * (name in entry) for text, entry in zip(texts, entries, strict=True)]
        shared = {text: text for text in texts}
        columns["model" if name == "device" else name] = np.array([shared[text] for text in texts], object)
    return dict(sorted(columns.items()))


def _by_node(part: Part) -> dict[str, dict[str, Any]]:
    planned: Counter[str] = Counter()
    failed: Counter[str] = Counter()
    waiting: Counter[str] = Counter()
    rates = defaultdict(list)
    for one in part.counted:
        outcome = one.lead.outcome
        hosts = (one.lead.node,) if part.row.nodes == 1 else {member.node for member in one.members}
        for host in filter(None, hosts if outcome is not Outcome.SKIPPED else ()):
            planned[host] += 1
            if outcome is Outcome.OK:
                rates[host].append(one.result["perf"])
            elif not outcome.ended:
                waiting[host] += 1
            elif host == one.lead.node:
                failed[host] += 1
    perf = {}
    if part.row.pairs:
        # A slow node slows both of its pairs, and its partners only one each.
        perf = {host: max(values) for host, values in rates.items()}
    elif part.row.plan != "per_gpu" and part.row.nodes == 1:
        perf = {host: sum(values) / len(values) for host, values in rates.items()}
    return {"n": planned, "fail": failed, "unfinished": waiting, "perf": perf}


def _jobs(part: Part) -> list[dict[str, Any]]:
    tasks: dict[int, list[Counted]] = defaultdict(list)
    for one in part.counted:
        tasks[one.account.task.id].append(one)
    jobs = []
    for account, ones in ((ones[0].account, ones) for ones in tasks.values()):
        rates = [one.result["perf"] for one in ones if one.lead.outcome is Outcome.OK]
        jobs.append(
            {
                "row": part.name,
                "task": account.task.id,
                "repeat": account.task.repeat,
                "attempt": account.attempt,
                "job_id": str(account.job_id or ""),
                "hosts": ",".join(dict.fromkeys(p.node for p in account.processes if p.node)),
                "outcome": "ok" if len(rates) == len(ones) else str(account.decisive.outcome),
                "perf": float(sum(rates)) if rates else math.nan,
            }
        )
    return jobs


def _curves(part: Part) -> dict[str, Curve]:
    """At each x, the median over processes or jobs."""
    points: dict[tuple[str, str], dict[float, list[float]]] = defaultdict(lambda: defaultdict(list))
    for one in part.ok:
        for name, columns in (one.result.get("curves") or {}).items():
            x_name, *y_names = CURVES.get(name, [""])
            for y_name in y_names:
                for x, y in zip(columns.get(x_name, ()), columns.get(y_name, ()), strict=False):
                    if isinstance(x, int | float) and isinstance(y, int | float):
                        points[name, y_name][x].append(y)
    curves: dict[str, Curve] = defaultdict(dict)
    for (name, y_name), by_x in points.items():
        curves[name][y_name] = {x: float(np.median(ys)) for x, ys in by_x.items()}
    seconds, rate = part.series.binned([one.windows for one in part.ok], CURVE_POINTS)
    # Past the point where most processes have ended, the median would be of a few stragglers.
    shared = 2 * np.isfinite(rate).sum(axis=0) > len(rate)
    if shared.any():
        seconds, rate = seconds[:, shared], rate[:, shared]
        summary = {
            "seconds": np.maximum.accumulate(np.nanmedian(seconds, axis=0)),
            "rate": np.nanmedian(rate, axis=0),
            "slowest": np.nanmin(rate, axis=0),
            "fastest": np.nanmax(rate, axis=0),
        }
        curves["rate"] = {name: dict(enumerate(values.tolist())) for name, values in summary.items()}
    return dict(curves)


def datasets(names: list[str], hosts: list[str], details: list[Detail]) -> dict[str, xr.Dataset]:
    devices = sorted({device for detail in details for _, device in detail.places})
    coords = {"benchmark": np.array(names, object), "node": np.array(hosts, object)}
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        cube, steps = _cubes(details, hosts, devices)
    on_devices = coords | {"device": np.array(devices, np.int32)}
    groups = {
        "devices": xr.Dataset(cube, on_devices),
        "devices/steps": xr.Dataset(steps, on_devices),
        "hosts": xr.Dataset(_node_variables(details, hosts), coords),
        "jobs": table([job for detail in details for job in detail.jobs], "job"),
    }
    for name in sorted({name for detail in details for name in detail.curves}):
        curves = [detail.curves.get(name, {}) for detail in details]
        groups[f"curves/{name}"] = _curve_dataset(curves, next(iter(CURVES.get(name, ["step"]))), names)
    return groups


def table(entries: list[dict[str, Any]], dimension: str) -> xr.Dataset:
    kinds = {
        name: object if isinstance(value, str) else None for e in entries[:1] for name, value in e.items()
    }
    return xr.Dataset(
        {name: (dimension, np.array([e[name] for e in entries], kinds[name])) for name in kinds}
    )


def _cubes(details: list[Detail], hosts: list[str], devices: list[int]) -> tuple[dict, dict]:
    shape = (len(details), len(hosts), len(devices))
    size = len(hosts) * len(devices)
    host_at, device_at = ({label: i for i, label in enumerate(labels)} for labels in (hosts, devices))
    length = max((detail.steps[0].shape[1] for detail in details if detail.steps), default=0)
    steps = {name: np.full((len(details), size, length), np.nan, np.float32) for name in ("seconds", "rate")}
    cube = {"perf": np.full((len(details), size), np.nan)}
    for position, detail in enumerate(details):
        cells = np.array([host_at[host] * shape[2] + device_at[gpu] for host, gpu in detail.places], int)
        own = {} if detail.perf is None else {"perf": detail.perf}
        metrics = {name: values for name, values in detail.metrics.items() if name not in _TAKEN}
        for name, values in (metrics | detail.facts | own).items():
            if name not in cube:
                blank, kind = ("", object) if values.dtype == object else (np.nan, np.float32)
                cube[name] = np.full((len(details), size), blank, kind)
            if values.dtype == object:
                cube[name][position, cells] = values
            elif name == "peak_memory_mib" or (name == "rank_perf" and detail.pairs):
                np.fmax.at(cube[name][position], cells, values)
            else:
                known = ~np.isnan(values)
                sums = np.bincount(cells[known], values[known], size)
                cube[name][position] = sums / np.bincount(cells[known], minlength=size)
        for target, values in zip(steps.values(), detail.steps or (), strict=False):
            target[position, cells, : values.shape[1]] = values
    variables: dict[str, Any] = {name: (CUBE, values.reshape(shape)) for name, values in cube.items()}
    if "uuid" in cube:
        variables["uuid"] = (CUBE[1:], cube["uuid"].max(axis=0).reshape(shape[1:]))
    return variables, {name: ((*CUBE, "step"), v.reshape(*shape, length)) for name, v in steps.items()}


_TAKEN = {*CUBE, *DEVICE_FACTS, "perf", "model", "run", "step", "outcome"}


def _node_variables(details: list[Detail], hosts: list[str]) -> dict[str, Any]:
    variables = {}
    for name, blank, kind in (
        ("n", 0, "i4"),
        ("fail", 0, "i4"),
        ("unfinished", 0, "i4"),
        ("perf", np.nan, "f8"),
    ):
        values = [[detail.nodes[name].get(host, blank) for host in hosts] for detail in details]
        variables[name] = (CUBE[:2], np.array(values, kind).reshape(len(details), len(hosts)))
    return variables


def _curve_dataset(curves: list[Curve], x_name: str, names: list[str]) -> xr.Dataset:
    xs = sorted({x for curve in curves for column in curve.values() for x in column})
    variables = {
        y_name: (
            ("benchmark", x_name),
            np.array([[c.get(y_name, {}).get(x, np.nan) for x in xs] for c in curves], "f4"),
        )
        for y_name in dict.fromkeys(y_name for curve in curves for y_name in curve)
    }
    return xr.Dataset(variables, {"benchmark": np.array(names, object), x_name: xs})
