"""How much a nodule has grown, from the grey levels of two scans.

Two outlines of one small nodule differ by a third in volume when the slices or the kernel differ. So the earlier scan
is shifted and enlarged about the nodule until it fits the later one, with both blurred to the same sharpness.
"""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage
from scipy.optimize import least_squares

from lungseg_app.imaging import Image
from lungseg_app.imaging.components import Window, block, centroid, size, start, widened

LIMITS_HU = (-1100, 400)
BLUR_MM = 0.7
# So much of its surroundings is compared. Within the second they grow with it, and by the third they stay in place.
MARGIN_MM, GROWING_MM, STILL_MM = 3.5, 1.5, 6.5
MAX_POINTS = 6000
# A faint nodule's grey levels spread little more than the noise, which no fit explains.
LEAST_SPREAD_HU = 130


@dataclass(frozen=True, eq=False)
class Growth:
    """The nodule's centre went from ``origin`` to ``centre``, and its volume is ``ratio`` times what it was.

    ``misfit`` is the spread of what the fit leaves unexplained, over that of the grey levels.
    """

    ratio: float
    origin: np.ndarray
    centre: np.ndarray
    misfit: float

    def earlier(self, points: np.ndarray) -> np.ndarray:
        return self.origin + (points - self.centre) / np.cbrt(self.ratio)


class _Blurred:
    """A scan around a point. With that of its own voxels, its blur along the patient's axes is ``blur_mm``."""

    def __init__(self, image: Image, centre: np.ndarray, radius_mm: float, blur_mm: np.ndarray) -> None:
        geometry, spacing = image.geometry, image.geometry.spacing
        wanted = np.abs(geometry.affine[:3, :3] / spacing).T @ blur_mm
        sigma = np.sqrt(np.maximum(wanted**2 - spacing**2 / 12, 0)) / spacing
        middle = np.clip(np.rint(geometry.to_index(centre)), 0, np.subtract(geometry.shape, 1))
        reach = np.ceil(radius_mm / spacing + 3 * sigma).astype(int)
        window = widened(block(middle, np.ones(3)), reach, geometry.shape)
        self._geometry = geometry.moved_to(start(window), tuple(size(window)))
        self.values = ndimage.gaussian_filter(image.voxels[window].clip(*LIMITS_HU), sigma, output=np.float32)

    def at(self, points: np.ndarray, values: np.ndarray | None = None) -> np.ndarray:
        indices = self._geometry.to_index(points).T
        return ndimage.map_coordinates(self.values if values is None else values, indices, float, 1, "nearest")

    def curvatures(self, points: np.ndarray) -> list[np.ndarray]:
        return [self.at(points, ndimage.convolve1d(self.values, [1, -2, 1], axis)) for axis in range(3)]


def growth(earlier: Image, window: Window, part: np.ndarray, later: Image, centre: np.ndarray, guess: float) -> Growth:
    """Of a nodule in the earlier scan, which in the later lies at about ``centre`` and is ``guess`` times as large."""
    geometry, spacing = earlier.geometry, earlier.geometry.spacing
    origin = geometry.to_world(centroid(window, part))
    margins = np.ceil(MARGIN_MM / spacing).astype(int)
    gaps = ndimage.distance_transform_edt(~np.pad(part, margins[:, None]), spacing)
    near = np.argwhere(gaps <= max(MARGIN_MM, spacing.max()))
    near = near[geometry.holds(near + start(window) - margins)]
    near = near[:: 1 + len(near) // MAX_POINTS]
    points = geometry.to_world(near + start(window) - margins)
    offsets, pull = points - origin, np.interp(gaps[tuple(near.T)], (GROWING_MM, STILL_MM), (1, 0))[:, None]

    coarsest = np.max([np.abs(scan.geometry.affine[:3, :3]).sum(axis=1) for scan in (earlier, later)], axis=0)
    blur, reach = np.hypot(BLUR_MM, 0.45 * coarsest), float(np.linalg.norm(offsets, axis=1).max())
    first = _Blurred(earlier, origin, reach, blur)
    second = _Blurred(later, centre, 1.3 * reach * max(1, np.cbrt(guess)) + 4, blur)
    before = first.at(points)
    # Another breath changes the lung's density, and another kernel the sharpness. Neither is growth.
    nuisance = np.linalg.qr(np.column_stack([np.clip(-before / 800, 0, 1) ** 2, *first.curvatures(points)]))[0]

    def residual(move: np.ndarray) -> np.ndarray:
        """For a shift in millimetres, and the logarithm of the ratio."""
        difference = second.at(centre + move[:3] + offsets * np.exp(pull * move[3] / 3)) - before
        return difference - nuisance @ (nuisance.T @ difference)

    starts = (np.array([0.1, 0.1, 0.1, logarithm]) for logarithm in (0.03, np.log(guess)))
    best = min((least_squares(residual, move, max_nfev=25) for move in starts), key=lambda fit: fit.cost)
    return Growth(
        float(np.exp(best.x[3])),
        origin,
        centre + best.x[:3],
        float(best.fun.std() / max(before.std(), LEAST_SPREAD_HU)),
    )
