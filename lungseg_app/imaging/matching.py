"""Finding the same place in two CT scans of one chest, whatever the breath, the pose and the protocol.

The scans are shifted onto each other, then bent by Thirion's demons. Last, the vessels around each place are matched.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import SimpleITK as sitk
from scipy import ndimage
from skimage.feature import match_template

from lungseg_app.imaging.components import block, indices_in, size, start
from lungseg_app.imaging.geometry import Geometry
from lungseg_app.imaging.image import Image

# Bone is cut off, since the lung slides along the ribs.
LIMITS_HU = (-1000, 0)
# The first shift is found on about so many cells, each within these sizes.
SHIFT_CELLS, SHIFT_MM = 60_000, (2.0, 8.0)
# The demons take so many steps at each level, and smooth the bend over so many cells.
STEPS, STIFFNESS = (40, 20, 10), 2.5
COARSEST_CELLS, COARSEST_MM, FINEST_CELLS, FINEST_MM = 2_000, (4.0, 14.0), 120_000, (3.1, 14.0)
# A block has so many cells a side. For each size of cell, it is shifted by up to so many.
CELLS, MATCHING = 17, ((2.5, 5), (1.25, 2))
VESSEL_HU = 60
PROBES, LUNG_HU, LEAST_CELLS = 15, -600, 400


def _grid(count: np.ndarray | int, cell_mm: float) -> np.ndarray:
    """Points along the patient's axes, around the origin."""
    shape = np.broadcast_to(count, 3)
    return (indices_in(block(np.zeros(3), shape)) - (shape - 1) / 2).reshape(*shape, 3) * cell_mm


@dataclass(frozen=True, eq=False)
class _Scan:
    image: Image

    @cached_property
    def _coarse(self) -> tuple[np.ndarray, Geometry]:
        voxels, geometry = self.image.voxels.clip(*LIMITS_HU), self.image.geometry
        merged = np.clip(np.rint(3 / geometry.spacing), 1, geometry.shape).astype(int)
        binned = sitk.GetArrayFromImage(sitk.BinShrink(sitk.GetImageFromArray(voxels), merged[::-1].tolist()))
        first = geometry.moved_to((merged - 1) / 2, binned.shape)
        return binned, Geometry(binned.shape, first.affine @ np.diag([*merged, 1]))

    @cached_property
    def extent(self) -> tuple[np.ndarray, np.ndarray]:
        corners = self.image.geometry.to_world(self.image.geometry.corners())
        return corners.min(axis=0), corners.max(axis=0)

    def cell_mm(self, count: int, limits: tuple[float, float]) -> float:
        """The size of which it holds ``count`` cells."""
        return float(np.clip(np.cbrt(np.ptp(self.extent, axis=0).prod() / count), *limits))

    def covering(self, cell_mm: float) -> np.ndarray:
        low, high = self.extent
        return (low + high) / 2 + _grid(np.maximum((high - low) // cell_mm + 1, 4).astype(int), cell_mm)

    def at(self, points: np.ndarray, cell_mm: float) -> np.ndarray:
        """As blurred as cells of that size, and not a number beyond the scan."""
        voxels, geometry = self._coarse if cell_mm > 3 else (self.image.voxels, self.image.geometry)
        indices = geometry.to_index(points.reshape(-1, 3))
        low = np.floor(indices.min(axis=0) - 2).clip(0)
        window = block(low, np.minimum(indices.max(axis=0) + 4, geometry.shape) - low)
        if (size(window) <= 0).any():
            return np.full(points.shape[:-1], np.nan, np.float32)
        blur = 0.4 * np.sqrt(np.maximum((cell_mm / geometry.spacing) ** 2 - 1, 0))
        smooth = ndimage.gaussian_filter(voxels[window].clip(*LIMITS_HU), blur, output=np.float32, truncate=2.5)
        values = ndimage.map_coordinates(smooth, (indices - start(window)).T, order=1, cval=np.nan)
        return values.reshape(points.shape[:-1])


def _peak(scores: np.ndarray) -> np.ndarray:
    """In cells from the middle; none if nothing fits."""
    return (np.unravel_index(scores.argmax(), scores.shape) - (np.array(scores.shape) - 1) / 2) * (scores.max() > 0)


def _vessels(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Fine detail, in which a faint vessel counts for about as much as the wall's edge; and where there is lung."""
    shown = np.isfinite(values)
    smooth, share = (ndimage.gaussian_filter(each, 1.5) for each in (np.nan_to_num(values), shown.astype(np.float32)))
    around = smooth / np.maximum(share, 1e-3)
    return np.tanh(np.nan_to_num(values - around) / VESSEL_HU), shown & (around < LUNG_HU)


class Registration:
    """From the first scan's millimetres to the second's."""

    def __init__(self, first: Image, second: Image) -> None:
        self._first, self._second = _Scan(first), _Scan(second)
        self._origin, self._cell_mm, self._moves = np.zeros(3), 1.0, self._shift().reshape(1, 1, 1, 3)
        ends = self._first.cell_mm(COARSEST_CELLS, COARSEST_MM), self._first.cell_mm(FINEST_CELLS, FINEST_MM)
        for cell_mm, steps in zip(np.geomspace(*ends, len(STEPS)), STEPS, strict=True):
            self._bend(cell_mm, steps)

    def _shift(self) -> np.ndarray:
        scans = self._second, self._first
        cell_mm = max(scan.cell_mm(SHIFT_CELLS, SHIFT_MM) for scan in scans)
        grids = [scan.covering(cell_mm) for scan in scans]
        blocks = [scan.at(grid, cell_mm) for scan, grid in zip(scans, grids, strict=True)]
        area, template = (sitk.GetImageFromArray(np.nan_to_num(each)) for each in blocks)
        masks = [sitk.GetImageFromArray(np.isfinite(each).astype(np.float32)) for each in blocks]
        overlap = int(0.4 * min(np.isfinite(each).sum() for each in blocks))
        scores = sitk.MaskedFFTNormalizedCorrelation(area, template, masks[0], masks[1], overlap)
        there, here = (grid.mean(axis=(0, 1, 2)) for grid in grids)
        return there - here + cell_mm * _peak(sitk.GetArrayFromImage(scores))

    def _bend(self, cell_mm: float, steps: int) -> None:
        points = self._first.covering(cell_mm)
        first, second = self._first.at(points, cell_mm), self._second.at(self._moved(points), cell_mm)
        # Where only one scan shows the body, the two are made alike, so that nothing pulls there.
        filled = (
            np.nan_to_num(np.where(np.isnan(a), b, a), nan=LIMITS_HU[0]) for a, b in ((first, second), (second, first))
        )
        demons = sitk.FastSymmetricForcesDemonsRegistrationFilter()
        demons.SetNumberOfIterations(steps)
        demons.SetStandardDeviations(STIFFNESS)
        demons.SetMaximumRMSError(0)
        bend = sitk.GetArrayFromImage(demons.Execute(*map(sitk.GetImageFromArray, filled)))[..., ::-1] * cell_mm
        self._origin, self._cell_mm, self._moves = points[0, 0, 0], cell_mm, self._moved(points + bend) - points

    def _moved(self, points: np.ndarray) -> np.ndarray:
        cells = np.moveaxis((points - self._origin) / self._cell_mm, -1, 0)
        moves = [ndimage.map_coordinates(self._moves[..., axis], cells, order=1, mode="nearest") for axis in range(3)]
        return points + np.stack(moves, axis=-1)

    def _around(self, point: np.ndarray, cell_mm: float, count: int) -> np.ndarray:
        return self._second.at(self._moved(point + _grid(count, cell_mm)), cell_mm)

    def _matched(self, point: np.ndarray) -> np.ndarray:
        """The point that is to be moved in its stead."""
        stand_in = point
        for cell_mm, reach in MATCHING:
            template = _vessels(self._first.at(point + _grid(CELLS, cell_mm), cell_mm))[0]
            area = _vessels(self._around(stand_in, cell_mm, CELLS + 2 * reach))[0]
            stand_in = stand_in + cell_mm * _peak(match_template(area, template))
        return stand_in

    def place(self, point: np.ndarray) -> np.ndarray:
        return self._moved(self._matched(point)[None])[0]

    def likeness(self, points: np.ndarray) -> float:
        """How well the vessels around these points of the first scan's lung correlate with the second's, at the median.

        Any two chests have a wall and a heart in about the same place, so only fine detail is compared.
        """
        (low, high), moved = self._second.extent, self._moved(points)
        shown = points[((moved >= low) & (moved <= high)).all(axis=1)]
        probes = shown[np.random.default_rng(0).permutation(len(shown))[:PROBES]]
        return float(np.median([value for value in map(self._correlation, probes) if value is not None] or [0]))

    def _correlation(self, point: np.ndarray) -> float | None:
        """None where the scans show too little lung."""
        cell_mm = MATCHING[-1][0]
        blocks = (
            self._first.at(point + _grid(CELLS, cell_mm), cell_mm),
            self._around(self._matched(point), cell_mm, CELLS),
        )
        details, lungs = zip(*map(_vessels, blocks), strict=True)
        values = np.array(details)[:, np.logical_and(*lungs)]
        return float(np.corrcoef(values)[0, 1]) if values.shape[1] > LEAST_CELLS and values.std(axis=1).all() else None
