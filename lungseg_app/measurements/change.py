"""A nodule's change between two scans."""

import math
from dataclasses import dataclass

# BTS and NELSON call a change in volume growth from here. Two scans of a stable nodule differ by about as much.
LIMIT_PERCENT = 25.0


@dataclass(frozen=True)
class Change:
    """Only growth has a doubling time."""

    words: str
    percent: float | None = None
    doubling_days: float | None = None

    @classmethod
    def between(cls, earlier_mm3: float, later_mm3: float, days: int) -> Change:
        percent = 100 * (later_mm3 / earlier_mm3 - 1)
        if abs(percent) < LIMIT_PERCENT:
            return cls("no change", percent)
        if percent < 0:
            return cls("shrinkage", percent)
        return cls("growth", percent, days * math.log(2) / math.log(later_mm3 / earlier_mm3) if days else None)

    def __str__(self) -> str:
        percent = "" if self.percent is None else f" ({self.percent:+z.0f} %)"
        return self.words + percent + (f", doubling in {self.doubling_days:.0f} days" if self.doubling_days else "")


FIRST, NEW, VANISHED, NOT_SHOWN = Change(""), Change("new"), Change("vanished", -100.0), Change("outside this scan")
