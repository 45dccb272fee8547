"""Means with their confidence intervals."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit


@dataclass(frozen=True)
class Estimate:
    """A mean over ``count`` independent values. One value has no interval."""

    mean: float
    low: float | None
    high: float | None
    count: int

    @classmethod
    def of(cls, values: Iterable[float], level: float = 0.95) -> Estimate:
        """By Student's t."""
        array = np.fromiter(values, float)
        mean, count = float(array.mean()), len(array)
        if count < 2:
            return cls(mean, None, None, count)
        half = float(stdtrit(count - 1, (1 + level) / 2) * array.std(ddof=1) / np.sqrt(count))
        return cls(mean, mean - half, mean + half, count)

    @classmethod
    def by_patient(cls, values: Iterable[tuple[str, float]], level: float = 0.95) -> Estimate:
        """A patient's cases are not independent, so their mean counts as one value."""
        grouped = defaultdict(list)
        for patient, value in values:
            grouped[patient].append(value)
        return cls.of(map(np.mean, grouped.values()), level)

    @classmethod
    def share(cls, count: int, total: int) -> Estimate:
        """With Wilson's interval."""
        from scipy.stats import binomtest

        low, high = binomtest(count, total).proportion_ci(method="wilson")
        return cls(count / total, float(low), float(high), total)

    def times(self, factor: float) -> Estimate:
        low, high = (None if each is None else each * factor for each in (self.low, self.high))
        return Estimate(self.mean * factor, low, high, self.count)

    @property
    def is_above_zero(self) -> bool:
        return self.low is not None and self.low > 0

    @property
    def is_below_zero(self) -> bool:
        return self.high is not None and self.high < 0

    def __format__(self, spec: str) -> str:
        interval = "" if self.low is None else f" ({self.low:{spec}} to {self.high:{spec}})"
        return f"{self.mean:{spec}}{interval}"
