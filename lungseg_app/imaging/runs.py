"""A mask as runs of marked voxels: small enough to send with every click, and to keep for every undo."""

from collections.abc import Sequence

import numpy as np

from lungseg_app.errors import InputError
from lungseg_app.imaging.geometry import Geometry
from lungseg_app.imaging.image import Mask


def to_runs(mask: Mask) -> list[int]:
    """Alternating starts and stops, counted through the slices row by row. No run leaves its slice."""
    area = mask.voxels[0].size
    runs: list[int] = []
    for index in np.flatnonzero(mask.voxels.any(axis=(1, 2))):
        edges = np.flatnonzero(np.diff(mask.voxels[index].ravel(), prepend=False, append=False))
        runs += (edges + index * area).tolist()
    return runs


def from_runs(runs: Sequence[int], geometry: Geometry) -> Mask:
    mask = Mask.empty(geometry)
    flat = mask.voxels.reshape(-1)
    if len(runs) % 2 or list(runs) != sorted(runs) or (runs and not 0 <= runs[0] <= runs[-1] <= flat.size):
        raise InputError(f"expected the mask as rising starts and stops within an image of {geometry.size_text}")
    for first, stop in zip(runs[::2], runs[1::2], strict=True):
        flat[first:stop] = True
    return mask
