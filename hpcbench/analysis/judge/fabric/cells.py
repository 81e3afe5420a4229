"""Figures between two ends, and what a healthy one looks like."""

from dataclasses import dataclass, fields
from functools import cached_property
from math import log

import numpy as np

NO_LEAF = -1


@dataclass(frozen=True)
class Cells:
    """Columns of equal length. Higher values are better. Nodes and rows are positions in the results."""

    row: np.ndarray
    source: np.ndarray
    target: np.ndarray
    source_rail: np.ndarray
    rail: np.ndarray
    source_leaf: np.ndarray
    target_leaf: np.ndarray
    # The pairs that crossed between the same leaves at the same time.
    together: np.ndarray
    value: np.ndarray

    @classmethod
    def none(cls) -> "Cells":
        return cls(*(np.array([], int) for _ in fields(cls)))

    def __len__(self) -> int:
        return len(self.value)

    def where(self, chosen: np.ndarray) -> "Cells":
        return Cells(*(getattr(self, it.name)[chosen] for it in fields(self)))

    @cached_property
    def crossing(self) -> np.ndarray:
        known = (self.source_leaf != NO_LEAF) & (self.target_leaf != NO_LEAF)
        return known & (self.source_leaf != self.target_leaf)

    def nodes(self, chosen: np.ndarray) -> tuple[int, ...]:
        return tuple(np.union1d(self.source[chosen], self.target[chosen]).tolist())


@dataclass(frozen=True)
class Norm:
    healthy: float
    # As shares of what is expected: under `part` with every partner is slow, and so is one figure under `link`.
    part: float
    link: float
    # A part under this share is surely faulty, and one above it is only doubtful.
    sure: float

    @classmethod
    def of(cls, cells: Cells, *, rough: bool) -> "Norm":
        """From the best rail, since most may be slow. `rough` figures depend on CPUs as well as on the network."""
        plain = cells.where(~cells.crossing) if not cells.crossing.all() else cells
        by_rail = [typical(plain.value[plain.rail == rail]) for rail in np.unique(plain.rail)]
        healthy = typical(np.array(by_rail), 1.0)
        if rough or not healthy > 0:
            return cls(healthy, 0.75, 0.6, 0.65)
        shortfalls = 1 - plain.value[plain.value > 0.8 * healthy] / healthy
        middle, low, lowest = np.quantile(shortfalls, [0.5, 0.84, 0.9]).tolist()
        # Noise has a long tail on the slow side. This is as far as it would reach in one run of fifty.
        reach = lowest + (lowest - middle) / log(5) * log(5 * len(cells))
        part = 1 - min(max(4 * (low - middle), 0.1), 0.2)
        return cls(healthy, part, 1 - min(max(reach, 0.15), 0.25), min(part, 0.85))


def typical(values: np.ndarray, quantile: float = 0.75) -> float:
    """The median of the best figures. One slow node among three spoils most pairs, so a plain median will not do."""
    top = np.quantile(values, quantile, method="higher")
    return float(np.median(values[(values >= 0.88 * top) & (values <= 1.12 * top)]))
