"""Statistics of agreement between readers, each with its 95 % interval."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats

from lungseg_app.evaluation.estimates import Estimate

Z = float(stats.norm.ppf(0.975))


@dataclass(frozen=True)
class Limits:
    """Bland and Altman's: the mean difference, and the two limits that 95 % of differences lie within."""

    bias: Estimate
    lower: Estimate
    upper: Estimate


def bland_altman(differences: Sequence[float]) -> Limits | None:
    if (count := len(differences)) < 2:
        return None
    bias, spread = Estimate.of(differences), float(np.std(differences, ddof=1))
    half = float(stats.t.ppf(0.975, count - 1) * spread * np.sqrt(3 / count))
    limits = (bias.mean - Z * spread, bias.mean + Z * spread)
    return Limits(bias, *(Estimate(limit, limit - half, limit + half, count) for limit in limits))


def icc(ratings: ArrayLike) -> Estimate | None:
    """ICC(2,1), for the absolute agreement of single readers. A row holds one lesion's values, one from each reader.

    The interval is McGraw and Wong's.
    """
    values = np.asarray(ratings, float)
    if len(values) < 3 or not np.ptp(values):
        return None
    (n, k), centred = values.shape, values - values.mean()
    by_row, by_column = centred.mean(axis=1, keepdims=True), centred.mean(axis=0)
    rows, columns = k * np.square(by_row).sum() / (n - 1), n * np.square(by_column).sum() / (k - 1)
    error = np.square(centred - by_row - by_column).sum() / ((n - 1) * (k - 1))
    value = float((rows - error) / (rows + (k - 1) * error + k * (columns - error) / n))
    if value > 1 - 1e-12 or not rows:
        return Estimate(value, None, None, n)
    a = k * value / (n * (1 - value))
    b = 1 + a * (n - 1)
    freedom = (a * columns + b * error) ** 2 / ((a * columns) ** 2 / (k - 1) + (b * error) ** 2 / ((n - 1) * (k - 1)))
    quantiles = stats.f.ppf((0.975, 0.025), n - 1, freedom)
    low, high = n * (rows - quantiles * error) / (quantiles * (k * columns + (k * n - k - n) * error) + n * rows)
    return Estimate(value, float(low), float(high), n) if np.isfinite(low + high) else Estimate(value, None, None, n)


def kappa(pairs: Sequence[tuple[str, str]]) -> Estimate | None:
    """Cohen's. None if both readers always gave one and the same value, since chance alone then explains that."""
    from statsmodels.stats.inter_rater import cohens_kappa, to_table

    if len({value for pair in pairs for value in pair}) < 2:
        return None
    with warnings.catch_warnings(action="ignore"):
        found = cohens_kappa(to_table(np.array(pairs))[0])
    if not found.std_kappa > 1e-6:
        return Estimate(float(found.kappa), None, None, len(pairs))
    return Estimate(float(found.kappa), max(-1.0, found.kappa_low), min(1.0, found.kappa_upp), len(pairs))


def clustered_mean(
    values: Sequence[tuple[str, float]], limits: tuple[float, float] = (-np.inf, np.inf)
) -> Estimate | None:
    """The mean of all values. Its interval allows for those under one name, such as a patient's, being alike."""
    from statsmodels.regression.linear_model import OLS

    if not values:
        return None
    names, numbers = zip(*values, strict=True)
    mean = Estimate(float(np.mean(numbers)), None, None, len(values))
    if len(set(names)) < 2:
        return mean
    groups = np.unique(names, return_inverse=True)[1]
    fit = OLS(np.array(numbers), np.ones(len(values))).fit(cov_type="cluster", cov_kwds={"groups": groups}, use_t=True)
    low, high = fit.conf_int()[0].clip(*limits).tolist()
    return replace(mean, low=low, high=high)


def repeatability(measurements: Sequence[Sequence[float]]) -> Estimate | None:
    """The percentage that two volumes of one nodule differ by less than, 95 times in 100. Each row is one nodule's."""
    repeated = [np.array(own) for own in measurements if len(own) > 1]
    if not (freedom := sum(len(own) - 1 for own in repeated)):
        return None
    variance = sum(np.square(own / own.mean() - 1).sum() for own in repeated) / freedom
    value = float(100 * Z * np.sqrt(2 * variance))
    low, high = (value * np.sqrt(freedom / stats.chi2.ppf((0.975, 0.025), freedom))).tolist()
    return Estimate(value, low, high, len(repeated))
