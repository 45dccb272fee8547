"""The statistics of agreement, against published worked examples."""

import numpy as np
import pytest

from lungseg_app.evaluation.agreement import bland_altman, clustered_mean, icc, kappa, repeatability
from lungseg_app.evaluation.consensus import shared_lesions
from lungseg_app.evaluation.estimates import Estimate


def figures(estimate):
    return estimate.mean, estimate.low, estimate.high


def test_limits_of_agreement_are_those_of_bland_and_altmans_peak_flow_meters():
    """Lancet 1986, 1:307. The paper's limits lie 2 deviations from the mean, and ours 1.96."""
    large = [494, 395, 516, 434, 476, 557, 413, 442, 650, 433, 417, 656, 267, 478, 178, 423, 427]
    mini = [512, 430, 520, 428, 500, 600, 364, 380, 658, 445, 432, 626, 260, 477, 259, 350, 451]
    found, inward = bland_altman(np.subtract(large, mini)), 0.04 * 38.8
    assert figures(found.bias) == pytest.approx((-2.1, -22.0, 17.8), abs=0.1)
    assert figures(found.lower) == pytest.approx(np.add((-79.7, -114.3, -45.1), inward), abs=0.2)
    assert figures(found.upper) == pytest.approx(np.subtract((75.5, 40.9, 110.1), inward), abs=0.2)


def test_the_icc_is_that_of_shrout_and_fleiss_four_judges():
    """Psychological Bulletin 1979, 86:420, table 2. The interval is the one that R's psych package gives for it."""
    ratings = [[9, 2, 5, 8], [6, 1, 3, 2], [8, 4, 6, 8], [7, 1, 2, 6], [10, 5, 6, 9], [6, 2, 4, 7]]
    assert figures(icc(ratings)) == pytest.approx((0.29, 0.019, 0.76), abs=0.002)


def pairs_of(table):
    return [(str(row), str(column)) for (row, column), count in np.ndenumerate(table) for _ in range(count)]


def test_kappa_is_that_of_cohens_and_of_fleiss_tables():
    """Educational and Psychological Measurement 1960, 20:37; Statistical Methods for Rates and Proportions."""
    assert kappa(pairs_of([[88, 14, 18], [10, 40, 10], [2, 6, 12]])).mean == pytest.approx(0.492, abs=5e-4)
    found = kappa(pairs_of([[75, 1, 4], [5, 4, 1], [0, 0, 10]]))
    assert found.mean == pytest.approx(0.68, abs=0.005)
    assert (found.high - found.low) / 2 / 1.96 == pytest.approx(0.087, abs=0.001)


def test_a_share_has_newcombes_interval():
    """Statistics in Medicine 1998, 17:857, method 3."""
    assert figures(Estimate.share(81, 263))[1:] == pytest.approx((0.2553, 0.3662), abs=1e-4)


def test_a_patients_many_lesions_narrow_no_interval():
    values = list(zip("abcde", (0.6, 0.7, 0.9, 0.8, 0.75), strict=True))
    expected = figures(Estimate.of(value for _, value in values))
    assert figures(clustered_mean(values)) == pytest.approx(expected) == figures(clustered_mean(values * 20))


def test_two_scans_differ_by_less_than_the_repeatability_95_times_in_100():
    volumes = np.random.default_rng(0).normal(1, 0.04, (4000, 2)) * np.linspace(50, 900, 4000)[:, None]
    differences = 100 * np.abs(np.diff(volumes)[:, 0]) / volumes.mean(axis=1)
    assert np.mean(differences < repeatability(volumes).mean) == pytest.approx(0.95, abs=0.01)


@pytest.mark.parametrize("seed", range(40))
def test_few_or_equal_values_give_a_finite_figure_or_none(seed):
    rng = np.random.default_rng(seed)
    values = rng.integers(1, 2 + seed % 3, (rng.integers(5), 2))
    limits = bland_altman(np.diff(values)[:, 0])
    for found in (icc(values), kappa([tuple(map(str, row)) for row in values]), limits and limits.lower):
        assert not found or np.isfinite([each for each in figures(found) if each is not None]).all()


@pytest.mark.parametrize("readers", [2, 3, 4, 5])
def test_the_majority_lies_between_the_readers_whatever_their_order(readers):
    distances = np.linalg.norm(np.indices((1, 41, 41)).T - (0, 20, 20), axis=-1).T
    masks = [distances < radius for radius in np.linspace(8, 16, readers)]
    outlines = [shared_lesions(order)[0].majority(np.ones(3)) for order in (masks, masks[::-1])]
    assert np.array_equal(*outlines) and np.sqrt(outlines[0].sum() / np.pi) == pytest.approx(12, abs=0.4)
