"""When to stop measuring, and whether the rate had settled by then."""

from collections.abc import Sequence
from math import sqrt
from statistics import fmean, linear_regression

from hpcbench.measure.settings import Measure
from hpcbench.measure.summary import BATCHES, batch_means, summarize

# Student's t for a 95% interval from five batch means.
_T_95 = 2.776
_GOAL_PCT = 1.0
# A shorter run cannot see rare stalls or slow drift, however tight its interval looks.
_LEAST_COUNTED_SECONDS = 19.0
# Each look is a chance to stop on a lucky streak, so there are few.
_LOOKS = (0.5, 0.75, 1.0)


class StoppingRule:
    """Takes windows of equal work. It sees only their seconds, so ranks that share those agree."""

    def __init__(self, settings: Measure) -> None:
        self.settings = settings
        self.seconds: list[float] = []
        self._elapsed = 0.0
        self._looks = [share * settings.duration for share in (_LOOKS if settings.stop_early else [1])]

    @property
    def warmup(self) -> int:
        if self.settings.observations is None and self.settings.warmup is None:
            return len(self.seconds) // 3
        return self.settings.warmup_windows

    def is_done_after(self, seconds: float) -> bool:
        self.seconds.append(seconds)
        if self.settings.observations is not None:
            return len(self.seconds) >= self.warmup + self.settings.observations
        self._elapsed += seconds
        if self._elapsed < self._looks[0] or len(self.seconds) <= self.warmup:
            return False
        self._looks = [look for look in self._looks if look > self._elapsed]
        long_enough = sum(self.seconds[self.warmup :]) >= _LEAST_COUNTED_SECONDS
        return not self._looks or (long_enough and not self.flags())

    def flags(self) -> list[str]:
        """Empty when the rate has settled."""
        seconds = self.seconds[self.warmup :]
        work = [1.0] * len(seconds)
        result = summarize(work, seconds)
        if result.sem_pct is None:
            # Too few windows for an interval: by plan, or because its steps are long.
            return [] if self.settings.longest_seconds < _LEAST_COUNTED_SECONDS else ["unconverged"]
        if _drifts(batch_means(work, seconds)):
            return ["unconverged", "drifting"]
        return [] if _T_95 * result.sem_pct < _GOAL_PCT else ["unconverged"]


def can_stop_early(settings: Measure) -> bool:
    """A short run always measures for all of its duration."""
    counted = _LOOKS[-2] * settings.duration * (1 if settings.warmup is not None else 2 / 3)
    return settings.observations is None and settings.stop_early and counted >= _LEAST_COUNTED_SECONDS


def _drifts(means: Sequence[float]) -> bool:
    """A trend that is both clear of the noise and large enough to matter."""
    places = [place - (BATCHES - 1) / 2 for place in range(BATCHES)]
    slope, middle = linear_regression(places, means)
    residual = sum((mean - middle - slope * place) ** 2 for place, mean in zip(places, means, strict=True))
    error = sqrt(residual / (BATCHES - 2) / sum(place**2 for place in places))
    return abs(slope) > 2.5 * error and BATCHES * abs(slope) > 0.005 * fmean(means)
