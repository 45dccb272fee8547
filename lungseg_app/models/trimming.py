"""A remove click on one lesion: whether it is at the middle, and what it trims if not."""

from collections.abc import Sequence

import numpy as np

from lungseg_app.imaging import Image
from lungseg_app.imaging.components import deepest, depth, numbered, start
from lungseg_app.models.model import Segmenter
from lungseg_app.models.prompts import Point, Prompt
from lungseg_app.models.regions import Patch

MIDDLE_DEPTH_SHARE = 1 / 3
MIDDLE_RADIUS_SHARE = 1 / 4
# The deepest voxel may lie in a lobe that is the error itself, so only a click very near it counts.
DEEPEST_REACH_SHARE = 1 / 6


def is_middle(lesion: Patch, point: Point, spacing: np.ndarray) -> bool:
    """In the deepest third, and either near the centre or, in the deepest voxel's slice, near that voxel.

    Depth alone would not do: a long lesion is deep almost to its ends, and in thick slices so is a nodule's last slice.
    """
    click, depths = point - start(lesion.window), depth(lesion.values, spacing)
    if depths[tuple(click)] < (1 - MIDDLE_DEPTH_SHARE) * depths.max():
        return False
    offset = (click - deepest(lesion.values, spacing)) * spacing
    if offset[0] == 0 and np.linalg.norm(offset) <= max(DEEPEST_REACH_SHARE * depths.max(), 1.01 * spacing[1:].max()):
        return True
    return _radius_share(lesion.values, click) <= MIDDLE_RADIUS_SHARE


def _radius_share(lesion: np.ndarray, index: np.ndarray) -> float:
    """0 at the centroid, and 1 on the ellipse or ellipsoid that has the lesion's moments."""
    voxels = np.argwhere(lesion)
    offset = index - voxels.mean(axis=0)
    # A twelfth is each voxel's own variance.
    spread = np.cov(voxels.T, bias=True) + np.eye(3) / 12
    dimensions = np.count_nonzero(np.ptp(voxels, axis=0))
    return float(np.sqrt(offset @ np.linalg.solve(spread, offset) / (dimensions + 2)))


def trimming(model: Segmenter, image: Image, lesion: Patch, point: Point, inside: Sequence[Point]) -> Patch:
    """What a click takes from a lesion: its own voxel, none that is clicked ``inside``, and less than half."""
    spacing, corner = image.spacing_in_frames, start(lesion.window)
    held, click = tuple(filter(lesion.at, inside)), tuple(point - corner)
    kept = model.lesion(image, Prompt(held, (point,)), lesion).within(lesion.window)

    # Where the network sees no border, the reader still means all between the click and the edge.
    depths, distances = depth(lesion.values, spacing), _distances(lesion, point, spacing)
    bite = distances < min(depths[click], depths.max() - depths[click])
    for other in held:
        bite &= distances < _distances(lesion, other, spacing)

    # Only the change that the click is in, so that the rest of an outline stays as a reader left it.
    cut = _part_at(lesion.values & (~kept | bite), click)
    cut |= _crumbs(_part_at(lesion.values, click) & ~cut, [tuple(other - corner) for other in held])
    most = max(1, (int(np.count_nonzero(lesion.values)) - 1) // 2)
    if np.count_nonzero(cut) > most:
        cut &= distances < np.partition(distances[cut], most)[most]
    return Patch(lesion.window, cut)


def _distances(lesion: Patch, point: Point, spacing: np.ndarray) -> np.ndarray:
    squares = (
        np.square((along - at) * step) for along, at, step in zip(np.ogrid[lesion.window], point, spacing, strict=True)
    )
    return np.sqrt(sum(squares))


def _part_at(voxels: np.ndarray, index: Point) -> np.ndarray:
    numbers, _ = numbered(voxels)
    return voxels & (numbers == numbers[index])


def _crumbs(rest: np.ndarray, held: Sequence[Point]) -> np.ndarray:
    """The pieces that a cut leaves beside the largest and the clicked ones. Each would be listed as a lesion."""
    numbers, _ = numbered(rest)
    largest = np.bincount(numbers[rest], minlength=1).argmax()
    return rest & ~np.isin(numbers, [largest, *(numbers[index] for index in held)])
