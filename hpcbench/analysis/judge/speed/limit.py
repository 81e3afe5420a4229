"""The limit on speed against peers. docs/check.md states it, so that either side can work it out in a spreadsheet."""

from dataclasses import dataclass

import numpy as np

FEWEST_PEERS = 4
"""Fewer set no limit."""
_BAND = 0.90
"""The rates that reach this share of the anchor set the standard."""
_FEWEST_FOR_A_SPREAD = 16
ALLOWANCE, _SPREADS, WIDEST_ALLOWANCE = 0.07, 5, 0.15
_GROSS = 1.5
"""In allowances."""


@dataclass(frozen=True)
class Limit:
    standard: float
    allowance: float
    """A share of the standard."""

    @property
    def limit(self) -> float:
        """A rate under this is a miss."""
        return self.standard * (1 - self.allowance)

    @property
    def gross(self) -> float:
        """A rate under this is a gross miss."""
        return self.standard * (1 - _GROSS * self.allowance)


def near_the_anchor(rates: np.ndarray) -> np.ndarray:
    """A mask of the rates that set the standard."""
    count = len(rates)
    anchor = np.sort(rates)[::-1][min(max(2, count // 20), (count - 1) // 2)]
    return np.asarray(rates >= _BAND * anchor)


def limit_of(rates: np.ndarray, allowance: float | None = None) -> Limit | None:
    """The limit that one group of peers sets, or None if they are too few. `allowance` is a contract's own."""
    rates = rates[np.isfinite(rates) & (rates > 0)]
    if len(rates) < FEWEST_PEERS:
        return None
    near = rates[near_the_anchor(rates)]
    standard = float(np.median(near))
    if allowance is None:
        # The nearer side counts, so that neither a slow nor a fast group can widen the allowance.
        spread = (
            np.abs(np.quantile(near, (0.16, 0.84)) / standard - 1).min()
            if len(near) >= _FEWEST_FOR_A_SPREAD
            else 0
        )
        allowance = max(ALLOWANCE, min(_SPREADS * float(spread), WIDEST_ALLOWANCE))
    return Limit(standard, allowance)
