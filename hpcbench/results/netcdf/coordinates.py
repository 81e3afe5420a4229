"""The values of matrices, as coordinates along `benchmark`. Each has its key's name, such as options.batch_size."""

from collections.abc import Collection, Iterable
from math import nan
from typing import Any

import numpy as np

from hpcbench.records.cells import is_key, text_of
from hpcbench.results.group import Variable
from hpcbench.results.model import LARGEST, RowResult


def matrix_coordinates(rows: Iterable[RowResult], taken: Collection[str] = ()) -> dict[str, Variable]:
    """A row's name holds its values, so they are the same in every run that has it."""
    cells: dict[str, dict[str, Any]] = {}
    for row in rows:
        cells[row.name] = cells.get(row.name) or row.matrix
    keys = dict.fromkeys(key for cell in cells.values() for key in cell if is_key(key))
    return {
        "matrix." * (key in taken) + key: Variable(("benchmark",), _column(key, list(cells.values())))
        for key in keys
    }


def coordinate_names(variables: dict[str, Variable]) -> list[str]:
    """Among the root's variables."""
    return [name for name, it in variables.items() if it.dims == ("benchmark",) and name != "benchmark"]


def _column(key: str, cells: list[dict[str, Any]]) -> np.ndarray:
    """A row without the key has NaN among numbers, and empty text among the rest."""
    values = [cell.get(key) for cell in cells]
    kinds = {type(value) for value in values}
    if kinds == {bool} or (kinds == {int} and all(abs(value or 0) < 2**63 for value in values)):
        return np.array(values, bool if bool in kinds else np.int64)
    if kinds - {type(None)} in ({int}, {float}, {int, float}) and all(
        abs(it or 0) < LARGEST for it in values
    ):
        return np.array([nan if value is None else value for value in values], float)
    return np.array([text_of(cell[key]) if key in cell else "" for cell in cells], object)
