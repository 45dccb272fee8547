"""Two of a case's masks side by side. A *section* is a slice's or frame's position on screen, from 0."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lungseg_app.errors import NotFoundError
from lungseg_app.formats.overlay import section_picture, thumbnail
from lungseg_app.imaging import Image, Mask
from lungseg_app.imaging.components import Window, block, bounds, middle, size
from lungseg_app.imaging.orientation import Axial, slice_numbers
from lungseg_app.labelling.workspace import Workspace
from lungseg_app.store.cases import Case

MIN_CLOSE_UP_PIXELS = 64


@dataclass(frozen=True)
class Differences:
    """By section: what screens call it, how many pixels either mask marks, and in how many they differ."""

    numbers: list[int]
    marked: list[int]
    differing: list[int]


def masks_of(workspace: Workspace, case: Case, revisions: Sequence[int], reader: str) -> list[Mask]:
    return [workspace.labels.mask(case, workspace.labels.numbered(case, number, reader)) for number in revisions]


def differences(image: Image, masks: Sequence[Mask]) -> Differences:
    pairs = list(zip(*(Axial.on_screen(image).turn(masks[n].voxels) for n in (0, -1)), strict=True))
    counts = ([int(np.count_nonzero(join(*pair))) for pair in pairs] for join in (np.logical_or, np.logical_xor))
    return Differences(list(slice_numbers(image)), *counts)


def picture(image: Image, mask: Mask, section: int | None, around: Sequence[Mask]) -> np.ndarray:
    """A section, close up on what the masks ``around`` mark in it. Without one, a thumbnail."""
    layout = Axial.on_screen(image)
    if section is None:
        return thumbnail(image, mask.checked_only())
    if not 0 <= section < layout.shape[0]:
        raise NotFoundError("the case has no such slice or frame")
    marked = np.any([layout.turn(each.voxels)[section] for each in around], axis=0)
    if not marked.any():
        return section_picture(image, mask, section)
    return section_picture(image, mask, section, close_to(bounds(marked), marked.shape))


def close_to(window: Window, shape: tuple[int, ...]) -> Window:
    """A square of a section, with some room around the ``window``."""
    count = np.minimum(max(MIN_CLOSE_UP_PIXELS, int(1.6 * size(window).max())), shape)
    return block(np.clip(np.rint(middle(window) - count / 2), 0, shape - count), count)
