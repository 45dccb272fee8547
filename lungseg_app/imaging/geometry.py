"""Where the voxels of a grid lie in space."""

from dataclasses import dataclass
from itertools import product

import numpy as np
from numpy.typing import ArrayLike

from lungseg_app.errors import InputError

MAX_VOXELS, MAX_SIDE, MAX_LAYERS = 1_200_000_000, 8192, 4


def check_size(shape: tuple[int, ...], layers: int = 1) -> None:
    """Refuse a grid by its header, before anything is decompressed. Layers are colours or overlapping segments."""
    size = " x ".join(map(str, shape))
    if max(shape, default=0) > MAX_SIDE:
        raise InputError(f"{size} is more than the limit of {MAX_SIDE:,} pixels a side, slices or frames")
    if np.prod(shape, dtype=float) * max(1, layers / MAX_LAYERS) > MAX_VOXELS:
        raise InputError(f"{size} voxels are more than the limit of {MAX_VOXELS:,}")


@dataclass(frozen=True, eq=False)
class Geometry:
    """A grid indexed ``[slice, row, column]``. The affine takes that index to LPS millimetres.

    An uncalibrated grid has no known pixel size: its affine only places it, and sizes are counted in pixels.
    """

    shape: tuple[int, ...]
    affine: np.ndarray
    calibrated: bool = True

    def __post_init__(self) -> None:
        if len(self.shape) != 3 or min(self.shape) < 1:
            raise InputError(f"expected a 2-D or 3-D image, got one of shape {self.shape[::-1]}")
        if not np.isfinite(self.affine).all() or abs(np.linalg.det(self.affine)) < 1e-12:
            raise InputError("the header gives no usable voxel size or orientation")

    @classmethod
    def upright(cls, shape: tuple[int, ...], spacing: ArrayLike, calibrated: bool = True) -> Geometry:
        """Columns run to the left, rows to the back and slices to the head, from the origin."""
        affine = np.eye(4)
        affine[:3, :3] = np.diag(np.asarray(spacing, float))[::-1]
        return cls(shape, affine, calibrated)

    @classmethod
    def of_frames(cls, shape: tuple[int, ...], pixel_mm: tuple[float, float] | None) -> Geometry:
        """Frames, one unit apart. ``pixel_mm`` is a pixel's height and width, if known."""
        return cls.upright(shape, (1.0, *(pixel_mm or (1.0, 1.0))), calibrated=pixel_mm is not None)

    @property
    def spacing(self) -> np.ndarray:
        return np.linalg.norm(self.affine[:3, :3], axis=0)

    @property
    def voxel_size(self) -> np.ndarray:
        """In ``unit``: what to measure with."""
        return self.spacing if self.calibrated else np.ones(3)

    @property
    def unit(self) -> str:
        return "mm" if self.calibrated else "px"

    @property
    def size_text(self) -> str:
        return " x ".join(map(str, self.shape[::-1]))

    def to_world(self, index: ArrayLike) -> np.ndarray:
        return np.asarray(index, float) @ self.affine[:3, :3].T + self.affine[:3, 3]

    def to_index(self, world: ArrayLike) -> np.ndarray:
        return (np.asarray(world, float) - self.affine[:3, 3]) @ np.linalg.inv(self.affine[:3, :3]).T

    def holds(self, index: np.ndarray) -> np.ndarray:
        """Whether a whole index, or each of several, lies on the grid."""
        return ((index >= 0) & (index < self.shape)).all(axis=-1)

    def corners(self) -> np.ndarray:
        """The indices of the eight corner voxels."""
        return np.array(list(product(*((0, n - 1) for n in self.shape))))

    def matches(self, other: Geometry) -> bool:
        """Whether both are one grid, to a tenth of a voxel."""
        drift = other.to_index(self.to_world(self.corners())) - self.corners()
        return self.shape == other.shape and bool(np.abs(drift).max() < 0.1)

    def moved_to(self, index: ArrayLike, shape: tuple[int, ...]) -> Geometry:
        """The grid of a block whose first voxel is at ``index``."""
        affine = self.affine.copy()
        affine[:3, 3] = self.to_world(index)
        return Geometry(shape, affine, self.calibrated)
