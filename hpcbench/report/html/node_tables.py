"""One table for each node of a fleet, worked out for all at once so that each distinct value is formatted once."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from hpcbench.console import printable
from hpcbench.records.readings import Reading
from hpcbench.report.peer_figures import FAILED
from hpcbench.report.words import amount, change, is_plain, unit_words

# By a figure's mark.
_STYLES = ("", "watch", "fail", "fail")
# A figure this far under its peers is shaded, whatever the judge made of it.
_LOW = 0.95


class Label(NamedTuple):
    name: str
    note: str = ""
    link: str = ""
    # It belongs to the benchmark above it.
    indented: bool = False


class Cell(NamedTuple):
    text: str = ""
    style: str = ""
    # To its peers.
    gap: str = ""


# With the peers' value. A single cell stands for all of a node's parts.
Line = tuple[Label, str, list[Cell]]


def shortened(text: str, most: int = 200) -> str:
    return text if is_plain(text) and len(text) <= most else printable(text[:most])


class NodeTables:
    """Its columns are a label, the peers' value and a node's parts. `likes` gives like nodes one number."""

    def __init__(self, title: str, first: str, parts: Sequence[str], likes: np.ndarray) -> None:
        self.title, self.first, self.parts = title, first, parts
        self._groups = [likes == like for like in range(likes.max(initial=0) + 1)]
        # By node.
        self.lines: list[list[Line]] = [[] for _ in likes]

    def rates(self, label: Label, values: np.ndarray, median: float, marks: np.ndarray) -> None:
        """`values` are by node and part, or have one column where they are a whole node's."""
        known = np.isfinite(values)
        decimals = min(max(3 - math.floor(math.log10(median)), 0), 12) if median > 0 else 2
        with np.errstate(all="ignore"):
            # Values that round alike can still lie either side of a tenth of a percent.
            gaps = np.rint(1000 * (values / median - 1)) % 2 if median > 0 else 0
            keys = 4 * np.where(known, 2 * np.rint(values * 10.0**decimals) + gaps, -(2.0**40)) + marks
        _, firsts, inverse = np.unique(keys, return_index=True, return_inverse=True)
        distinct = zip(values.ravel()[firsts].tolist(), marks.ravel()[firsts].tolist(), strict=True)
        cells = _array(_rate(value, mark, median, decimals) for value, mark in distinct)
        peers = f"{median:,.{decimals}f}" if math.isfinite(median) else ""
        by_node = cells[inverse.reshape(values.shape)].tolist()
        for node in np.flatnonzero((known | (marks == FAILED)).any(axis=1)).tolist():
            self.lines[node].append((label, peers, by_node[node]))

    def readings(self, reading: Reading, values: np.ndarray, note: str = "", indent: bool = False) -> None:
        """Each node's beside the usual value of its like. Where all its parts agree, it is said once."""
        known = values != "" if values.dtype == object else np.isfinite(values)
        label = Label(shortened(reading.label or reading.name), note, indented=indent)
        describe = _texts if values.dtype == object else _numbers
        cells = np.empty(values.shape, object)
        cells.fill(Cell())
        for like in self._groups:
            if (own := known & like[:, None]).any():
                usual, cells[own] = describe(reading, values[own])
                nodes = np.flatnonzero(own.any(axis=1))
                for node, parts in zip(nodes.tolist(), cells[nodes].tolist(), strict=True):
                    alike = parts.count(parts[0]) == len(parts)
                    self.lines[node].append((label, usual, parts[:1] if alike else parts))


def _array(cells: Iterable[Cell]) -> np.ndarray:
    return np.fromiter(cells, object)


def _rate(value: float, mark: int, median: float, decimals: int) -> Cell:
    if not math.isfinite(value):
        return Cell("failed", "fail") if mark == FAILED else Cell()
    return Cell(
        f"{'failed ' * (mark == FAILED)}{value:,.{decimals}f}",
        "low" if not mark and value < _LOW * median else _STYLES[mark],
        change(value / median) if median > 0 else "",
    )


def _texts(reading: Reading, values: np.ndarray) -> tuple[str, np.ndarray]:
    """Only what most parts share is usual. Serial numbers and addresses have nothing to differ from."""
    texts = values.tolist()
    counts = Counter(texts)
    usual, count = counts.most_common(1)[0]
    usual = usual if 2 * count > len(texts) > 1 else ""
    cells = {it: Cell(shortened(it), "odd" if usual and it != usual else "") for it in counts}
    return shortened(usual), _array(map(cells.__getitem__, texts))


def _numbers(reading: Reading, values: np.ndarray) -> tuple[str, np.ndarray]:
    values, unit = values.astype(float), unit_words(reading.unit)
    usual = float(np.sort(values)[len(values) // 2])
    if fractional := (values % 1).any():
        # Three digits are shown, so no more are told apart.
        step = 10.0 ** (math.floor(math.log10(max(abs(usual) or np.abs(values).max(), 1e-30))) - 2)
        values, usual = np.round(np.rint(values / step) * step, 12), round(round(usual / step) * step, 12)
    distinct, inverse, counts = np.unique(values, return_inverse=True, return_counts=True)
    ordinary = max(reading.ordinary_gap, reading.ordinary_share * abs(usual))
    # Where no gap is declared ordinary, a count stands out only from one that most parts have exactly.
    odd = (np.abs(distinct - usual) > ordinary) & bool(
        ordinary or (2 * counts.max() > len(values) and not fractional)
    )
    pairs = zip(distinct.tolist(), odd.tolist(), strict=True)
    cells = _array(Cell(amount(value, unit), "odd" * is_odd) for value, is_odd in pairs)
    # A lone value has no peers.
    return amount(usual, unit) * (len(values) > 1), cells[inverse]
