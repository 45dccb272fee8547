"""Finding the same place in two CT scans of one chest, whatever the breath, the pose and the protocol.

Blocks are matched from coarse to fine, so each place gets the shift that suits the lung around it.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import SimpleITK as sitk
from scipy import ndimage

from lungseg_app.imaging.components import block, indices_in, size, start
from lungseg_app.imaging.geometry import Geometry
from lungseg_app.imaging.image import Image

# Bone is cut off, since the lung slides along the ribs.
LIMITS_HU = (-1000, 0)
WHOLE_MM = 8.0
# A block has so many cells a side. For each size of cell, in millimetres, it is shifted by up to so many.
CELLS, LEVELS = 22, ((6.0, 6), (3.0, 5), (1.5, 4))
PROBES, LUNG_HU = 7, -600


@dataclass(frozen=True, eq=False)
class _Scan:
    image: Image

    @cached_property
    def _coarse(self) -> tuple[np.ndarray, Geometry]:
        return _binned(self.image.voxels, self.image.geometry, 3.0)

    @property
    def extent(self) -> tuple[np.ndarray, np.ndarray]:
        corners = self.image.geometry.to_world(self.image.geometry.corners())
        return corners.min(axis=0), corners.max(axis=0)

    def block(self, centre: np.ndarray, cell_mm: float, count: np.ndarray | int) -> np.ndarray:
        """Along the patient's axes, and not a number beyond the scan."""
        shape = np.broadcast_to(count, 3)
        voxels, geometry = self._coarse if cell_mm >= 3 else (self.image.voxels, self.image.geometry)
        points = centre + (indices_in(block(np.zeros(3), shape)) - (shape - 1) / 2) * cell_mm
        indices = geometry.to_index(points)
        low = np.floor(indices.min(axis=0) - 2).clip(0)
        window = block(low, np.minimum(indices.max(axis=0) + 4, geometry.shape) - low)
        if (size(window) <= 0).any():
            return np.full(shape, np.nan, np.float32)
        blur = 0.4 * np.sqrt(np.maximum((cell_mm / geometry.spacing) ** 2 - 1, 0))
        smooth = ndimage.gaussian_filter(voxels[window].clip(*LIMITS_HU), blur, output=np.float32, truncate=2.5)
        return ndimage.map_coordinates(smooth, (indices - start(window)).T, order=1, cval=np.nan).reshape(shape)

    def whole(self) -> tuple[np.ndarray, np.ndarray]:
        """As one coarse block, and that block's centre."""
        low, high = self.extent
        return self.block((low + high) / 2, WHOLE_MM, ((high - low) // WHOLE_MM).astype(int) + 1), (low + high) / 2


def _binned(voxels: np.ndarray, geometry: Geometry, cell_mm: float) -> tuple[np.ndarray, Geometry]:
    merged = np.clip(np.rint(cell_mm / geometry.spacing), 1, geometry.shape).astype(int)
    binned = sitk.GetArrayFromImage(
        sitk.BinShrink(sitk.GetImageFromArray(voxels.clip(*LIMITS_HU)), merged[::-1].tolist())
    )
    first = geometry.moved_to((merged - 1) / 2, binned.shape)
    return binned, Geometry(binned.shape, first.affine @ np.diag([*merged, 1]))


def _best_shift(template: np.ndarray, area: np.ndarray, reach: int | None) -> np.ndarray:
    """How many cells from the area's centre the template's fits best; none if nothing fits."""
    shown = [np.isfinite(each) for each in (area, template)]
    if min(map(np.count_nonzero, shown)) < CELLS**2:
        return np.zeros(3)
    values = [sitk.GetImageFromArray(np.nan_to_num(each)) for each in (area, template)]
    masks = [sitk.GetImageFromArray(each.astype(np.float32)) for each in shown]
    overlap = int(0.4 * min(map(np.count_nonzero, shown)))
    scores = sitk.GetArrayFromImage(
        sitk.MaskedFFTNormalizedCorrelation(values[0], values[1], masks[0], masks[1], overlap)
    )
    if reach:
        scores = scores[(slice(CELLS - 1, CELLS + 2 * reach),) * 3]
    peak = np.array(np.unravel_index(scores.argmax(), scores.shape))
    return (peak - (np.array(scores.shape) - 1) / 2) * (scores.max() > 0)


class Registration:
    """From the first scan's millimetres to the second's."""

    def __init__(self, first: Image, second: Image) -> None:
        self._first, self._second = _Scan(first), _Scan(second)

    @cached_property
    def _shift(self) -> np.ndarray:
        (template, origin), (area, centre) = self._first.whole(), self._second.whole()
        return centre + WHOLE_MM * _best_shift(template, area, None) - origin

    def place(self, point: np.ndarray) -> np.ndarray:
        there = point + self._shift
        for cell_mm, reach in LEVELS:
            blocks = self._first.block(point, cell_mm, CELLS), self._second.block(there, cell_mm, CELLS + 2 * reach)
            there = there + cell_mm * _best_shift(*blocks, reach)
        return there

    def likeness(self, points: np.ndarray) -> float:
        """How well the vessels around these points of the first scan's lung correlate with the second's, at the median.

        Any two chests have a wall and a heart in about the same place, so only fine detail is compared.
        """
        low, high = self._second.extent
        shown = points[((points + self._shift >= low) & (points + self._shift <= high)).all(axis=1)]
        probes = shown[np.random.default_rng(0).permutation(len(shown))[:PROBES]]
        return float(np.median([self._correlation(point) for point in probes] or [0]))

    def _correlation(self, point: np.ndarray) -> float:
        places = (self._first, point), (self._second, self.place(point))
        blocks = np.array([scan.block(at, LEVELS[-1][0], CELLS) for scan, at in places])
        smooth = ndimage.gaussian_filter(np.nan_to_num(blocks), (0, 2, 2, 2))
        lung = (np.isfinite(blocks) & (smooth < LUNG_HU)).all(axis=0)
        details = (blocks - smooth)[:, lung]
        return float(np.corrcoef(details)[0, 1]) if lung.sum() > CELLS**2 and details.std(axis=1).all() else 0.0
