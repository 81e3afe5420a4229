"""The group `flows`: what one adapter received from another, for every pair of every row."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from hpcbench.records.process import Process
from hpcbench.records.readings import Reading
from hpcbench.results.from_records.columns import numbers
from hpcbench.results.from_records.row_groups import RowGroup
from hpcbench.results.group import Group, along

# `row` is a position along `benchmark`, and `source` and `target` are positions along `node`.
WHOLE_NUMBERS = ("row", "task", "source", "target", "source_rail", "rail", "together")
# These are the target's, like `rail`.
VARIABLES = {
    it.name: it
    for it in (
        *(Reading(name) for name in WHOLE_NUMBERS),
        # In the row's unit.
        Reading("rate", "rate", worse="lower"),
        Reading("latency_us", "latency", "us", worse="higher"),
        Reading("port_gbit_s", "port rate", "Gbit/s", worse="lower"),
        Reading("adapter", "adapter", type="text"),
    )
}
MOST_RAILS = 1024
# In place of an adapter's name, where NVLink joins the nodes.
NVLINK = "MNNVL"


class Flows:
    def __init__(self) -> None:
        self._flows: list[tuple[Any, ...]] = []

    def add(self, position: int, row_group: RowGroup) -> None:
        """Takes the flows out of the processes' facts, where they would be kept as text."""
        if not (row_group.row.pairs or row_group.row.workload == "fabric"):
            return
        read = _reported if row_group.row.workload == "fabric" else _of_ranks
        for lead in row_group.ok:
            members = row_group.members_of(lead)
            for at, member in enumerate(members):
                opposite = members[(at + row_group.row.slots) % len(members)]
                ends = (position, lead.task, opposite.node, member.node)
                self._flows += [ends + flow for flow in read(member, opposite)]

    def groups(self, hosts: list[str]) -> dict[str, Group]:
        if not self._flows:
            return {}
        host_at = {host: at for at, host in enumerate(hosts)}
        columns = {}
        for (name, reading), values in zip(VARIABLES.items(), zip(*self._flows, strict=True), strict=True):
            if reading.type == "text":
                columns[name] = np.array(values, object)
            elif name in WHOLE_NUMBERS:
                columns[name] = np.array(
                    [host_at[it] for it in values] if name in ("source", "target") else values, "i4"
                )
            else:
                columns[name] = numbers(list(values)).astype("f4")
        return {"flows": along("flow", columns)}


def _reported(member: Process, opposite: Process) -> Iterator[tuple[Any, ...]]:
    facts = (member.result or {}).get("facts") or {}
    rails = {it.get("rail"): it for it in _entries(facts.pop("rails", None))}
    for flow in _entries(facts.pop("flows", None)):
        counts = flow.get("from_rail"), flow.get("rail"), flow.get("together", 1)
        if all(isinstance(it, int) for it in counts) and _are_rails(*counts[:2]):
            own = rails.get(flow["rail"], {})
            adapter = str(own.get("name") or own.get("interface") or "")
            yield (*counts, flow.get("gb_s"), flow.get("latency_us"), own.get("gbit_s"), adapter)


def _of_ranks(member: Process, opposite: Process) -> Iterator[tuple[Any, ...]]:
    """Each rank swapped data with its opposite, so its GPU's number stands for its rail."""
    result = member.result or {}
    rate = (result.get("metrics") or {}).get("rank_perf")
    if rate is not None and _are_rails(opposite.device, member.device):
        by_nvlink = (result.get("facts") or {}).get("transport") == NVLINK
        yield opposite.device, member.device, 1, rate, None, None, NVLINK * by_nvlink


def _are_rails(*numbers: Any) -> bool:
    return all(0 <= it < MOST_RAILS for it in numbers)


def _entries(value: Any) -> list[dict[str, Any]]:
    return [it for it in value if isinstance(it, dict)] if isinstance(value, list) else []


def is_sound(flows: Group, rows: int, nodes: int) -> bool:
    """For a file from elsewhere: every column is there, and its positions lie within the other groups."""
    ends = {"row": rows, "source": nodes, "target": nodes, "source_rail": MOST_RAILS, "rail": MOST_RAILS}
    kinds = {
        name: "O" if it.type == "text" else "iu" if name in WHOLE_NUMBERS else "f"
        for name, it in VARIABLES.items()
    }
    return all(
        name in flows and flows[name].dims == ("flow",) and flows[name].dtype.kind in kind
        for name, kind in kinds.items()
    ) and all(((flows[name].values >= 0) & (flows[name].values < end)).all() for name, end in ends.items())
