"""How often the verdict promotes, when its cases are drawn from real models' results."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import permutations

import numpy as np

from benchmarks.common import table
from lungseg_app.evaluation.estimates import Estimate
from lungseg_app.evaluation.metrics import Result
from lungseg_app.retraining.verdict import Compared, Verdict

COUNTS, DRAWS = (30, 60), 400
BANDS = {-1: "Under -0.1", -0.1: "-0.1 to -0.01", -0.01: "-0.01 to 0.01", 0.01: "0.01 to 0.1", 0.1: "Over 0.1"}


def simulated_verdicts(by_model: Sequence[Sequence[Result]], patients: Sequence[str]) -> None:
    """Each model is taken for the parent of each other. The true change is that on all the cases."""
    rng, bands = np.random.default_rng(0), defaultdict(list)
    odds = 1 / np.array([patients.count(patient) for patient in patients])

    def promoted(before: Sequence[Result], after: Sequence[Result], count: int) -> float:
        verdicts = (
            Verdict([Compared("", str(place), place % 5 == 0, before[n], after[n]) for place, n in enumerate(drawn)])
            for drawn in rng.choice(len(patients), (DRAWS, count), p=odds / odds.sum())
        )
        return float(np.mean([not verdict.objection for verdict in verdicts]))

    for before, after in permutations(by_model, 2):
        gain = Estimate.by_patient((p, b.dice - a.dice) for p, a, b in zip(patients, before, after, strict=True)).mean
        bands[max(low for low in BANDS if gain >= low)].append([gain, *(promoted(before, after, n) for n in COUNTS)])
    table(
        ["True change in Dice", "Pairs of models", "Their mean", *(f"Live, of {n} patients" for n in COUNTS)],
        ([BANDS[low], len(bands[low]), *np.mean(bands[low], axis=0).tolist()] for low in sorted(bands)),
    )
