"""Labelled examples, kept on disk so that training memory does not grow with their number."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from lungseg_app.imaging.components import Window, parts
from lungseg_app.models.regions import Raster

MAX_OVERSAMPLING = 10


@dataclass(frozen=True, eq=False)
class Example:
    """A raster and its lesions, numbered from 1. ``sites`` are voxels worth looking at for what is not one.

    It is drawn in proportion to its ``weight``. ``case`` names the label that it is from; a simulated one has none.
    """

    path: Path
    spacing: np.ndarray
    lesions: list[Window]
    sites: np.ndarray
    weight: float
    case: str = ""

    @classmethod
    def stored(
        cls, path: Path, raster: Raster, mask: np.ndarray, sites: np.ndarray, weight: float = 1.0, case: str = ""
    ) -> Example:
        layers = np.lib.format.open_memmap(path, "w+", raster.voxels.dtype, (2, *mask.shape))
        layers[0] = raster.voxels
        lesions = parts(mask)[:255]
        for number, (window, part) in enumerate(lesions, 1):
            layers[1][window][part] = number
        return cls(path, raster.spacing, [window for window, _ in lesions], sites, weight, case)

    def open(self) -> tuple[Raster, np.ndarray]:
        """The raster, and each voxel's lesion number."""
        voxels, numbers = np.asarray(np.load(self.path, mmap_mode="r"))
        return Raster(voxels, self.spacing), numbers


@dataclass(frozen=True)
class Group:
    """The examples of one studies folder, and the share of draws that they get.

    ``rehearsed`` ones are simulated, and stand for what the model knew before it was fine-tuned.
    """

    examples: Sequence[Example]
    share: float
    rehearsed: bool = False

    def without(self, cases: Collection[str]) -> Group:
        return replace(self, examples=[example for example in self.examples if example.case not in cases])


class WeightedSampler[Item]:
    """Draws a group by its share, then one of the items that ``items_of`` finds in its examples.

    A group with few items gets less than its share, or they would be learnt by heart.
    """

    def __init__(self, groups: Sequence[Group], items_of: Callable[[Example], Sequence[Item]]) -> None:
        self._items: list[list[Item]] = []
        self._running_weights, kept = [], []
        for group in groups:
            if pairs := [(item, example.weight) for example in group.examples for item in items_of(example)]:
                self._items.append([item for item, _ in pairs])
                self._running_weights.append(np.cumsum([weight for _, weight in pairs]))
                kept.append(group.share)
        shares, counts = np.array(kept), np.array([len(items) for items in self._items])
        self._shares = np.minimum(shares / shares.sum(), MAX_OVERSAMPLING * counts / counts.sum())

    def __bool__(self) -> bool:
        return bool(self._items)

    def draw(self, rng: np.random.Generator) -> Item:
        group = rng.choice(len(self._items), p=self._shares / self._shares.sum())
        weights = self._running_weights[group]
        return self._items[group][np.searchsorted(weights, rng.uniform(0, weights[-1]))]
