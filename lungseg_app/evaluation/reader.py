"""A simulated reader, who prompts a model for each lesion of a reference."""

from collections.abc import Iterator

import numpy as np

from lungseg_app.imaging import Image, Mask, Modality
from lungseg_app.imaging.components import bounds, deepest, size, start
from lungseg_app.models.model import Segmenter
from lungseg_app.models.prompts import Prompt, as_point, next_click


def prompted(model: Segmenter, image: Image, reference: Mask, clicks: int = 0, box: float | None = None) -> Mask:
    """All lesions after ``clicks`` clicks each, the first at its deepest voxel and the rest in the largest error.

    ``box`` starts from the lesion's box instead, widened on each side by that share of its size.
    """
    result = Mask.empty(image.geometry)
    for window, part in reference.parts():
        truth = Mask.empty(image.geometry)
        truth.voxels[window] = part
        *_, outline = corrections(model, image, truth, clicks, box)
        result.voxels[outline.voxels] = True
    return result


def corrections(model: Segmenter, image: Image, truth: Mask, clicks: int, box: float | None = None) -> Iterator[Mask]:
    """One lesion's outline after the box, if any, and after each click."""
    spacing = image.spacing_in_frames
    window = bounds(truth.voxels)
    if box is None:
        prompt, clicks = Prompt(inside=(as_point(deepest(truth.voxels, spacing)),)), clicks - 1
    else:
        slack = box * size(window) * (image.modality is Modality.CT, 1, 1)
        corners = np.clip(
            [start(window) - slack, start(window) + size(window) - 1 + slack], 0, np.subtract(truth.voxels.shape, 1)
        )
        prompt = Prompt(box=(as_point(corners[0]), as_point(corners[1])))
    outline = model.outline(image, prompt)
    yield outline
    for _ in range(clicks):
        if click := next_click(truth.voxels, outline.voxels, spacing):
            prompt = prompt.with_click(*click)
            outline = model.outline(image, prompt)
        yield outline
