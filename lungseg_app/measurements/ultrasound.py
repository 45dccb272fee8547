"""A subpleural lesion's figures, in one frame."""

from dataclasses import dataclass

import cv2
import numpy as np
from scipy.special import entr
from skimage.feature import graycomatrix, graycoprops

from lungseg_app.imaging import Image
from lungseg_app.imaging.components import Window, bounds, start
from lungseg_app.imaging.sector import Sector
from lungseg_app.measurements import shapes

GREY_LEVELS = 32
MAX_TILT_DEGREES = 40


@dataclass(frozen=True)
class Figures:
    """Lengths are in the lesion's unit, and grey levels from 0 to 255 as displayed."""

    long_axis: float
    short_axis: float
    depth: float
    pleural_contact: float
    circularity: float
    shape: str
    grey_mean: float
    grey_deviation: float
    grey_over_wall: float | None
    entropy: float
    contrast: float
    homogeneity: float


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
    return Figures(
        long_axis=long_axis,
        short_axis=short_axis,
        depth=float((top - skin) * spacing[0]),
        pleural_contact=_contact(points, long_axis, spacing),
        circularity=min(1.0, 4 * np.pi * area / max(around, 1e-9) ** 2),
        shape=_shape(polygon, area, short_axis / long_axis),
        grey_mean=float(inside.mean()),
        grey_deviation=float(inside.std()),
        grey_over_wall=float(inside.mean() / wall.mean()) if wall.any() else None,
        entropy=float(entr(np.bincount(inside) / inside.size).sum() / np.log(2)),
        contrast=contrast,
        homogeneity=homogeneity,
    )


def _contact(points: np.ndarray, long_axis: float, spacing: np.ndarray) -> float:
    """The longest stretch of the outline that lies along a straight line laid on it from the probe's side."""
    angles = np.radians(np.arange(-MAX_TILT_DEGREES, MAX_TILT_DEGREES + 1, 2))
    down, along = points @ [np.cos(angles), np.sin(angles)], points @ [-np.sin(angles), np.cos(angles)]
    touching = np.where(down < down.min(axis=0) + max(0.05 * long_axis, spacing.max()), along, np.nan)
    return float((np.nanmax(touching, axis=0) - np.nanmin(touching, axis=0)).max())


def _shape(polygon: np.ndarray, area: float, aspect: float) -> str:
    hull = cv2.convexHull(polygon)
    if area < 0.9 * cv2.contourArea(hull):
        return "irregular"
    # An ellipse fills 0.60 of the smallest triangle around it, and a half disc 0.79.
    if area > 0.84 * cv2.minEnclosingTriangle(hull)[0]:
        return "wedge"
    return "round" if aspect > 0.8 else "oval"


def _texture(grey: np.ndarray, part: np.ndarray) -> tuple[float, float]:
    """Of the co-occurrence of neighbouring pixels, across and down, that both lie in the lesion."""
    levels = np.where(part, grey // (256 // GREY_LEVELS) + 1, 0).astype(np.uint8)
    pairs = graycomatrix(levels, [1], [0, np.pi / 2], GREY_LEVELS + 1, symmetric=True)[1:, 1:].sum(3, keepdims=True)
    return float(graycoprops(pairs, "contrast").item()), float(graycoprops(pairs, "homogeneity").item())
