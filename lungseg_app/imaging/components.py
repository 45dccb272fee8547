"""Connected parts of a mask. Voxels that touch at a corner are connected."""

import numpy as np
from scipy import ndimage

Window = tuple[slice, ...]


def bounds(mask: np.ndarray) -> Window:
    """The smallest block that holds every marked voxel; an empty block if there is none."""
    window: list[slice] = []
    for axis in range(mask.ndim):
        others = tuple(a for a in range(mask.ndim) if a != axis)
        marked = np.flatnonzero(mask[tuple(window)].any(axis=others))
        window.append(slice(int(marked[0]), int(marked[-1]) + 1) if marked.size else slice(0, 0))
    return tuple(window)


def start(window: Window) -> np.ndarray:
    return np.array([part.start for part in window])


def size(window: Window) -> np.ndarray:
    return np.array([part.stop - part.start for part in window])


def middle(window: Window) -> np.ndarray:
    return start(window) + (size(window) - 1) / 2


def block(first: np.ndarray, count: np.ndarray) -> Window:
    return tuple(slice(int(a), int(a + n)) for a, n in zip(first, count, strict=True))


def numbered(mask: np.ndarray) -> tuple[np.ndarray, int]:
    """Each part's voxels numbered from 1, and the number of parts."""
    return ndimage.label(mask, np.ones((3,) * mask.ndim))


def parts(mask: np.ndarray) -> list[tuple[Window, np.ndarray]]:
    """Each part's bounding block, and its voxels within that block."""
    outer = bounds(mask)
    if not mask[outer].size:
        return []
    numbers, _ = numbered(mask[outer])
    return [
        (block(start(outer) + start(inner), size(inner)), numbers[inner] == number)
        for number, inner in enumerate(ndimage.find_objects(numbers), 1)
    ]


def depth(mask: np.ndarray, spacing: np.ndarray) -> np.ndarray:
    """Each marked voxel's distance to the nearest unmarked one. Beyond the array is unmarked."""
    return ndimage.distance_transform_edt(np.pad(mask, 1), sampling=spacing)[(slice(1, -1),) * mask.ndim]


def deepest(mask: np.ndarray, spacing: np.ndarray) -> np.ndarray:
    """The voxel farthest from the border; of equally deep ones, that nearest to the centroid."""
    window = bounds(mask)
    depths = depth(mask[window], spacing)
    ties = np.argwhere(depths > depths.max() - 1e-6)
    offsets = (ties - np.argwhere(mask[window]).mean(axis=0)) * spacing
    return start(window) + ties[np.argmin(np.square(offsets).sum(axis=1))]
