"""One explanation of slow figures, before it is put into words."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from hpcbench.analysis.judge.fabric.cells import Cells

Shape = Literal[
    # Slow with every partner: one adapter, all of a node's, a rail's on a leaf, all on a leaf, a rail's, all.
    "adapter",
    "node",
    "leaf_rail",
    "leaf",
    "rail",
    "everything",
    # Slow only between leaves: a leaf's uplinks, those of one of several leaves, a rail's, and all of them.
    "uplinks",
    "some_uplinks",
    "spine_rail",
    "spines",
    "oversubscribed",
    # One pair; pairs that no part explains; ends that cannot be told apart; one that met only slow partners.
    "link",
    "links",
    "either",
    "hidden",
]
BETWEEN_LEAVES = ("uplinks", "some_uplinks", "spine_rail", "spines", "oversubscribed")


@dataclass(frozen=True)
class Cause:
    shape: Shape
    # The slow figures that it explains.
    cells: Cells
    nodes: tuple[int, ...]
    value: float
    expected: float
    # Empty where all are slow.
    rails: tuple[int, ...] = ()
    leaves: tuple[int, ...] = ()
    # False where noise, or congestion, could be all there is to it.
    sure: bool = True

    @property
    def ratio(self) -> float:
        return self.value / self.expected

    def touches(self, cells: Cells, *, by_rail: bool) -> np.ndarray:
        """The figures of another test that it would slow too."""
        from_it, to_it = np.isin(cells.source, self.nodes), np.isin(cells.target, self.nodes)
        if by_rail and self.rails:
            from_it &= np.isin(cells.source_rail, self.rails)
            to_it &= np.isin(cells.rail, self.rails)
        if self.shape in ("link", "links"):
            return from_it & to_it
        if self.shape in BETWEEN_LEAVES:
            # Where each rail has its own switches, a node's traffic to its other adapters takes the uplinks.
            return (from_it | to_it) & (cells.crossing | (cells.source == cells.target))
        return from_it | to_it
