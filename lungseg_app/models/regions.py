"""Cropping to a network's grid and pasting back, in two or three dimensions."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from torch import Tensor

from lungseg_app.imaging.components import Window, block, start
from lungseg_app.models.runtime import on_device


@dataclass(frozen=True, eq=False)
class Raster:
    """A frame or a volume, with its spacing in the units that a model thinks in."""

    voxels: np.ndarray
    spacing: np.ndarray


@dataclass(frozen=True, eq=False)
class Patch:
    """Values on a block of a raster, zero elsewhere."""

    window: Window
    values: np.ndarray

    def at(self, point: tuple[int, ...]) -> float:
        return self.within(tuple(slice(index, index + 1) for index in point)).item()

    def within(self, window: Window) -> np.ndarray:
        """The values on another block of the same raster."""
        result = np.zeros([part.stop - part.start for part in window], self.values.dtype)
        low = np.maximum(start(window), start(self.window))
        count = np.minimum(start(window) + result.shape, start(self.window) + self.values.shape) - low
        if (count > 0).all():
            result[block(low - start(window), count)] = self.values[block(low - start(self.window), count)]
        return result


@dataclass(frozen=True, eq=False)
class Region:
    """An axis-aligned crop: its centre as a raster index, and the raster voxels that one of its own spans."""

    centre: np.ndarray
    step: np.ndarray
    shape: tuple[int, ...]

    @classmethod
    def covering(cls, centre: ArrayLike, extent: ArrayLike, shape: tuple[int, ...]) -> Region:
        """``extent`` is in raster voxels."""
        return cls(np.asarray(centre, float), np.asarray(extent, float) / shape, shape)

    @classmethod
    def whole(cls, raster_shape: tuple[int, ...], shape: tuple[int, ...]) -> Region:
        return cls.covering(np.subtract(raster_shape, 1) / 2, raster_shape, shape)

    def positions(self) -> list[np.ndarray]:
        """For each axis, the raster index of every crop voxel."""
        return [
            c + (np.arange(n) - (n - 1) / 2) * s for c, s, n in zip(self.centre, self.step, self.shape, strict=True)
        ]

    def to_crop(self, index: ArrayLike) -> np.ndarray:
        return (np.asarray(index) - self.centre) / self.step + np.subtract(self.shape, 1) / 2

    def to_raster(self, index: ArrayLike) -> np.ndarray:
        return (np.asarray(index) - np.subtract(self.shape, 1) / 2) * self.step + self.centre

    def window(self, raster_shape: tuple[int, ...]) -> Window:
        """The raster voxels whose centres the crop covers; never none."""
        half = self.step * self.shape / 2
        last = np.subtract(raster_shape, 1)
        low = np.clip(np.ceil(self.centre - half), 0, last)
        return block(low, np.clip(np.floor(self.centre + half), low, last) - low + 1)

    def sample(self, voxels: np.ndarray, limits: tuple[float, float] | None = None) -> np.ndarray:
        """The crop, as float32. Beyond the raster its edge is repeated. ``limits`` clips before interpolating."""
        return _resample(voxels, self.positions(), self.step, limits)

    def sample_on_device(self, voxels: np.ndarray, limits: tuple[float, float]) -> Tensor:
        """The same for a large crop, which goes to the networks' device as it is stored and is resampled there."""
        return _resample(voxels, self.positions(), self.step, limits, on_device)

    def sample_patch(self, patch: Patch) -> np.ndarray:
        moved = [axis - first + 1 for axis, first in zip(self.positions(), start(patch.window), strict=True)]
        return _resample(np.pad(patch.values, 1), moved, self.step)

    def paste(self, crop: np.ndarray, raster_shape: tuple[int, ...], window: Window | None = None) -> Patch:
        """The crop's values at the raster's voxel centres: all that it covers, or those in ``window``."""
        window = window or self.window(raster_shape)
        first = self.to_crop(start(window))
        positions = [a + np.arange(w.stop - w.start) / s for a, w, s in zip(first, window, self.step, strict=True)]
        return Patch(window, _resample(crop, positions, np.ones(crop.ndim)))


def _resample(
    voxels: np.ndarray,
    positions: list[np.ndarray],
    steps: np.ndarray,
    limits: tuple[float, float] | None = None,
    as_float: Callable[[np.ndarray], Any] = lambda array: array.astype(np.float32, order="C"),
) -> Any:
    """Linear interpolation as one matrix product an axis. The kernel widens with the step, against aliasing."""
    window, matrices = [], []
    for along, step, length in zip(positions, steps, voxels.shape, strict=True):
        width = max(1.0, 0.7 * step)
        wanted = np.clip(along, 0, length - 1)
        low, high = max(0, int(wanted[0] - width)), min(length, int(wanted[-1] + width) + 1)
        weights = np.maximum(0, 1 - np.abs(wanted[:, None] - np.arange(low, high)) / width)
        window.append(slice(low, high))
        matrices.append(as_float(weights / weights.sum(axis=1, keepdims=True)))
    values = as_float(voxels[tuple(window)].clip(*limits) if limits else voxels[tuple(window)])
    # Thin slices are merged first, and thick ones filled in last, so that the work in the plane is done on few.
    merging = values.ndim == 3 and len(matrices[0]) < len(values)
    values = _across(matrices[0], values) if merging else values
    values = matrices[-2] @ (values.reshape(-1, values.shape[-1]) @ matrices[-1].T).reshape(*values.shape[:-1], -1)
    return _across(matrices[0], values) if values.ndim == 3 and not merging else values


def _across(matrix: Any, slices: Any) -> Any:
    return (matrix @ slices.reshape(len(slices), -1)).reshape(-1, *slices.shape[1:])
