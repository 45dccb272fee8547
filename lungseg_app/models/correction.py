"""Correcting a whole mask with clicks, a box or strokes. Lesions that are not prompted stay exactly as they were."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import numpy as np
from scipy import ndimage

from lungseg_app.imaging import Image, Mask, Modality
from lungseg_app.imaging.components import Window, bounds, deepest, joined, parts, size, start, widened
from lungseg_app.models.model import Segmenter
from lungseg_app.models.prompts import Point, Prompt, as_point, check_prompt
from lungseg_app.models.regions import Patch

# A click this close to a lesion, as a share of the lesion's size, grows it instead of starting another.
GROWING_SHARE = 0.35
STROKE_REACH_MM = 10.0
STROKE_REACH_SHARE = 0.12
CLICKS_A_STROKE = 3


@dataclass
class _Lesion:
    now: Patch
    is_new: bool = False
    prompt: Prompt = field(default_factory=Prompt)


def correct(model: Segmenter, image: Image, mask: Mask, prompt: Prompt, trim_only: bool = False) -> Mask:
    """A click outside trims a lesion that has a box or a click inside, and removes any other unless ``trim_only``."""
    check_prompt(prompt, image.geometry)
    spacing = image.spacing_in_frames
    lesions = [_Lesion(Patch(*part)) for part in parts(mask.voxels)]
    if prompt.box:
        box = tuple(slice(first, last + 1) for first, last in zip(*prompt.box, strict=True))
        boxed = _Lesion(model.lesion(image, Prompt(box=prompt.box)), True, Prompt(box=prompt.box))
        lesions = [_without(lesion, boxed.now, box, image.modality) for lesion in lesions]
        lesions = [boxed, *(lesion for lesion in lesions if lesion.now.values.any())]

    for point in prompt.inside:
        nearest = min(lesions, key=lambda lesion: _gap(lesion.now, point, spacing), default=None)
        if nearest is None or _gap(nearest.now, point, spacing) > _growing_reach(nearest.now, image):
            lesions.append(_Lesion(model.lesion(image, Prompt(inside=(point,))), True, Prompt(inside=(point,))))
        else:
            nearest.prompt = nearest.prompt.with_click(point, inside=True)
    for point in prompt.outside:
        lesions = [lesion for lesion in lesions if trim_only or lesion.prompt != Prompt() or not lesion.now.at(point)]

    result = Mask.empty(image.geometry)
    for lesion in lesions:
        own = replace(lesion.prompt, outside=prompt.outside)
        contradicted = any(map(lesion.now.at, own.outside)) or not all(map(lesion.now.at, own.inside))
        outline = model.lesion(image, own, lesion.now) if contradicted else lesion.now
        if contradicted and not lesion.is_new:
            outline = _changed_at_clicks(lesion.now, outline, own)
        result.voxels[outline.window] |= outline.values
    return result


def _changed_at_clicks(before: Patch, after: Patch, prompt: Prompt) -> Patch:
    """Only the changes that the clicks are in, so that the rest of an outline stays as a reader left it."""
    window = joined([before.window, after.window]) if after.values.size else before.window
    old, new = before.within(window), after.within(window)
    values = old.copy()
    for change, clicks in ((new & ~old, prompt.inside), (old & ~new, prompt.outside)):
        numbers = Patch(window, ndimage.label(change)[0])
        values ^= np.isin(numbers.values, [number for click in clicks if (number := numbers.at(click))])
    return Patch(window, values)


def _without(lesion: _Lesion, outline: Patch, box: Window, modality: Modality) -> _Lesion:
    """A box replaces a lesion that lies mostly in it; in a clip, only on the frames that its outline reaches."""
    patch = lesion.now
    in_box = np.count_nonzero(patch.within(box))
    if modality is Modality.CT:
        replaced = np.full(len(patch.values), in_box > 0.5 * np.count_nonzero(patch.values))
    else:
        on_its_frames = np.count_nonzero(patch.within((box[0], *patch.window[1:])))
        reached = outline.within((patch.window[0], *outline.window[1:])).any(axis=(1, 2))
        replaced = reached & (in_box > 0.5 * on_its_frames)
    return replace(lesion, now=Patch(patch.window, patch.values & ~replaced[:, None, None]))


def _gap(lesion: Patch, point: Point, spacing: np.ndarray) -> float:
    if lesion.at(point):
        return 0.0
    offsets = (np.argwhere(lesion.values) + start(lesion.window) - point) * spacing
    return float(np.sqrt(np.square(offsets).sum(axis=1).min(initial=np.inf)))


def _growing_reach(lesion: Patch, image: Image) -> float:
    spacing = image.geometry.spacing
    if image.modality is Modality.CT:
        return GROWING_SHARE * float((size(lesion.window) * spacing).max()) + 1.1 * float(spacing.max())
    return GROWING_SHARE * float((size(lesion.window) * spacing)[1:].max())


def follow_strokes(
    model: Segmenter, image: Image, mask: Mask, inside: np.ndarray, outside: np.ndarray, roi: Window | None = None
) -> Mask:
    """Take strokes for clicks, and keep only the changes near them. Strokes themselves are always obeyed."""
    spacing, strokes = image.spacing_in_frames, inside | outside
    result = Mask(mask.voxels.copy(), mask.geometry)
    if not strokes.any():
        return result
    # A viewer cuts strokes out of the segment under them, which would look like a lesion with a slit in it.
    window = widened(bounds(strokes), 12, strokes.shape)
    whole = mask.voxels.copy()
    whole[window] |= strokes[window] & ndimage.minimum_filter(
        ndimage.maximum_filter(whole[window], (1, 9, 9)), (1, 9, 9)
    )
    clicks = Prompt(_clicks(inside, spacing), _clicks(outside, spacing))
    corrected = correct(model, image, Mask(whole, mask.geometry), clicks, trim_only=True).voxels

    is_ct = image.modality is Modality.CT
    reach = STROKE_REACH_MM if is_ct else STROKE_REACH_SHARE * float((strokes.shape * spacing)[1:].max())
    window = widened(bounds(strokes), np.ceil(reach / spacing).astype(int), strokes.shape)
    near = ndimage.distance_transform_edt(~strokes[window], sampling=spacing) <= reach
    if roi:
        near &= Patch(roi, np.broadcast_to(True, size(roi))).within(window)
    result.voxels[window] = (np.where(near, corrected[window], mask.voxels[window]) | inside[window]) & ~outside[window]
    return result


def _clicks(strokes: np.ndarray, spacing: np.ndarray) -> tuple[Point, ...]:
    """The middle of each stroke, then those of its voxels that are farthest from the clicks so far."""
    clicks = []
    for window, stroke in parts(strokes):
        voxels, chosen = np.argwhere(stroke), [deepest(stroke, spacing)]
        for _ in range(CLICKS_A_STROKE - 1):
            gaps = np.min([np.square((voxels - click) * spacing).sum(axis=1) for click in chosen], axis=0)
            chosen.append(voxels[gaps.argmax()])
        clicks += [as_point(start(window) + click) for click in chosen]
    return tuple(dict.fromkeys(clicks))
