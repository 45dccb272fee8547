"""Several readers' masks of one image, lesion by lesion."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import combinations

import numpy as np
from scipy.ndimage import distance_transform_edt

from lungseg_app.imaging.components import Window, depth, dice, parts


@dataclass(frozen=True, eq=False)
class SharedLesion:
    """Outlines that touch one another: each reader's on the same block, and empty if they marked nothing there."""

    window: Window
    outlines: tuple[np.ndarray, ...]

    @property
    def least_dice(self) -> float:
        """Between any two readers, so 0 if one of them did not mark it."""
        return min(dice(*pair) for pair in combinations(self.outlines, 2))

    def majority(self, spacing: np.ndarray) -> np.ndarray:
        """What more than half marked. Where exactly half did, the border runs midway between theirs and the others'."""
        excess = 2 * np.sum(self.outlines, axis=0) - len(self.outlines)
        marked = [outline for outline in self.outlines if outline.any()]
        if 2 * len(marked) <= len(self.outlines) or excess.all():
            return excess > 0
        # A single slice or frame has no border above or below.
        steps = np.where(np.equal(excess.shape, 1), 1e6, spacing)
        inward = sum(depth(outline, steps) - distance_transform_edt(~outline, steps) for outline in marked)
        return (excess > 0) | ((excess == 0) & (inward >= 0))


def shared_lesions(masks: Sequence[np.ndarray]) -> list[SharedLesion]:
    """The largest first."""
    found = sorted(parts(reduce(np.logical_or, masks)), key=lambda item: -np.count_nonzero(item[1]))
    return [SharedLesion(window, tuple(mask[window] & part for mask in masks)) for window, part in found]
