"""Which case to hand out next."""

import random
import time
from collections.abc import Callable, Mapping, Sequence

LEASE_SECONDS = 30 * 60
SCORING_SECONDS = 4.0

STRATEGIES = {
    "uncertainty": "The case whose proposal the model is least sure of",
    "random": "Any unlabelled case",
    "submitted": "A case that has been submitted, opened with its label",
}


def available(cases: Sequence[str], queue: Mapping[str, tuple[float, float]]) -> list[str]:
    """Cases that nobody was given lately or has skipped, in random order; else the one that has waited longest.

    ``queue`` says when each case was last handed out, and last skipped.
    """
    free = [case for case in cases if queue[case][0] < time.time() - LEASE_SECONDS and not queue[case][1]]
    return random.sample(free, len(free)) or sorted(cases, key=queue.__getitem__)[:1]


def least_certain(cases: Sequence[str], known: Mapping[str, float], score: Callable[[str], float]) -> str:
    """Cases without a score are scored for a few seconds a call, so that a large folder keeps nobody waiting."""
    scores = {case: known[case] for case in cases if case in known}
    deadline = time.monotonic() + SCORING_SECONDS
    for case in cases:
        if case not in scores and (not scores or time.monotonic() < deadline):
            scores[case] = score(case)
    return max(scores, key=scores.__getitem__)
