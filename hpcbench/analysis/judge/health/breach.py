"""What a rule found, before it is put into words."""

from dataclasses import dataclass

import numpy as np

from hpcbench.analysis.finding import Level
from hpcbench.records.readings.reading import Reading, Rule


@dataclass(frozen=True)
class Breach:
    reading: Reading
    rule: Rule
    # These are by node and part.
    parts: np.ndarray
    values: np.ndarray
    expected: float | str | None = None
    # Why it may be no fault, which lowers a `fail` to a `watch`.
    doubt: str = ""
    # The parts disagree, and no value is clearly the right one.
    divided: bool = False

    @property
    def level(self) -> Level:
        return "watch" if self.rule.level == "fail" and (self.doubt or self.divided) else self.rule.level
