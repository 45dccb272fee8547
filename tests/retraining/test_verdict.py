"""Which evidence lets a version go live."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from lungseg_app.evaluation.metrics import Result
from lungseg_app.retraining.verdict import LEVEL, Compared, Verdict

STEADY = [0.05, 0.07, 0.04, 0.06, 0.03, 0.05]


def compared(gains, missed=0, false_marks=0, held_out=False, patient=None):
    before = Result(0.6, 1, 1)
    return [
        Compared(
            f"c{n}", patient or f"p{held_out}{n}", held_out, before, Result(0.6 + gain, 1 + missed, 1 + false_marks)
        )
        for n, gain in enumerate(gains)
    ]


@pytest.mark.parametrize(
    ("cases", "objection"),
    [
        (compared(STEADY), None),
        (compared([0] * 6, false_marks=-1), None),
        (compared([0] * 6), "not clearly better"),
        (compared([0.002] * 30), "not clearly better"),
        (compared([0.4, 0, 0, 0, 0, 0]), "not clearly better"),
        (compared([0] * 6, missed=1, false_marks=-2), "not clearly better"),
        (compared(np.negative(STEADY)), "Dice is lower"),
        (compared(STEADY, false_marks=1), "more misses and false marks"),
        (compared(STEADY * 6) + compared(np.negative(STEADY), held_out=True), "lower on the held-out cases"),
        (compared(STEADY[:4]), "too few cases"),
        (compared(STEADY * 5, patient="one"), "too few cases"),
        ([replace(case, has_lesion=False) for case in compared(STEADY)], "no case has a lesion"),
    ],
)
def test_a_version_goes_live_only_on_evidence_that_it_is_better(cases, objection):
    found = Verdict(cases).objection
    assert objection in found if objection else found is None


def test_implausible_labels_prove_nothing():
    assert "labels may be wrong" in Verdict(compared(STEADY), plausible=False).objection


def test_a_patient_with_many_cases_counts_once():
    gain = Verdict(compared(STEADY) + compared([0.1, 0.3] * 10, patient="one")).gain
    expected = stats.ttest_1samp([*STEADY, 0.2], 0).confidence_interval(LEVEL)
    assert (gain.low, gain.high, gain.count) == pytest.approx((*expected, 7))


@pytest.mark.parametrize(("true_gain", "least", "most"), [(-0.02, 0, 0.05), (0, 0, 0.07), (0.1, 0.8, 1)])
def test_over_many_runs_few_harmful_versions_go_live_and_most_helpful_ones_do(true_gain, least, most):
    """Most cases change a little, and one in eight is found or lost outright."""
    rng, shape = np.random.default_rng(0), (500, 30)
    runs = true_gain + rng.normal(0, 0.06, shape) + rng.choice([-0.5, 0, 0.5], shape, p=[1 / 16, 7 / 8, 1 / 16])
    promoted = [not Verdict(compared(gains[6:]) + compared(gains[:6], held_out=True)).objection for gains in runs]
    assert least <= np.mean(promoted) <= most
