"""The detail beneath the table, as an export holds it."""

from collections.abc import Callable, Iterator
from functools import cache, cached_property

import numpy as np

from hpcbench.results import fabric, format_1, inventory
from hpcbench.results.from_records.gathering import natural_order
from hpcbench.results.group import Group, Variable, along
from hpcbench.results.inventory import known
from hpcbench.results.model import Results
from hpcbench.results.sharing.public_readings import Convert, PublicReadings
from hpcbench.results.sharing.public_text import PublicText

# Readings keep three digits, which makes a fleet's export several times smaller.
_DROPPED_BITS = 12
_EXACT = ("perf", "rank_perf")
# Readers count on these, even where they are blank.
_ALWAYS = {"perf", "left_out", inventory.UNREAD.name, *format_1.NODE_FACTS}

_Variables = Iterator[tuple[str, Variable]]


def public_groups(
    results: Results, rows: dict[str, str], readings: PublicReadings, text: PublicText
) -> dict[str, Group]:
    publisher = _Publisher(results, rows, readings, text)
    groups = {}
    for path, group in results.groups.items():
        if path.startswith("curves/"):
            name = path.removeprefix("curves/")
            groups[f"curves/{readings.name(name)}"] = Group(dict(publisher.curve(name, group)))
        elif path in ("devices", "hosts", "devices/repeats", "hosts/repeats", *inventory.DIMENSIONS):
            groups[path] = Group(dict(publisher.by_node(group)))
        elif path == "jobs":
            groups[path] = publisher.jobs(group)
        elif path == "flows":
            groups[path] = publisher.flows(group)
    return groups


def _converted(variable: Variable, convert: Convert) -> Variable:
    values = np.frompyfunc(cache(convert), 1, 1)(variable.values)
    return Variable(variable.dims, np.asarray(values, object))


class _Publisher:
    def __init__(
        self, results: Results, rows: dict[str, str], readings: PublicReadings, text: PublicText
    ) -> None:
        self._results, self._rows, self._readings, self._text = results, rows, readings, text
        # In their own order, aliases would give each node's place in the sorted list of names.
        hosts = [natural_order(text.host(host)) for host in results.hosts]
        self._order = np.array(sorted(range(len(hosts)), key=hosts.__getitem__), int)
        self._exact = {*_EXACT, *(name for row in results.rows for name in row.floors)}
        self._converters: dict[str, Callable[[str], str]] = {
            "benchmark": rows.__getitem__,
            "node": text.host,
            "left_out": lambda reason: reason and "could not be tested in full",
            "uuid": text.uuid,
            "switch": lambda name: text.place(name, "switch"),
            "listed_gpu_types": text.row_name,
            "listed_features": lambda joined: ",".join(
                sorted(text.place(it, "feature") for it in joined.split(","))
            ),
            # A host or an account may be called a100.
            **dict.fromkeys(("model", "gpu_model", "cpu_model"), str),
            "repaired": str,
        }

    def by_node(self, group: Group) -> _Variables:
        for name, variable in group.variables.items():
            if "node" in variable.dims:
                values = variable.values.take(self._order, variable.dims.index("node"))
                variable = Variable(variable.dims, values)
            blank = variable.dtype.kind in "Of" and not known(variable.values).any()
            if blank and name not in _ALWAYS and name not in group.sizes:
                continue
            if name in self._converters:
                yield name, _converted(variable, self._converters[name])
            elif name in group.sizes:
                yield name, variable
            elif variable.dtype == object:
                yield from self._texts(name, variable)
            elif public := self._readings.number(name):
                yield public, self._numbers(name, variable)

    def _texts(self, name: str, variable: Variable) -> _Variables:
        if "benchmark" not in variable.dims:
            if self._results.reading(name, "").shared:
                yield name, _converted(variable, self._text.reported)
            return
        values = np.full(variable.values.shape, "", object)
        for position, row in enumerate(self._results.rows):
            if convert := self._readings.converter(name, row.name):
                values[position] = np.frompyfunc(cache(convert), 1, 1)(variable.values[position])
        if known(values).any():
            yield self._readings.text_name(name), Variable(variable.dims, values)

    def _numbers(self, name: str, variable: Variable) -> Variable:
        if variable.values.size <= 10_000 or variable.dtype.kind != "f" or len(variable.dims) < 3:
            return variable
        values = variable.values.astype(np.float32)
        if name not in self._exact:
            bits = values.view(np.uint32) + np.uint32(1 << (_DROPPED_BITS - 1))
            values = (bits >> _DROPPED_BITS << _DROPPED_BITS).view(np.float32)
        return Variable(variable.dims, values)

    def curve(self, name: str, group: Group) -> _Variables:
        x_name = self._results.curve(name).columns[0].name
        yield "benchmark", _converted(group.variables["benchmark"], self._rows.__getitem__)
        x = self._readings.name(x_name)
        yield x, Variable((x,), group.variables[x_name].values)
        for key in group.data_vars:
            if key not in self._readings.withheld:
                yield (
                    self._readings.name(key),
                    Variable(("benchmark", x), group.variables[key].values),
                )

    def jobs(self, jobs: Group) -> Group:
        """Only jobs across nodes say anything that /devices and /hosts do not."""
        across = {row.name for row in self._results.rows if row.node_count > 1}
        rows, tasks = (self._results.labels("jobs", name) for name in ("row", "task"))
        hosts = [
            ",".join(map(self._text.host, it.split(","))) for it in self._results.labels("jobs", "hosts")
        ]
        kept = [at for at, row in enumerate(rows) if row in across]
        if not kept:
            return Group()
        variables = {name: jobs.variables[name].values for name in ("repeat", "attempt", "outcome", "perf")}
        variables |= {
            "row": np.array([self._rows[row] for row in rows], object),
            "hosts": np.array(hosts, object),
        }
        kept.sort(key=lambda at: self._tasks[tasks[at]])
        columns = {name: values[kept] for name, values in variables.items()}
        columns["task"] = np.array([self._tasks[tasks[at]] for at in kept])
        return along("job", columns)

    def flows(self, flows: Group) -> Group:
        columns = {name: flows.variables[name].values for name in fabric.VARIABLES}
        position = np.argsort(self._order).astype(np.int32)
        columns |= {end: position[columns[end]] for end in ("source", "target")}
        columns["task"] = np.array([self._tasks.get(task, -1) for task in columns["task"].tolist()], np.int32)
        columns["adapter"] = np.frompyfunc(self._text.scrubbed, 1, 1)(columns["adapter"])
        order = np.argsort(columns["task"], kind="stable")
        return along("flow", {name: values[order] for name, values in columns.items()})

    @cached_property
    def _tasks(self) -> dict[int, int]:
        """Each task's number in the export. Their own follow the order of their nodes' names."""
        tasks, rows, hosts = (self._results.labels("jobs", name) for name in ("task", "row", "hosts"))
        if not self._text.hides_hosts:
            return {task: task for task in tasks}
        position = {row: at for at, row in enumerate(self._rows)}
        order = sorted(
            (position[row], [self._text.host(it) for it in own.split(",")], task)
            for task, row, own in zip(tasks, rows, hosts, strict=True)
        )
        return {task: number for number, (_, _, task) in enumerate(order)}
