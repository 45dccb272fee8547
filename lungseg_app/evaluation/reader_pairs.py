"""Two readers' agreement: on one case, and summed up over all that both have read."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from lungseg_app.evaluation.agreement import Limits, bland_altman, clustered_mean, icc, kappa
from lungseg_app.evaluation.estimates import Estimate
from lungseg_app.imaging import Modality
from lungseg_app.imaging.components import ball_diameter


@dataclass(frozen=True)
class Match:
    """A lesion that both marked: its two volumes or areas, the distances between its outlines, and its ratings."""

    sizes: tuple[float, float]
    assd: float | None
    mssd: float | None
    ratings: dict[str, tuple[str, str]]


@dataclass(frozen=True)
class Comparison:
    """``alone`` counts the lesions that only the first, and only the second, marked."""

    readers: tuple[str, str]
    with_model: bool
    unit: str
    dice: float
    alone: tuple[int, int]
    matches: tuple[Match, ...]


@dataclass(frozen=True)
class Rated:
    """``same`` is the share of lesions that both gave one value."""

    same: Estimate
    kappa: Estimate | None


@dataclass(frozen=True)
class PairAgreement:
    """Differences are the first reader's value less the second's. ``size`` is the volume or area, in per cent.

    ``detection`` is the share of the lesions that either marked which both did.
    """

    readers: tuple[str, str]
    with_model: bool
    modality: Modality
    unit: str
    cases: int
    dice: Estimate | None
    assd: Estimate | None
    mssd: Estimate | None
    both: int
    alone: tuple[int, int]
    detection: Estimate | None
    diameter_limits: Limits | None
    diameter_icc: Estimate | None
    size_limits: Limits | None
    size_icc: Estimate | None
    attributes: dict[str, Rated]
    diameters: list[tuple[float, float]]

    @classmethod
    def of(cls, modality: Modality, cases: Sequence[tuple[str, Comparison]]) -> PairAgreement:
        """Each comparison comes with its patient."""
        first, matches = cases[0][1], [(patient, match) for patient, each in cases for match in each.matches]
        alone = sum(each.alone[0] for _, each in cases), sum(each.alone[1] for _, each in cases)
        diameter = ball_diameter if modality is Modality.CT else lambda area: float(np.sqrt(4 * area / np.pi))
        sizes = [match.sizes for _, match in matches]
        diameters, ratings = [(diameter(a), diameter(b)) for a, b in sizes], defaultdict(list)
        for name, pair in (item for _, match in matches for item in match.ratings.items()):
            ratings[name].append(pair)
        return cls(
            *(first.readers, first.with_model, modality, first.unit, len(cases)),
            dice=clustered_mean([(patient, each.dice) for patient, each in cases], (0, 1)),
            assd=clustered_mean([(patient, m.assd) for patient, m in matches if m.assd is not None], (0, np.inf)),
            mssd=clustered_mean([(patient, m.mssd) for patient, m in matches if m.mssd is not None], (0, np.inf)),
            both=len(matches),
            alone=alone,
            detection=Estimate.share(len(matches), total) if (total := len(matches) + sum(alone)) else None,
            diameter_limits=bland_altman([a - b for a, b in diameters]),
            diameter_icc=icc(diameters),
            size_limits=bland_altman([200 * (a - b) / (a + b) for a, b in sizes]),
            size_icc=icc(sizes),
            attributes={
                name: Rated(Estimate.share(sum(a == b for a, b in pairs), len(pairs)), kappa(pairs))
                for name, pairs in ratings.items()
            },
            diameters=diameters,
        )

    @property
    def title(self) -> str:
        return f"{' and '.join(self.readers)}, {self.modality}{', sizes in pixels' * (self.unit != 'mm')}"

    def lines(self) -> Iterator[tuple[str, str]]:
        """As people read them."""
        size, unit = "Volume" if self.modality is Modality.CT else "Area", self.unit
        only = ", ".join(f"{count} only {reader}" for reader, count in zip(self.readers, self.alone, strict=True))
        figures = [
            ("Dice", self.dice, ".3f"),
            (f"Mean surface distance, {unit}", self.assd, ".2f"),
            (f"Largest surface distance, {unit}", self.mssd, ".2f"),
            ("Lesions that both marked", self.detection, ".0%"),
        ]
        for name, measure, limits, correlation, spec in (
            ("Diameter", unit, self.diameter_limits, self.diameter_icc, "+z.2f"),
            (size, "%", self.size_limits, self.size_icc, "+z.1f"),
        ):
            figures += [
                (f"{name}: mean difference, {measure}", limits.bias if limits else None, spec),
                (f"{name}: lower limit, {measure}", limits.lower if limits else None, spec),
                (f"{name}: upper limit, {measure}", limits.upper if limits else None, spec),
                (f"{name}: ICC", correlation, ".3f"),
            ]
        yield from (("Cases", str(self.cases)), ("Lesions", f"{self.both} both, {only}"))
        yield from ((heading, f"{value:{spec}}" if value else "too few") for heading, value, spec in figures)
        for name, rated in self.attributes.items():
            value = f"{rated.kappa:z.2f}" if rated.kappa else "undefined"
            yield f"Kappa for {name.replace('_', ' ')}", f"{value}; same in {rated.same.mean:.0%} of {rated.same.count}"


@dataclass(frozen=True)
class Agreement:
    """``dice`` is the mean over cases of the mean over pairs of people."""

    dice: float | None
    cases: int
    pairs: list[PairAgreement]
    remarks: list[str]
    problems: list[str]

    @property
    def headline(self) -> str:
        if self.dice is None:
            return "No case has been read independently by two people."
        return f"Readers agree at Dice {self.dice:.3f}, over {self.cases} case{'s' * (self.cases != 1)}."
