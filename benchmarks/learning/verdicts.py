"""How often the verdict promotes, when its cases are drawn from real models' results."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import permutations

import numpy as np

from benchmarks.common import table
from lungseg_app.evaluation.estimates import Estimate
from lungseg_app.evaluation.metrics import Result
from lungseg_app.retraining.verdict import Compared, Verdict

CASES, HELD_OUT, DRAWS = 30, 6, 400
BANDS = {-1: "Harmful, by over 0.02", -0.02: "Harmful, by less", 0: "Helpful, by under 0.02", 0.02: "Helpful, by more"}


def simulated_verdicts(by_model: Sequence[Sequence[Result]], patients: Sequence[str]) -> None:
    """Each model is taken for the parent of each other. The true change is that on all the cases."""
    rng, bands = np.random.default_rng(0), defaultdict(list)
    odds = 1 / np.array([patients.count(patient) for patient in patients])
    for before, after in permutations(by_model, 2):
        gain = Estimate.by_patient((p, b.dice - a.dice) for p, a, b in zip(patients, before, after, strict=True)).mean
        verdicts = (
            Verdict([Compared("", str(place), place < HELD_OUT, before[n], after[n]) for place, n in enumerate(drawn)])
            for drawn in rng.choice(len(patients), (DRAWS, CASES), p=odds / odds.sum())
        )
        bands[max(low for low in BANDS if gain >= low)].append((gain, np.mean([not v.objection for v in verdicts])))
    rows = ([BANDS[low], len(bands[low]), *np.mean(bands[low], axis=0).tolist()] for low in sorted(bands))
    table([f"Verdicts on {CASES} patients", "Pairs of models", "True change in Dice", "Share that goes live"], rows)
