"""Turning a volume to the nearest axial layout and back, without resampling."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import permutations

import numpy as np

from lungseg_app.imaging.components import Window, block, size, start
from lungseg_app.imaging.geometry import Geometry
from lungseg_app.imaging.image import Image, Modality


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

    @classmethod
    def on_screen(cls, image: Image) -> Axial:
        """CT axially, as seen from the feet, and ultrasound as it is. Slices keep the order of the file."""
        if image.modality is not Modality.CT:
            return cls((0, 1, 2), (), image.voxels.shape)
        axial = cls.of(image.geometry)
        return replace(axial, flipped=tuple(axis for axis in axial.flipped if axis))

    def turn_image(self, image: Image) -> Image:
        """Without a copy, and in the same place in the patient."""
        first, *steps = (self.turn_point_back(index) for index in np.eye(4, 3, -1, int))
        affine = image.geometry.affine @ np.block([[(steps - first).T, first[:, None]], [np.zeros(3), 1]])
        geometry = replace(image.geometry, shape=self.shape, affine=affine)
        numbers = image.instance_numbers if self.order[0] == 0 else None
        return replace(image, voxels=self.turn(image.voxels), geometry=geometry, instance_numbers=numbers)

    def turn_back(self, voxels: np.ndarray) -> np.ndarray:
        return np.flip(voxels, self.flipped).transpose(np.argsort(self.order))

    def turn(self, voxels: np.ndarray) -> np.ndarray:
        """A view: writing to it writes to ``voxels``."""
        return np.flip(voxels.transpose(self.order), self.flipped)

    def turn_point(self, index: np.ndarray) -> np.ndarray:
        return self._flip_point(index[list(self.order)])

    def turn_point_back(self, index: np.ndarray) -> np.ndarray:
        return self._flip_point(index)[np.argsort(self.order)]

    def turn_window(self, window: Window) -> Window:
        return _moved(window, self.turn_point)

    def turn_window_back(self, window: Window) -> Window:
        return _moved(window, self.turn_point_back)

    def _flip_point(self, index: np.ndarray) -> np.ndarray:
        return np.where(np.isin(range(3), self.flipped), np.subtract(self.shape, 1) - index, index)


def _moved(window: Window, move: Callable[[np.ndarray], np.ndarray]) -> Window:
    low, high = np.sort([move(start(window)), move(start(window) + size(window) - 1)], axis=0)
    return block(low, high - low + 1)


def slice_numbers(image: Image) -> Sequence[int]:
    """What every screen calls the slices or frames that it shows: an axial DICOM series' own numbers, or from 1."""
    layout = Axial.on_screen(image)
    return (layout.order[0] == 0 and image.instance_numbers) or range(1, layout.shape[0] + 1)


def slice_number(image: Image, index: np.ndarray) -> int:
    return slice_numbers(image)[Axial.on_screen(image).turn_point(index)[0]]
