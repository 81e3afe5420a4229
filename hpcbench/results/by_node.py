"""Each node's results, and the detail of several runs side by side."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from hpcbench.errors import UserError
from hpcbench.results.from_records.gathering import natural_order
from hpcbench.results.group import Group, Variable, labels
from hpcbench.results.model import CUBE, Results

MAX_JOINED_BYTES = 2**32
_BLANKS = {"O": "", "f": np.nan}


def nodes_of(results: Results) -> Group:
    """/hosts, where a per_gpu row's `perf` is the mean of the node's GPUs, and `slowest` the least of them."""
    hosts = results.groups["hosts"]
    gpus, whole = results.groups["devices"].variables["perf"].values, hosts.variables["perf"].values
    counts = np.isfinite(gpus).sum(axis=2)
    perf = np.where(counts > 0, np.nansum(gpus, axis=2) / np.maximum(counts, 1), whole)
    slowest = np.where(counts > 0, np.fmin.reduce(gpus, axis=2, initial=np.inf), whole)
    return hosts.assign(perf=(CUBE[:2], perf), slowest=(CUBE[:2], slowest))


def side_by_side(groups: Sequence[Group]) -> Group:
    """Along a new dimension, `run`. What a run lacks is NaN, empty text or, for a count, 0."""
    axes = {
        name: _union(name, groups) for name in dict.fromkeys(it for group in groups for it in group.sizes)
    }
    positions = {name: {label: at for at, label in enumerate(some)} for name, some in axes.items()}
    kinds = {name: variable for group in groups for name, variable in group.data_vars.items()}
    shapes = {name: (len(groups), *(len(axes[it]) for it in like.dims)) for name, like in kinds.items()}
    if sum(math.prod(shapes[name]) * like.dtype.itemsize for name, like in kinds.items()) > MAX_JOINED_BYTES:
        raise UserError(
            f"these {len(groups)} runs side by side are past the limit of {MAX_JOINED_BYTES >> 30} GiB. "
            'Name fewer, or take group="nodes".'
        )
    joined = {
        name: Variable(
            ("run", *like.dims), np.full(shapes[name], _BLANKS.get(like.dtype.kind, 0), like.dtype)
        )
        for name, like in kinds.items()
    }
    for run, group in enumerate(groups):
        at = {name: [positions[name][it] for it in group[name].values.tolist()] for name in group.sizes}
        for name, (dims, values, _) in group.data_vars.items():
            if dims != kinds[name].dims or (values.dtype == object) != (kinds[name].dtype == object):
                raise UserError(f'"{name}" means different things in these runs. Load them one at a time.')
            joined[name].values[run][np.ix_(*(np.array(at[it], int) for it in dims))] = values
    return Group(
        joined | labels(**{name: it if name in CUBE[:2] else np.array(it) for name, it in axes.items()})
    )


def _union(dimension: str, groups: Sequence[Group]) -> list[Any]:
    found = dict.fromkeys(
        it for group in groups if dimension in group for it in group[dimension].values.tolist()
    )
    if dimension == "benchmark":
        return list(found)
    return sorted(found, key=natural_order) if dimension == "node" else sorted(found)
