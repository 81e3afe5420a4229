"""What each test of figures hands to `blame`, which names the parts."""

from dataclasses import dataclass

import numpy as np

from hpcbench.analysis.figures import Figures, Peers
from hpcbench.analysis.finding import Level
from hpcbench.analysis.sentences import Against


@dataclass(frozen=True)
class Doubts:
    """Some of one row's figures, which are amiss in one way."""

    figures: Figures
    # Positions among the figures, and what each should have been.
    which: np.ndarray
    expected: np.ndarray
    level: Level
    kind: str
    against: Against
    # Whose readings theirs are compared with.
    peers: Peers
    # So much of the row is amiss that no part of it can be blamed.
    everywhere: bool = False


def doubts_of(
    figures: Figures,
    amiss: np.ndarray,
    expected: np.ndarray | float,
    level: Level,
    kind: str,
    against: Against,
    peers: Peers | None = None,
    everywhere: bool = False,
) -> list[Doubts]:
    """`amiss` is a mask over the figures. Without any, there is nothing to hand on."""
    if not amiss.any():
        return []
    each = np.broadcast_to(expected, amiss.shape)[amiss]
    peers = peers or figures.peers()
    return [Doubts(figures, np.flatnonzero(amiss), each, level, kind, against, peers, everywhere)]
