"""Outlines, axes and surfaces of a lesion, placed to a fraction of a voxel."""

import cv2
import numpy as np
from scipy import ndimage
from skimage.measure import find_contours, marching_cubes, mesh_surface_area

SMOOTHING_VOXELS = 0.65
PADDING = 3
# What the steps of the grid add to a smooth surface's distance from its ellipsoid, in voxels.
STEP_ROUGHNESS = 0.09


def _smoothed(mask: np.ndarray) -> np.ndarray:
    """Padded, and 0.5 on the border. What smoothing would wipe out is left as it is."""
    padded = np.pad(mask, PADDING).astype(np.float32)
    smooth = ndimage.gaussian_filter(padded, SMOOTHING_VOXELS, truncate=3)
    return smooth if np.count_nonzero(smooth > 0.5) > 0.7 * np.count_nonzero(mask) else padded


def outline(section: np.ndarray, spacing: np.ndarray) -> np.ndarray:
    """The points along the longest border in a slice or frame."""
    return (max(find_contours(_smoothed(section), 0.5, "high"), key=len) - PADDING) * spacing


def axes(points: np.ndarray) -> tuple[float, float]:
    """The longest distance across an outline, and its width at a right angle to that."""
    hull = cv2.convexHull(points.astype(np.float32))[:, 0].astype(float)
    spans = hull[:, None] - hull
    longest = spans.reshape(-1, 2)[np.square(spans).sum(axis=2).argmax()]
    length = float(np.linalg.norm(longest))
    return length, float(np.ptp(hull @ (longest[::-1] * (1, -1))) / length)


def sphericity_and_roughness(mask: np.ndarray, spacing: np.ndarray) -> tuple[float, float]:
    """A ball's surface over the lesion's, at equal volume; and how far it strays from its ellipsoid, in radii."""
    corners, faces, _, _ = marching_cubes(_smoothed(mask), 0.5, spacing=tuple(spacing))
    corners = corners.astype(float) - corners.mean(axis=0)
    volume = abs(np.linalg.det(corners[faces]).sum()) / 6
    sphericity = np.cbrt(36 * np.pi * volume**2) / mesh_surface_area(corners, faces)

    # The ellipsoid is where a quadratic without a constant is 1, and that grows as the square of the radius.
    first, second = np.triu_indices(3)
    terms = np.c_[corners[:, first] * corners[:, second], corners]
    radii = np.sqrt(np.maximum(terms @ np.linalg.lstsq(terms, np.ones(len(terms)), rcond=None)[0], 0))
    steps = STEP_ROUGHNESS * np.sqrt(np.mean(spacing**2)) / np.cbrt(3 * volume / (4 * np.pi))
    return float(sphericity), float(np.sqrt(max(radii.var() - steps**2, 0)))
