"""Which case to hand out next."""

import random
import time
from collections.abc import Collection, Mapping, Sequence
from typing import TypeVar

Item = TypeVar("Item")
LEASE_SECONDS = 30 * 60

STRATEGIES = {
    "uncertainty": "The case whose proposal the model is least sure of",
    "random": "Any unlabelled case",
    "submitted": "A case that has been submitted, opened with its label",
}


def available(cases: Collection[str], queue: Mapping[str, tuple[float, float]]) -> list[str]:
    """Cases that nobody holds or has skipped; else the one skipped longest ago; else the one held longest.

    ``queue`` says when cases were last handed out, and last skipped.
    """
    expired = time.time() - LEASE_SECONDS
    if free := [case for case in cases if case not in queue or (queue[case][0] < expired and not queue[case][1])]:
        return free

    def rank(case: str) -> tuple[bool, float]:
        handed_out, skipped = queue[case]
        return handed_out > max(expired, skipped), handed_out

    return sorted(cases, key=rank)[:1]


def any_of(items: Sequence[Item]) -> Item:
    return random.choice(items)


def shuffled(items: Sequence[Item]) -> list[Item]:
    return random.sample(items, len(items))
