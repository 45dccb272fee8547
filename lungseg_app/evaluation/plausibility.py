"""Whether a label outlines anything that can be seen, judged without a model, which may be new to its kind."""

import cv2
import numpy as np

from lungseg_app.imaging import Image, Mask, Modality
from lungseg_app.imaging.components import ball_diameter, bounds, size, widened

# No lesion fills more of a frame, or is wider in a scan.
MAX_SHARE, MAX_DIAMETER_MM = 0.6, 120.0
DIRECTIONS = 12


def border_rank(image: Image, label: Mask) -> float | None:
    """The share of displaced copies of the largest lesion's outline that lie on a fainter border than it does.

    A true outline comes near 1, and one that belongs elsewhere near 0.5. A label without a lesion has none.
    """
    if not (lesions := label.parts()):
        return None
    window, lesion = max(lesions, key=lambda part: np.count_nonzero(part[1]))
    section, outline = lesion.sum(axis=(1, 2)).argmax(), np.zeros(image.voxels.shape[1:], np.float32)
    outline[window[1:]] = lesion[section]
    diameter_mm = ball_diameter(np.count_nonzero(lesion) * image.geometry.spacing.prod())
    if diameter_mm > MAX_DIAMETER_MM if image.modality is Modality.CT else outline.mean() > MAX_SHARE:
        return 0.0
    radius = float(np.sqrt(outline.sum() / np.pi))
    near = widened(bounds(outline > 0), size(window[1:]) + 4, outline.shape)
    grey = image.voxels[window[0].start + section][near].clip(-1024, 300).astype(np.float32)
    edges, normals = (_gradient(array, 0.5 + radius / 8) for array in (grey, outline[near]))

    def strength(shift: np.ndarray) -> float:
        """Of edges that run along the outline, less those that cross it."""
        down, across = np.roll(edges, np.rint(shift).astype(int), axis=(1, 2))
        return float(
            (np.abs(down * normals[0] + across * normals[1]) - np.abs(down * normals[1] - across * normals[0])).sum()
        )

    angles = np.linspace(0, 2 * np.pi, DIRECTIONS, endpoint=False)
    displaced = [strength((1 + radius) * np.array([np.sin(angle), np.cos(angle)])) for angle in angles]
    return float(np.mean(np.less(displaced, strength(np.zeros(2)))))


def _gradient(array: np.ndarray, sigma: float) -> np.ndarray:
    smooth = cv2.GaussianBlur(array, (0, 0), sigma)
    return np.stack([cv2.Sobel(smooth, cv2.CV_32F, *order) for order in ((0, 1), (1, 0))])
