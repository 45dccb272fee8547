"""Marking a still or a clip unprompted.

A clip is looked at in key frames. A candidate is a track through them, and is marked throughout or not at all.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from itertools import batched

import cv2
import numpy as np
from scipy import ndimage

from lungseg_app.imaging import Image, Mask
from lungseg_app.imaging.components import bounds, deepest, dice, joined, middle, parts, size, start, whole
from lungseg_app.imaging.image import NOMINAL_FRAME_MS
from lungseg_app.imaging.sector import Sector
from lungseg_app.models.model import Finding, Proposal, uncertainty_of
from lungseg_app.models.network import Network
from lungseg_app.models.outlining import Crop, Outline, Outliner
from lungseg_app.models.prompts import Point, as_point
from lungseg_app.models.regions import Patch, Region
from lungseg_app.models.runtime import crops_at_once
from lungseg_app.models.subpleural import samples
from lungseg_app.models.subpleural.frames import small_raster

KEY_FRAME_MS, MAX_STRIDE, STEADYING_KEY_FRAMES = 80, 4, 0.75
MIN_CANDIDATE_PIXELS = 8
# The global stage's box may be wrong, so the local stage gets more around it than a fitted crop would give.
CONTEXT = 1.25
# A lesion stays in view for so long, and keeps its shape for so long.
LASTING_MS, SHAPE_MS = 750, 250
# Shares of a track's best surety, and of its largest piece.
CLEAR, CRUMB = 0.4, 0.1
# A patch with this share of one grey level has no echoes. The darkest real lesion that was trained on has 0.65.
BLANK = 0.66
# Probabilities are kept as bytes, which a long clip can afford.
SURE, HALF = 254, 127


@dataclass(frozen=True)
class Thresholds:
    """The probabilities from which there is a ``candidate`` and at a lesion's ``border``.

    Healthy lung has many small dark patches. Under ``small_share`` of the frame, both stages must be much surer.
    """

    candidate: float = 0.3
    small_share: float = 0.015
    border: float = 0.5


@dataclass(frozen=True, eq=False)
class Sighting:
    """A candidate in one key frame: its probabilities, how sure both stages are of it, and how much they disagree."""

    key: int
    scores: Patch
    surety: float
    disagreement: float

    def overlap(self, other: Sighting) -> float:
        window = joined([self.scores.window, other.scores.window])
        return dice(self.scores.within(window) > HALF, other.scores.within(window) > HALF)


class Proposing:
    def __init__(self, image: Image, locator: Network, outliner: Outliner, thresholds: Thresholds) -> None:
        self._image, self._locator, self._outliner, self._thresholds = image, locator, outliner, thresholds
        self._sector, frame_ms = Sector.of(image), image.frame_ms or NOMINAL_FRAME_MS
        self._stride = int(np.clip(round(KEY_FRAME_MS / frame_ms), 1, MAX_STRIDE))
        self._keys, self._key_ms = range(0, len(image.voxels), self._stride), self._stride * frame_ms
        self._frame = lru_cache(maxsize=1)(partial(small_raster, image, sector=self._sector))
        self._shape = self._frame(0).voxels.shape
        self._grid = Region.whole(self._shape, locator.shape[1:])

    @cached_property
    def maps(self) -> np.ndarray:
        """The global stage's, steadied over time. A still is also seen mirrored, and so is every other key frame."""
        looks = [0, 0] if len(self._keys) == 1 else self._keys
        maps = np.empty((len(looks), *self._grid.shape), np.uint8)
        for batch in batched(enumerate(looks), 2 * crops_at_once(), strict=False):
            pictures = np.stack([samples.picture(self._frame(index), self._grid) for _, index in batch])
            pictures[1::2] = pictures[1::2, ..., ::-1]
            maps[[position for position, _ in batch]] = np.rint(SURE * self._locator(pictures)[:, 0])
        maps[1::2] = maps[1::2, :, ::-1]
        if len(self._keys) == 1:
            return maps.mean(axis=0, keepdims=True).astype(np.uint8)
        return ndimage.gaussian_filter1d(maps, STEADYING_KEY_FRAMES, axis=0, mode="nearest")

    def tracks(self, threshold: float) -> list[list[Sighting]]:
        least = SURE * min(self._thresholds.candidate, max(threshold, 0.05))
        found = []
        for window, track in parts(self.maps > least):
            heats = (
                (key, Patch(window[1:], section * self.maps[key][window[1:]] / np.float32(SURE)))
                for key, section in enumerate(track, window[0].start)
                if np.count_nonzero(section) >= MIN_CANDIDATE_PIXELS
            )
            sightings: list[Sighting] = []
            for batch in batched(heats, crops_at_once(), strict=False):
                crops = [self._crop(*each) for each in batch]
                outlines = self._outliner.look(crops, careful=len(self._keys) == 1)
                sightings += map(self._sighting, *zip(*batch, strict=True), crops, outlines, strict=True)
            found += [sightings] if sightings else []
        return found

    def proposal(self, threshold: float) -> Proposal:
        tracks = self.tracks(threshold)
        confidences = list(map(self.confidence, tracks))
        scores, findings, disagreements = np.zeros((len(self._keys), *self._shape), np.uint8), [], []
        for track, confidence in zip(tracks, confidences, strict=True):
            if confidence >= threshold:
                findings += [Finding(point, confidence) for point in self._draw(track, scores)]
                disagreements += [sighting.disagreement for sighting in track]
        mask = self._mask(scores)
        findings = [finding for finding in findings if mask.voxels[finding.point]]
        return Proposal(mask, tuple(findings), uncertainty_of(confidences, disagreements))

    def confidence(self, track: list[Sighting]) -> float:
        """Its mean surety over its best stretch, less where its shape changes: healthy lung slides and flickers."""
        span = max(1, min(round(LASTING_MS / self._key_ms), -(-len(self._keys) // 2)))
        by_key, lag = {each.key: each for each in track}, max(1, round(SHAPE_MS / self._key_ms))
        sureties = np.zeros(len(self._keys))
        for key, sighting in by_key.items():
            others = [by_key[other] for other in (key - lag, key + lag) if other in by_key]
            sureties[key] = sighting.surety * max(map(sighting.overlap, others), default=1.0) ** 0.5
        return float(np.convolve(sureties, np.ones(span) / span).max())

    def _crop(self, key: int, heat: Patch) -> Crop:
        """A candidate's enlarged box, for the local stage."""
        frame, framing = self._frame(self._keys[key]), self._outliner.framing
        core = bounds(heat.values > 0.5 * heat.values.max())
        centre = self._grid.to_raster(start(heat.window) + middle(core))
        sides = CONTEXT * framing.sides(size(core) * self._grid.step * frame.spacing)
        return Crop(frame, framing.region(centre, sides, frame.spacing))

    def _sighting(self, key: int, heat: Patch, crop: Crop, outline: Outline) -> Sighting:
        """On real lung the two stages go wrong in different places, so their maps are averaged."""
        local, peak = outline.probability, float(heat.values.max())
        coarse = self._grid.paste(heat.within(whole(self._grid.shape)), self._shape, local.window).values
        apart = float(np.abs(local.values - coarse).sum() / (np.maximum(local.values, coarse).sum() + 1))
        # Whether there is a lesion is decided for the whole track, so an unsure frame still gets a whole outline.
        mean = (local.values + coarse) / max((local.values + coarse).max(), 0.1)
        scores = np.ceil(SURE * np.minimum(mean / (2 * self._thresholds.border), 1)).astype(np.uint8)
        share = np.count_nonzero(heat.values > 0.5 * peak) / np.prod(self._grid.shape)
        surety = float((peak * outline.confidence) ** (0.5 + 4 * np.exp(-share / self._thresholds.small_share)))
        greys = np.bincount(crop.raster.voxels[local.window][scores > HALF], minlength=1)
        has_echoes = greys.max() <= BLANK * greys.sum()
        return Sighting(key, Patch(local.window, scores), surety * has_echoes, max(outline.uncertainty, apart))

    def _draw(self, track: list[Sighting], scores: np.ndarray) -> Iterator[Point]:
        """From its first clear sighting to its last, steadied, and less crumbs. Gives a voxel in each piece."""
        sureties = np.array([each.surety for each in track])
        clear = np.flatnonzero(sureties >= CLEAR * sureties.max())
        window, own = joined([each.scores.window for each in track]), np.zeros_like(scores)
        for each in track[clear[0] : clear[-1] + 1]:
            own[each.key][each.scores.window] = each.scores.values
        own = ndimage.gaussian_filter1d(own[:, *window], STEADYING_KEY_FRAMES, axis=0, mode="nearest")
        pieces = parts(own > HALF)
        largest = max((np.count_nonzero(piece) for _, piece in pieces), default=0)
        for inner, piece in pieces:
            if np.count_nonzero(piece) < CRUMB * largest:
                own[inner][piece] = HALF - 1
                continue
            key = int(np.count_nonzero(piece, axis=(1, 2)).argmax())
            centre = start(window) + start(inner)[1:] + deepest(piece[key], np.ones(2))
            on_sector = Region.whole(self._sector.inside.shape, self._shape).to_raster(centre)
            yield self._keys[inner[0].start + key], *as_point(start(self._sector.window) + on_sector)
        np.maximum(scores[:, *window], own, out=scores[:, *window])

    def _mask(self, scores: np.ndarray) -> Mask:
        """The frames between two key frames are interpolated."""
        mask, sector = Mask.empty(self._image.geometry), self._sector
        for index, frame in enumerate(mask.voxels):
            key, beyond = divmod(index, self._stride)
            if (pair := scores[key : key + 2]).max() > HALF:
                mean = cv2.addWeighted(pair[0], 1 - beyond / self._stride, pair[-1], beyond / self._stride, 0)
                frame[sector.window] = (cv2.resize(mean, sector.inside.shape[::-1]) > HALF) & sector.inside
        return mask
