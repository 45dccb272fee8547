"""A subpleural lesion's figures, in one frame."""

from dataclasses import dataclass

import cv2
import numpy as np
from scipy.spatial import KDTree
from scipy.special import entr
from skimage.feature import graycomatrix, graycoprops

from lungseg_app.imaging import Image
from lungseg_app.imaging.components import Window, bounds, start
from lungseg_app.imaging.sector import Sector
from lungseg_app.measurements import shapes
from lungseg_app.models.subpleural.anatomy import pleural_line

GREY_LEVELS = 32
# A lesion touches the pleural line within this share of its long axis, or of the scan's height if that is more.
TOUCHING_LESION, TOUCHING_SCAN = 0.05, 0.025


@dataclass(frozen=True)
class Figures:
    """Lengths are in the lesion's unit, and grey levels from 0 to 255 as displayed.

    ``depth`` and ``pleural_contact`` are None where no pleural line is seen near the lesion.
    """

    long_axis: float
    short_axis: float
    depth: float | None
    pleural_contact: float | None
    circularity: float
    shape: str
    grey_mean: float
    grey_deviation: float
    grey_over_wall: float | None
    entropy: float
    contrast: float
    homogeneity: float
    skin_distance: float


def describe(image: Image, frame: int, window: Window, part: np.ndarray) -> Figures:
    corner, part = start(window) + start(bounds(part)), part[bounds(part)]
    spacing, picture = image.geometry.voxel_size[1:], image.voxels[frame]
    grey = picture[corner[0] :, corner[1] :][: part.shape[0], : part.shape[1]]
    points = shapes.outline(part, spacing)
    long_axis, short_axis = shapes.axes(points)
    polygon = points.astype(np.float32)
    area, around = cv2.contourArea(polygon), cv2.arcLength(cv2.approxPolyDP(polygon, 0.5 * spacing.min(), True), True)

    # The wall is what lies between the top of the scan and the lesion, above the lesion's middle.
    middle = int(np.median(np.nonzero(part)[1]))
    top, column = int(corner[0] + part[:, middle].argmax()), int(corner[1] + middle)
    skin = min(Sector.of(image).top(column), top)
    wall = picture[(skin + top) // 2 : top, max(0, column - part.shape[1] // 4) : column + part.shape[1] // 4 + 1]
    inside = grey[part]
    contrast, homogeneity = _texture(grey, part)
    touching = max(TOUCHING_LESION * long_axis, TOUCHING_SCAN * len(Sector.of(image).inside) * spacing[0])
    depth, contact = along_pleura(points + corner * spacing, pleural_line(image, frame) * spacing, touching)
    return Figures(
        long_axis=long_axis,
        short_axis=short_axis,
        depth=depth,
        pleural_contact=contact,
        circularity=min(1.0, 4 * np.pi * area / max(around, 1e-9) ** 2),
        shape=_shape(polygon, area, short_axis / long_axis, int(part.sum())),
        grey_mean=float(inside.mean()),
        grey_deviation=float(inside.std()),
        grey_over_wall=float(inside.mean() / wall.mean()) if wall.any() else None,
        entropy=float(entr(np.bincount(inside) / inside.size).sum() / np.log(2)),
        contrast=contrast,
        homogeneity=homogeneity,
        skin_distance=float((top - skin) * spacing[0]),
    )


def along_pleura(outline: np.ndarray, line: np.ndarray, touching: float) -> tuple[float, float] | tuple[None, None]:
    """How far an outline reaches below the pleural line, and the length of the line that it touches.

    The line may end at the lesion's shoulder, so it is continued level from its ends, for the lesion's width at most.
    """
    left, right = outline[:, 1].min(), outline[:, 1].max()
    if not len(line) or max(line[0, 1] - left, right - line[-1, 1]) > 1.25 * (right - left):
        return None, None
    reach = np.ptp(outline, axis=0).max() + touching
    columns = np.linspace(left - reach, right + reach, 1000)
    line = np.c_[np.interp(columns, line[:, 1], line[:, 0]), columns]
    lengths = np.r_[0, np.linalg.norm(np.diff(line, axis=0), axis=1).cumsum()]
    distances, nearest = KDTree(line).query(outline)
    below = distances * (outline[:, 0] > line[nearest, 0])
    # The outline passes over each stretch of contact twice if it is thin, so stretches are marked and then summed.
    touched, near = np.zeros(len(line) - 1, bool), below <= touching
    for ends in np.sort(np.c_[nearest[:-1], nearest[1:]])[near[:-1] & near[1:]]:
        touched[slice(*ends)] = True
    return float(below.max()), float(np.diff(lengths)[touched].sum())


def _shape(polygon: np.ndarray, area: float, aspect: float, pixels: int) -> str:
    hull = cv2.convexHull(polygon)
    if area < 0.9 * (convex := cv2.contourArea(hull)):
        return "irregular"
    triangle = convex / cv2.minEnclosingTriangle(hull)[0]
    quadrilateral = convex / cv2.contourArea(cv2.approxPolyN(hull, 4)[0]) if len(hull) > 4 else 1.0
    # An ellipse fills 0.60 of the smallest triangle around it, and 0.79 of the smallest quadrilateral. Cut in half by
    # the pleura, it fills 0.79 and 0.90. What fills more has straight sides, unless its pixels only make it seem so.
    if max(triangle - 0.77, quadrilateral - np.interp(triangle, (0.6, 0.79), (0.79, 0.9)) - 0.5 / pixels**0.5) > 0.04:
        return "wedge" if triangle > 0.66 else "rectangular"
    return "round" if aspect > 0.8 else "oval"


def _texture(grey: np.ndarray, part: np.ndarray) -> tuple[float, float]:
    """Of the co-occurrence of neighbouring pixels, across and down, that both lie in the lesion."""
    levels = np.where(part, grey // (256 // GREY_LEVELS) + 1, 0).astype(np.uint8)
    pairs = graycomatrix(levels, [1], [0, np.pi / 2], GREY_LEVELS + 1, symmetric=True)[1:, 1:].sum(3, keepdims=True)
    return float(graycoprops(pairs, "contrast").item()), float(graycoprops(pairs, "homogeneity").item())
