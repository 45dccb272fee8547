"""What a case costs its reader, by the model version that proposed its mask."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from statistics import median
from typing import Any

from scipy.stats import quantile_test

from lungseg_app.evaluation.estimates import Estimate
from lungseg_app.store.record import Record
from lungseg_app.store.revisions import FINAL, Reading


def first_readings(records: Iterable[Record]) -> list[Reading]:
    """Those that started straight from a model's proposal. A later edit of a reading says nothing of the model."""
    return [
        reading
        for record in records
        for reading in record.of_kind(Reading)
        if reading.tag == FINAL
        and (proposal := reading.proposal)
        and reading.started_from == proposal.number
        and proposal.maker.version is not None
    ]


def by_version(readings: Iterable[Reading], agreements: Mapping[int, float]) -> list[dict[str, Any]]:
    """With 95 % intervals. ``agreements`` gives a clip's Dice on its checked frames."""
    grouped = defaultdict(list)
    for reading in readings:
        assert reading.proposal
        is_unchanged = reading.holds(reading.proposal.mask) or agreements.get(reading.number) == 1
        grouped[reading.proposal.maker.version or 0].append((reading, is_unchanged))
    return [
        {
            "version": version,
            "cases": len(own),
            "seconds": _median([reading.seconds for reading, _ in own if reading.seconds is not None]),
            "clicks": _mean([reading.clicks for reading, _ in own if reading.clicks is not None]),
            "unchanged": _share(sum(is_unchanged for _, is_unchanged in own), len(own)),
        }
        for version, own in sorted(grouped.items())
    ]


def _figure(value: float, low: float | None, high: float | None) -> dict[str, float | None]:
    """Too few cases give no interval."""
    is_known = low is not None and high is not None and math.isfinite(low + high)
    return {"value": value, "low": max(0.0, low or 0) if is_known else None, "high": high if is_known else None}


def _median(values: list[float]) -> dict[str, float | None] | None:
    """A reader who is called away leaves a case open, which would swamp a mean."""
    return _figure(median(values), *map(float, quantile_test(values).confidence_interval())) if values else None


def _mean(values: list[int]) -> dict[str, float | None] | None:
    return _figure((mean := Estimate.of(values)).mean, mean.low, mean.high) if values else None


def _share(count: int, total: int) -> dict[str, float | None]:
    return _figure((share := Estimate.share(count, total)).mean, share.low, share.high)
