"""One table for each node of a fleet, built for all of them at once.

A template would take a millisecond for each node. Here a line is an array of pieces of HTML, by node, in which
each distinct value is escaped and formatted once. End tags that HTML does not need are left out.
"""

import math
from collections import Counter
from collections.abc import Sequence
from html import escape

import numpy as np

from hpcbench.console import printable
from hpcbench.records.readings import Reading
from hpcbench.report.peer_figures import FAILED
from hpcbench.report.words import amount, change, is_plain, unit_words

_CELLS = ("<td>", '<td class="watch">', '<td class="fail">', '<td class="fail">failed ')
_ODD = '<td class="odd">'
# A figure this far under its peers is shaded, whatever the judge made of it.
_LOW = 0.95


def text(value: str, most: int = 200) -> str:
    return value if is_plain(value) and len(value) <= most else escape(printable(value[:most]))


class NodeTables:
    """Its columns are a label, the peers' value and a node's parts. `likes` gives like nodes one number."""

    def __init__(self, title: str, first: str, parts: Sequence[str], likes: np.ndarray) -> None:
        headers = "".join(f"<th>{text(part)}" for part in parts)
        self._start = (
            f'<h3>{title}</h3><div class="card scroll" tabindex="0"><table class="figures">'
            f"<thead><tr><th>{first}<th>Peers{headers}<tbody>"
        )
        self._width, self._nodes = len(parts), len(likes)
        self._groups = [likes == like for like in range(likes.max(initial=0) + 1)]
        self._lines: list[np.ndarray] = []

    def render(self) -> list[str]:
        """Empty for a node that has no line."""
        if not self._lines:
            return [""] * self._nodes
        bodies = map("".join, np.concatenate(self._lines, axis=1).tolist())
        return [body and f"{self._start}{body}</table></div>" for body in bodies]

    def rates(self, label: str, values: np.ndarray, median: float, marks: np.ndarray | None = None) -> None:
        """`label` is HTML. `values` are by node and part, or have one column where they are a whole node's."""
        marks = np.zeros(values.shape, np.int8) if marks is None else marks
        known = np.isfinite(values)
        decimals = min(max(3 - math.floor(math.log10(median)), 0), 12) if median > 0 else 2
        with np.errstate(all="ignore"):
            # Values that round alike can still lie either side of a tenth of a percent.
            gaps = np.rint(1000 * (values / median - 1)) % 2 if median > 0 else 0
            keys = 4 * np.where(known, 2 * np.rint(values * 10.0**decimals) + gaps, -(2.0**40)) + marks
        _, firsts, inverse = np.unique(keys, return_index=True, return_inverse=True)
        pieces = []
        for value, mark in zip(values.ravel()[firsts].tolist(), marks.ravel()[firsts].tolist(), strict=True):
            cell = '<td class="low">' if not mark and value < _LOW * median else _CELLS[mark]
            gap = f"<i>{change(value / median)}</i>" if median > 0 else ""
            pieces.append(
                f"{cell}{value:,.{decimals}f}{gap}" if math.isfinite(value) else cell * (mark == FAILED)
            )
        cells = np.array([piece or "<td>" for piece in pieces], object)[inverse.reshape(values.shape)]
        peers = f"{median:,.{decimals}f}" if math.isfinite(median) else ""
        shown = (known | (marks == FAILED)).any(axis=1)
        self._add(np.full(self._nodes, f"<tr>{label}<td>{peers}", object), cells, shown, values.shape[1] == 1)

    def readings(self, reading: Reading, values: np.ndarray, note: str = "", indent: bool = False) -> None:
        """Each node's beside the usual value of its like. Where all its parts agree, it is said once."""
        known = values != "" if values.dtype == object else np.isfinite(values)
        if not known.any():
            return
        label = text(reading.label or reading.name) + (f" <small>{note}</small>" if note else "")
        start = f'<tr><th class="sub">{label}<td>' if indent else f"<tr><th>{label}<td>"
        heads, cells = np.empty(self._nodes, object), np.full(values.shape, "<td>", object)
        for like in self._groups:
            if (own := known & like[:, None]).any():
                describe = _texts if values.dtype == object else _numbers
                usual, cells[own] = describe(reading, values[own])
                heads[like] = start + usual
        self._add(heads, cells, known.any(axis=1), (cells == cells[:, :1]).all(axis=1))

    def _add(self, heads: np.ndarray, cells: np.ndarray, shown: np.ndarray, alike: np.ndarray | bool) -> None:
        line = np.concatenate([heads[:, None], cells], axis=1)
        if self._width > 1 and np.any(alike):
            alike = np.broadcast_to(alike, shown.shape)
            firsts = cells[alike, 0].tolist()
            wide = {cell: f"<td colspan={self._width}{cell[3:]}" for cell in set(firsts)}
            line[alike, 1], line[alike, 2:] = [wide[cell] for cell in firsts], ""
            line = line[:, :2] if alike.all() else line
        line[~shown] = ""
        self._lines.append(line)


def _texts(reading: Reading, values: np.ndarray) -> tuple[str, list[str]]:
    """Only what most parts share is usual. Serial numbers and addresses have nothing to differ from."""
    texts = values.tolist()
    counts = Counter(texts)
    usual, count = counts.most_common(1)[0]
    usual = usual if 2 * count > len(texts) > 1 else ""
    cells = {it: (_ODD if usual and it != usual else "<td>") + text(it) for it in counts}
    return text(usual), [cells[it] for it in texts]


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
    cells = [(_ODD if is_odd else "<td>") + escape(amount(value, unit)) for value, is_odd in pairs]
    # A lone value has no peers.
    return escape(amount(usual, unit)) * (len(values) > 1), np.array(cells, object)[inverse]
