"""Labelled examples, kept on disk so that training memory does not grow with their number."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, TypeVar

import numpy as np
from scipy import ndimage

from lungseg_app.imaging.components import Window, numbered
from lungseg_app.models.regions import Raster

Item = TypeVar("Item")
MAX_OVERSAMPLING = 10


@dataclass(frozen=True, eq=False)
class Example:
    """A raster and its lesions, numbered from 1. ``sites`` are voxels worth looking at for what is not one."""

    path: Path
    spacing: np.ndarray
    lesions: list[Window]
    sites: np.ndarray

    @classmethod
    def stored(cls, path: Path, raster: Raster, mask: np.ndarray, sites: np.ndarray) -> Example:
        numbers, _ = numbered(mask)
        numbers[numbers > 255] = 0
        np.save(path, np.stack([raster.voxels, numbers.astype(raster.voxels.dtype)]))
        return cls(path, raster.spacing, ndimage.find_objects(numbers), sites)

    def open(self) -> tuple[Raster, np.ndarray]:
        """The raster, and each voxel's lesion number."""
        voxels, numbers = np.asarray(np.load(self.path, mmap_mode="r"))
        return Raster(voxels, self.spacing), numbers


@dataclass(frozen=True)
class Group:
    """The examples of one studies folder, and the share of draws that they get."""

    examples: Sequence[Example]
    share: float


class Urn(Generic[Item]):
    """Draws a group by its share, then one of the items that ``items_of`` finds in its examples.

    A group with few items gets less than its share, or they would be learnt by heart.
    """

    def __init__(self, groups: Sequence[Group], items_of: Callable[[Example], Sequence[Item]]) -> None:
        found = [([item for example in g.examples for item in items_of(example)], g.share) for g in groups]
        self._items = [items for items, _ in found if items]
        shares = np.array([share for items, share in found if items])
        counts = np.array([len(items) for items in self._items])
        self._shares = np.minimum(shares / shares.sum(), MAX_OVERSAMPLING * counts / counts.sum())

    def __bool__(self) -> bool:
        return bool(self._items)

    def draw(self, rng: np.random.Generator) -> Item:
        items = self._items[rng.choice(len(self._items), p=self._shares / self._shares.sum())]
        return items[rng.integers(len(items))]
