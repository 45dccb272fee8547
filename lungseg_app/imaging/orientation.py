"""Turning a volume to the nearest axial layout and back, without resampling."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import permutations

import numpy as np

from lungseg_app.imaging.geometry import Geometry


@dataclass(frozen=True)
class Axial:
    """The swaps and flips after which slices run to the head, rows to the back and columns to the left."""

    order: tuple[int, ...]
    flipped: tuple[int, ...]
    shape: tuple[int, ...]

    @classmethod
    def of(cls, geometry: Geometry) -> Axial:
        cosines = (geometry.affine[:3, :3] / geometry.spacing)[::-1]
        order = max(permutations(range(3)), key=lambda axes: np.abs(cosines[range(3), axes]).sum())
        flipped = tuple(axis for axis, source in enumerate(order) if cosines[axis, source] < 0)
        return cls(order, flipped, tuple(geometry.shape[source] for source in order))

    def turn(self, voxels: np.ndarray) -> np.ndarray:
        """A view: writing to it writes to ``voxels``."""
        return np.flip(voxels.transpose(self.order), self.flipped)

    def turn_point(self, index: np.ndarray) -> np.ndarray:
        return self._flip_point(index[list(self.order)])

    def turn_point_back(self, index: np.ndarray) -> np.ndarray:
        return self._flip_point(index)[np.argsort(self.order)]

    def _flip_point(self, index: np.ndarray) -> np.ndarray:
        return np.where(np.isin(range(3), self.flipped), np.subtract(self.shape, 1) - index, index)
