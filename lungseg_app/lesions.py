"""The lesions of a mask, and their sizes."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from lungseg_app.imaging import Mask, Modality
from lungseg_app.imaging.components import deepest, parts, start


@dataclass(frozen=True)
class Lesion:
    """``i``, ``j`` and ``k`` are the column, row and slice or frame of its deepest voxel.

    Sizes are in ``unit``. ``diameter`` is that of a ball or disc of equal size; a clip's is of its largest frame.
    """

    number: int
    i: int
    j: int
    k: int
    unit: str
    diameter: float
    area: float | None
    volume: float | None
    confidence: float | None


def measure(mask: Mask, modality: Modality, confidences: Mapping[tuple[int, ...], float] | None = None) -> list[Lesion]:
    """Largest first. ``confidences`` are given at any voxel of a lesion."""
    spacing, lesions = mask.geometry.voxel_size, []
    for number, (window, part) in enumerate(sorted(parts(mask.voxels), key=lambda item: -item[1].sum()), 1):
        area = volume = None
        if modality is Modality.CT:
            volume = float(part.sum() * abs(np.linalg.det(mask.geometry.affine)))
            diameter, centre = np.cbrt(6 * volume / np.pi), deepest(part, spacing)
        else:
            frame = int(part.sum(axis=(1, 2)).argmax())
            area = float(part[frame].sum() * spacing[1:].prod())
            diameter, centre = np.sqrt(4 * area / np.pi), np.r_[frame, deepest(part[frame], spacing[1:])]
        own = [
            confidence
            for point, confidence in (confidences or {}).items()
            if all(w.start <= x < w.stop for w, x in zip(window, point, strict=True))
            and part[tuple(point - start(window))]
        ]
        k, j, i = (start(window) + centre).tolist()
        lesions.append(
            Lesion(number, i, j, k, mask.geometry.unit, float(diameter), area, volume, max(own, default=None))
        )
    return lesions
