"""Which unlabelled case to hand out next."""

import random
import time
from collections.abc import Callable, Mapping, Sequence

LEASE_SECONDS = 30 * 60
SCORING_SECONDS = 4.0

STRATEGIES = {
    "uncertainty": "The case whose proposal the model is least sure of",
    "random": "Any unlabelled case",
}


def available(unlabelled: Sequence[str], handed_out: Mapping[str, float]) -> list[str]:
    """Cases that nobody was given lately, in random order; if there is none, the one that was given longest ago."""
    free = [case for case in unlabelled if handed_out[case] < time.time() - LEASE_SECONDS]
    return random.sample(free, len(free)) or sorted(unlabelled, key=handed_out.__getitem__)[:1]


def least_certain(cases: Sequence[str], known: Mapping[str, float], score: Callable[[str], float]) -> str:
    """Cases without a score are scored for a few seconds a call, so that a large folder keeps nobody waiting."""
    scores = {case: known[case] for case in cases if case in known}
    deadline = time.monotonic() + SCORING_SECONDS
    for case in cases:
        if case not in scores and (not scores or time.monotonic() < deadline):
            scores[case] = score(case)
    return max(scores, key=scores.__getitem__)
