"""From a scan's candidates to a proposal: each is scored by a close and a wide view, and outlined."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from lungseg_app.imaging import Geometry, Mask
from lungseg_app.imaging.components import ball_diameter, deepest, size, start
from lungseg_app.imaging.orientation import Axial
from lungseg_app.models.model import Finding, NearMiss, Proposal, uncertainty_of
from lungseg_app.models.nodule.anatomy import Survey
from lungseg_app.models.nodule.finder import Candidate
from lungseg_app.models.outlining import Crop, Outline, Outliner
from lungseg_app.models.prompts import Prompt, as_point
from lungseg_app.models.regions import Raster
from lungseg_app.models.runtime import crops_at_once

# The share of the threshold from which a candidate is a near miss, and that for a large one.
NEAR_SHARE, LARGE_SHARE, LARGE_MM = 0.75, 0.5, 15.0
# By diameter, the share of its score that an outline can lose to the wide view's doubt.
WIDE_VIEW_SAY = {12.0: 0.0, 18.0: 0.6}


@dataclass(frozen=True, eq=False)
class _Judged:
    """``best`` is what the more favourable view made of it. It has an outline unless that was far too little."""

    candidate: Candidate
    score: float
    best: float
    outline: Outline | None = None
    diameter_mm: float = 0.0


@dataclass(frozen=True, eq=False)
class Proposer:
    """For one axial scan. Candidates that score at least ``threshold`` are marked."""

    scan: Raster
    survey: Survey
    outliner: Outliner
    threshold: float

    def propose(self, candidates: Sequence[Candidate], axial: Axial, geometry: Geometry) -> Proposal:
        mask = Mask.empty(geometry)
        marked = axial.turn(mask.voxels)
        findings, scores, disagreements, rejected = [], [], [], []
        waiting = (candidate for candidate in candidates if not marked[candidate.point])
        while batch := list(islice(waiting, crops_at_once())):
            for judged in (each for each in self._judged(batch) if not marked[each.candidate.point]):
                scores.append(judged.score)
                if not (outline := judged.outline):
                    continue
                if judged.score < self.threshold or outline.is_empty:
                    rejected.append(judged)
                    continue
                marked[outline.mask.window] |= outline.mask.values
                centre = start(outline.mask.window) + deepest(outline.mask.values, self.scan.spacing)
                findings.append(Finding(as_point(axial.turn_point_back(centre)), judged.score))
                disagreements.append(outline.uncertainty)
        near_misses = tuple(
            NearMiss(as_point(axial.turn_point_back(np.array(point))), each.score, each.diameter_mm)
            for each in self._near_misses(rejected)
            if not marked[point := each.candidate.point]
        )
        return Proposal(mask, tuple(findings), uncertainty_of(scores, disagreements), near_misses)

    def _judged(self, batch: Sequence[Candidate]) -> Iterator[_Judged]:
        """The close view's score is the candidate's probability, times the square of the outliner's without a click.

        Those that may be near misses are outlined too, so that their size is what a click would give.
        """
        scan, outliner = self.scan, self.outliner
        crops = [Crop(scan, outliner.framing.around(candidate.window, scan.spacing)) for candidate in batch]
        close, wide = np.array([(candidate.probability, candidate.wide) for candidate in batch]).T
        least = [self._least((size(candidate.window) * scan.spacing).max()) for candidate in batch]
        # The second look can only lower the score, so it is spared where that is too low already.
        likely = np.flatnonzero(close >= least).tolist()
        close[likely] *= [outline.confidence**2 for outline in outliner.look([crops[n] for n in likely])]
        best = np.maximum(close, wide)
        clicked = {n: replace(crops[n], prompt=Prompt(inside=(batch[n].point,))) for n in likely if best[n] >= least[n]}
        outlines = dict(zip(clicked, outliner.settle(list(clicked.values())), strict=True))
        for n, candidate in enumerate(batch):
            if not (outline := outlines.get(n)):
                yield _Judged(candidate, float(close[n]), best[n])
                continue
            diameter_mm = ball_diameter(scan.spacing.prod() * max(1, np.count_nonzero(outline.mask.values)))
            say = np.interp(diameter_mm, list(WIDE_VIEW_SAY), list(WIDE_VIEW_SAY.values()))
            doubt = say and say * self.survey.doubt(outline.mask)
            # A mass is listed at the size that the wide view gave it, even if the outliner sees nothing there.
            diameter_mm = max(diameter_mm, bool(candidate.wide) * (size(candidate.window) * scan.spacing).mean())
            yield _Judged(candidate, float(close[n] * (1 - doubt)), best[n], outline, diameter_mm)

    def _least(self, size_mm: float) -> float:
        return self.threshold * (LARGE_SHARE if size_mm >= LARGE_MM else NEAR_SHARE)

    def _near_misses(self, rejected: Sequence[_Judged]) -> list[_Judged]:
        """The surest first. Candidates within one outline are one lesion."""
        kept: list[_Judged] = []
        for each in sorted(rejected, key=lambda judged: -judged.score):
            is_listed = any(other.outline and other.outline.holds(each.candidate.point) for other in kept)
            if each.best >= self._least(each.diameter_mm) and not is_listed:
                kept.append(each)
        return kept
