"""Correcting a whole mask with clicks, a box or strokes. Lesions that are not prompted stay exactly as they were."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np
from scipy import ndimage

from lungseg_app.imaging import Image, Mask, Modality
from lungseg_app.imaging.components import Window, block, bounds, deepest, joined, parts, size, start, widened
from lungseg_app.models.model import REACH_FRAMES, Segmenter, box_frame
from lungseg_app.models.prompts import Point, Prompt, as_point, check_prompt
from lungseg_app.models.regions import Patch
from lungseg_app.models.trimming import is_middle, trimming

# A click this close to a lesion, as a share of the lesion's size, grows it instead of starting another.
GROWING_SHARE = 0.35
STROKE_REACH_MM = 10.0
STROKE_REACH_SHARE = 0.12
CLICKS_A_STROKE = 3


def correct(model: Segmenter, image: Image, mask: Mask, prompt: Prompt, checked: Collection[int] = ()) -> Mask:
    correct_in_place(model, image, voxels := mask.voxels.copy(), prompt, checked)
    return Mask(voxels, image.geometry)


def correct_in_place(
    model: Segmenter,
    image: Image,
    voxels: np.ndarray,
    prompt: Prompt,
    checked: Collection[int],
    trim_only: bool = False,
) -> None:
    """Take in the box, then each click inside, then each click outside, on the mask as the earlier ones left it.

    A click outside deletes the lesion whose middle it is at, unless that has the box or a click inside, or
    ``trim_only``. Otherwise it trims. Nothing changes a ``checked`` frame of a clip other than its own.
    """
    check_prompt(prompt, image.geometry)
    wanted = []

    def put(change: Patch, value: bool, frame: int) -> None:
        locked = set() if image.modality is Modality.CT else set(checked) - {frame}
        for index, section in enumerate(change.values, change.window[0].start):
            if index not in locked:
                voxels[index][change.window[1:]][section] = value

    if prompt.box:
        boxed = model.lesion(image, Prompt(box=prompt.box))
        for lesion in _lesions_in_reach(voxels, box_frame(prompt.box), image):
            put(_replaced(lesion, boxed, prompt.box, image.modality), False, box_frame(prompt.box))
        put(boxed, True, box_frame(prompt.box))
        wanted.append(boxed)
    for point in prompt.inside:
        if not voxels[point]:
            wanted.append(_grown(model, image, _lesions_in_reach(voxels, point[0], image), point, prompt.inside))
            put(wanted[-1], True, point[0])
    for point in prompt.outside:
        if lesion_there := _lesion_at(voxels, point):
            stays = trim_only or _is_wanted(lesion_there, prompt.inside, wanted)
            seen = _as_seen(lesion_there, point, image)
            if stays or not is_middle(seen, point, image.spacing_in_frames):
                put(trimming(model, image, seen, point, prompt.inside), False, point[0])
            else:
                put(lesion_there, False, point[0])


def prompted_frames(prompt: Prompt) -> set[int]:
    """The frames of a clip that the clicks and the box are in."""
    return {point[0] for point in (*prompt.inside, *prompt.outside)} | (
        {box_frame(prompt.box)} if prompt.box else set()
    )


def without_lesion(mask: Mask, point: Point) -> Mask:
    """The mask less the whole lesion at an array index, if one is there."""
    check_prompt(Prompt(outside=(point,)), mask.geometry)
    voxels = mask.voxels.copy()
    if lesion := _lesion_at(voxels, point):
        voxels[lesion.window] ^= lesion.values
    return replace(mask, voxels=voxels)


def _lesions(voxels: np.ndarray) -> list[Patch]:
    return [Patch(*part) for part in parts(voxels)]


def _lesions_in_reach(voxels: np.ndarray, frame: int, image: Image) -> list[Patch]:
    """In a clip, what lies in the frames that a prompt can add to."""
    if image.modality is Modality.CT:
        return _lesions(voxels)
    first = max(0, frame - REACH_FRAMES)
    near = parts(voxels[first : frame + REACH_FRAMES + 1])
    return [Patch(block(np.add(start(window), (first, 0, 0)), size(window)), part) for window, part in near]


def _lesion_at(voxels: np.ndarray, point: Point) -> Patch | None:
    return next(lesion for lesion in _lesions(voxels) if lesion.at(point)) if voxels[point] else None


def _is_wanted(lesion: Patch, clicks: Sequence[Point], outlines: Sequence[Patch]) -> bool:
    return any(map(lesion.at, clicks)) or any((lesion.within(o.window) & o.values).any() for o in outlines)


def _as_seen(lesion: Patch, point: Point, image: Image) -> Patch:
    """What a click is judged against: all of a nodule, but only the clicked frame of a lesion in a clip."""
    if image.modality is Modality.CT:
        return lesion
    window = (slice(point[0], point[0] + 1), *lesion.window[1:])
    return Patch(window, lesion.within(window))


def _grown(model: Segmenter, image: Image, lesions: Sequence[Patch], point: Point, clicks: Sequence[Point]) -> Patch:
    """A new lesion at a click, or a lesion near it with what the click adds."""
    gaps = {lesion: _gap(_as_seen(lesion, point, image), point, image.geometry.spacing) for lesion in lesions}
    nearest = min(gaps, key=gaps.__getitem__, default=None)
    if nearest is None or gaps[nearest] > _growing_reach(nearest, image):
        return model.lesion(image, Prompt(inside=(point,)))
    held = filter(_as_seen(nearest, point, image).at, clicks)
    after = model.lesion(image, Prompt(inside=(*held, point)), nearest)
    # Only the change that the click is in, so that the rest of an outline stays as a reader left it.
    window = joined([nearest.window, after.window])
    before = nearest.within(window)
    numbers = Patch(window, ndimage.label(after.within(window) & ~before)[0])
    return Patch(window, before | (numbers.values == numbers.at(point)))


def _replaced(lesion: Patch, outline: Patch, corners: tuple[Point, Point], modality: Modality) -> Patch:
    """A box replaces a lesion that lies mostly in it; in a clip, only on the frames that its outline reaches."""
    box = tuple(slice(first, last + 1) for first, last in zip(*corners, strict=True))
    in_box = np.count_nonzero(lesion.within(box))
    if modality is Modality.CT:
        replaced = np.full(len(lesion.values), in_box > 0.5 * np.count_nonzero(lesion.values))
    else:
        on_its_frames = np.count_nonzero(lesion.within((box[0], *lesion.window[1:])))
        reached = outline.within((lesion.window[0], *outline.window[1:])).any(axis=(1, 2))
        replaced = reached & (in_box > 0.5 * on_its_frames)
    return Patch(lesion.window, lesion.values & replaced[:, None, None])


def _gap(lesion: Patch, point: Point, spacing: np.ndarray) -> float:
    offsets = (np.argwhere(lesion.values) + start(lesion.window) - point) * spacing
    return float(np.sqrt(np.square(offsets).sum(axis=1).min(initial=np.inf)))


def _growing_reach(lesion: Patch, image: Image) -> float:
    spacing = image.geometry.spacing
    if image.modality is Modality.CT:
        return GROWING_SHARE * float((size(lesion.window) * spacing).max()) + 1.1 * float(spacing.max())
    return GROWING_SHARE * float((size(lesion.window) * spacing)[1:].max())


def follow_strokes(
    model: Segmenter,
    image: Image,
    mask: Mask,
    inside: np.ndarray,
    outside: np.ndarray,
    roi: Window | None = None,
    checked: Collection[int] = (),
) -> Mask:
    """Take strokes for clicks, and keep only the changes near them. Strokes themselves are always obeyed."""
    spacing, shape, voxels = image.spacing_in_frames, inside.shape, mask.voxels.copy()
    if not (drawn := [window for window in map(bounds, (inside, outside)) if size(window).all()]):
        return Mask(voxels, mask.geometry)
    # A viewer cuts strokes out of the segment under them, which would look like a lesion with a slit in it.
    window = widened(joined(drawn), 12, shape)
    closed = ndimage.minimum_filter(ndimage.maximum_filter(voxels[window], (1, 9, 9)), (1, 9, 9))
    voxels[window] |= (inside[window] | outside[window]) & closed
    clicks = Prompt(_clicks(inside, spacing), _clicks(outside, spacing))
    correct_in_place(model, image, voxels, clicks, checked, trim_only=True)

    is_ct = image.modality is Modality.CT
    reach = STROKE_REACH_MM if is_ct else STROKE_REACH_SHARE * float((spacing * shape)[1:].max())
    window = widened(joined(drawn), np.ceil(reach / spacing).astype(int), shape)
    near = ndimage.distance_transform_edt(~(inside[window] | outside[window]), sampling=spacing) <= reach
    if roi:
        near &= Patch(roi, np.broadcast_to(True, size(roi))).within(window)
    kept = (np.where(near, voxels[window], mask.voxels[window]) | inside[window]) & ~outside[window]
    voxels[:] = mask.voxels
    voxels[window] = kept
    return Mask(voxels, mask.geometry)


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
