"""Outlining a patient's earlier nodules afresh in a later scan."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np
from scipy import ndimage

from lungseg_app.imaging import Image, Mask
from lungseg_app.imaging.components import (
    ball_diameter,
    block,
    bounds,
    centroid,
    deepest,
    indices_in,
    parts,
    size,
    start,
    widened,
)
from lungseg_app.labelling.pairing import Track, paired
from lungseg_app.measurements import ct, measure, voxels_of
from lungseg_app.measurements.change import Change
from lungseg_app.measurements.growth import Growth, growth
from lungseg_app.models.model import Proposal, Segmenter
from lungseg_app.models.prompts import Point, Prompt, as_point
from lungseg_app.models.regions import Patch

# A fit that leaves more unexplained is of a nodule that has changed its shape or density, or has gone.
MAX_MISFIT, LEAST_RATIO = 0.16, 0.25
# Failing a fit, an outline is the earlier lesion if it keeps this share of its contrast, and about its diameter.
LEAST_CONTRAST, DIAMETER_RATIOS = 0.6, (0.75, 2.0)
# The measured volume jumps where a faint nodule begins to count as solid, so several shapes may have to be tried.
# Each is the model's outline by this share and the earlier one by the rest, and prefers dense voxels by so much.
SHAPES, SEARCH_STEPS = ((0.45, 2e-4), (0.45, 8e-4), (0.1, 1e-5), (0.8, 1e-5), (0.45, -8e-4)), 7


def prompted(
    model: Segmenter,
    image: Image,
    proposal: Proposal,
    tracks: Sequence[Track],
    outline_of: Callable[[Track], tuple[Image, Patch]],
) -> Proposal:
    """With each earlier lesion that is still there, whether or not the model found it unprompted."""
    lesions, mask = measure(image, proposal.mask), Mask(proposal.mask.voxels.copy(), image.geometry)
    marks = voxels_of(lesions, proposal.mask)
    found = {track: Patch(*marks[position]) for position, track in paired(tracks, image, lesions).items()}
    for track in (track for track in tracks if track.place):
        if not (fresh := found.get(track)):
            if track.vanished or mask.voxels[point := _densest(image, track)]:
                continue
            fresh = _tight(model.lesion(image, Prompt(inside=(point,))))
        earlier, before = outline_of(track)
        fit = _growth(earlier, before, image, fresh, track)
        if fit.misfit > MAX_MISFIT or fit.ratio < LEAST_RATIO:
            # The model may outline this nodule otherwise than its reader did, so it is compared with itself.
            own = _tight(model.lesion(earlier, Prompt(inside=(_middle(earlier, before),))))
            if not (own.values.any() and (track in found or _is_like(earlier, own, image, fresh))):
                continue
            centre = image.geometry.to_world(centroid(fresh.window, fresh.values))
            fit = _checked(fit, _volume(image, fresh) / _volume(earlier, own), centre)
        mask.voxels[fresh.window] &= ~fresh.values | (track not in found)
        _add_apart(mask, _of_volume(image, fresh, _scaled(earlier, before, image, fit), track.volume * fit.ratio))
    near_misses = tuple(each for each in proposal.near_misses if not mask.voxels[each.point])
    return replace(proposal, mask=mask, near_misses=near_misses)


def _checked(fit: Growth, ratio: float, centre: np.ndarray) -> Growth:
    """A poor fit stands only if the ``ratio`` of two outlines says the same: growth, shrinkage or no change."""
    is_borne_out = (
        fit.ratio > LEAST_RATIO and Change.between(1, fit.ratio, 0).words == Change.between(1, ratio, 0).words
    )
    return fit if is_borne_out else replace(fit, ratio=ratio, centre=centre)


def _middle(image: Image, lesion: Patch) -> Point:
    return as_point(start(lesion.window) + deepest(lesion.values, image.geometry.spacing))


def _add_apart(mask: Mask, lesion: Patch) -> None:
    """Two outlines that touched would be measured as one lesion that has grown, and one that has vanished."""
    around = widened(lesion.window, 1, mask.voxels.shape)
    pieces = parts(lesion.within(around) & ~ndimage.maximum_filter(mask.voxels[around], 3))
    if pieces:
        inner, part = max(pieces, key=lambda item: np.count_nonzero(item[1]))
        mask.voxels[around][inner] |= part


def _tight(lesion: Patch) -> Patch:
    inner = bounds(lesion.values)
    return Patch(block(start(lesion.window) + start(inner), size(inner)), lesion.values[inner])


def _volume(image: Image, lesion: Patch) -> float:
    return float(np.count_nonzero(lesion.values) * image.geometry.spacing.prod())


def _densest(image: Image, track: Track) -> Point:
    """Of the voxels that the registration may have meant."""
    spacing, reach, place = image.geometry.spacing, 1.5 + track.diameter / 6, np.array(track.place)
    window = widened(block(place, np.ones(3)), np.ceil(2 * reach / spacing).astype(int), image.voxels.shape)
    smooth = ndimage.gaussian_filter(image.voxels[window].clip(-1024, 100), 0.6 * reach / spacing, output=np.float32)
    points = indices_in(window)
    return as_point(points[np.argmax(smooth.ravel() - 100 * np.square((points - place) * spacing / reach).sum(axis=1))])


def _growth(earlier: Image, before: Patch, image: Image, fresh: Patch, track: Track) -> Growth:
    """The better of the fits that start from the registration's place, and from the model's outline."""
    starts = [(np.array(track.place), 1.0)]
    if volume := _volume(image, fresh):
        starts.append((centroid(fresh.window, fresh.values), volume / _volume(earlier, before)))
    fits = (growth(earlier, before.window, before.values, image, image.geometry.to_world(at), r) for at, r in starts)
    return min(fits, key=lambda fit: fit.misfit)


def _is_like(earlier: Image, before: Patch, image: Image, fresh: Patch) -> bool:
    ratio = ball_diameter(_volume(image, fresh)) / ball_diameter(_volume(earlier, before))
    is_of_its_size = DIAMETER_RATIOS[0] <= ratio <= DIAMETER_RATIOS[1]
    return is_of_its_size and _contrast(image, fresh) >= LEAST_CONTRAST * _contrast(earlier, before)


def _contrast(image: Image, lesion: Patch) -> float:
    """How much denser its denser half is than the lung around it."""
    around = widened(lesion.window, np.ceil(4 / image.geometry.spacing).astype(int), image.voxels.shape)
    values = image.voxels[around].clip(-1024, 100)
    return float(np.quantile(values[lesion.within(around)], 0.75) - np.quantile(values, 0.25))


def _scaled(earlier: Image, before: Patch, image: Image, fit: Growth) -> Patch:
    """The share of each voxel of the later scan that the earlier outline fills, once moved and enlarged."""
    radius = np.linalg.norm(size(before.window) * earlier.geometry.spacing) * np.cbrt(fit.ratio) * 0.6 + 3
    middle = np.clip(np.rint(image.geometry.to_index(fit.centre)), 0, np.subtract(image.voxels.shape, 1))
    reach = np.ceil(radius / image.geometry.spacing).astype(int)
    window = widened(block(middle, np.ones(3)), reach, image.voxels.shape)
    points = image.geometry.to_world(indices_in(window))
    there = earlier.geometry.to_index(fit.earlier(points)) - start(before.window)
    shares = ndimage.map_coordinates(before.values, there.T, np.float32, order=1, mode="grid-constant")
    return Patch(window, shares.reshape(size(window)))


def _of_volume(image: Image, fresh: Patch, scaled: Patch, volume: float) -> Patch:
    """The model's outline with its border moved, towards the earlier one, until it measures ``volume``."""
    window, best = scaled.window, (np.inf, fresh)
    for share, density in SHAPES:
        blend = share * fresh.within(window) + (1 - share) * scaled.values
        score = ndimage.gaussian_filter(blend, 0.6 / image.geometry.spacing)
        for tried in _bisected(
            image, Patch(window, score * (1 + density * image.voxels[window].clip(-1000, 0))), volume
        ):
            best = min(best, tried, key=lambda each: each[0])
            if best[0] < 0.01:
                break
        if best[0] < 0.03:
            break
    return best[1]


def _bisected(image: Image, score: Patch, volume: float) -> Iterator[tuple[float, Patch]]:
    """Outlines at levels of the score, each with the share by which it misses the ``volume``."""
    ranked, count = np.sort(score.values[score.values > 0.02])[::-1], volume / image.geometry.spacing.prod()
    low, high = 0.4 * count, 2.5 * count
    for _ in range(SEARCH_STEPS * bool(ranked.size)):
        count = np.sqrt(low * high)
        level = ranked[min(int(count), len(ranked) - 1)]
        inner, part = max(parts(score.values >= level), key=lambda item: np.count_nonzero(item[1]))
        lesion = Patch(block(start(score.window) + start(inner), size(inner)), part)
        error = ct.volume_of(image, lesion.window, part) / volume - 1
        yield abs(error), lesion
        low, high = (count, high) if error < 0 else (low, count)
