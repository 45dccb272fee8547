"""What an ultrasound frame shows besides lesions: its pleural line, and whether it is of lung at all.

Readers outline neither, so retraining does not keep these maps right. They always come from the shipped weights.
"""

from functools import cache
from pathlib import Path
from weakref import WeakKeyDictionary

import numpy as np
from scipy import ndimage

from lungseg_app.imaging import Image
from lungseg_app.imaging.components import start
from lungseg_app.imaging.sector import Sector
from lungseg_app.models.network import Weights
from lungseg_app.models.regions import Region
from lungseg_app.models.subpleural import samples
from lungseg_app.models.subpleural.frames import small_raster, spread_over
from lungseg_app.models.subpleural.stages import stages
from lungseg_app.models.weights import SHIPPED, Card

OTHER_ORGAN = "This does not look like lung. The model is for lung ultrasound, so do not rely on its result."
NO_ULTRASOUND = (
    "This does not look like an ultrasound scan. The model is for lung ultrasound, so do not rely on its result."
)
# By map: the mean from which it warns. Lung can look like another organ, but hardly like no ultrasound.
WARNINGS = {"other_organ": (0.4, OTHER_ORGAN), "no_ultrasound": (0.2, NO_ULTRASOUND)}
JUDGED_FRAMES = 5
# The pleural line's probability, the least share of the width that it must have, and the rows that it climbs a column.
SEEN, LEAST_WIDTH, STEEPEST = 0.3, 0.06, 2


class Anatomy:
    def __init__(self, folder: Path) -> None:
        settings = Card.read(folder).settings
        self._names, self._network = settings["anatomy"], stages(settings)["global"]
        self._network.load(weights := Weights.read(folder / "global.safetensors", settings))
        self.digest = weights.digest

    def maps(self, image: Image, frame: int) -> dict[str, np.ndarray]:
        """By name. Each covers the image's sector."""
        small = small_raster(image, frame, Sector.of(image))
        picture = samples.picture(small, Region.whole(small.voxels.shape, self._network.shape[1:]))
        return dict(zip(self._names, self._network(picture[None])[0, 1:], strict=True))

    def warning(self, image: Image) -> str | None:
        """A sweep may leave the lung, so several frames of a clip are judged together."""
        if not Sector.of(image).inside.any():
            return NO_ULTRASOUND
        frames = [self.maps(image, frame) for frame in spread_over(image, JUDGED_FRAMES)]
        excess, warning = max(
            (np.mean([maps[name] for maps in frames]) / least, text) for name, (least, text) in WARNINGS.items()
        )
        return warning if excess > 1 else None

    def pleural_line(self, image: Image, frame: int) -> np.ndarray:
        """Its points as rows and columns, from left to right, with its gaps bridged. Empty if it is not seen."""
        heat, sector = self.maps(image, frame)["pleura"], Sector.of(image)
        path, columns = _ridge(heat), np.arange(heat.shape[1])
        seen = columns[heat[path, columns] > SEEN]
        if len(seen) < LEAST_WIDTH * len(columns):
            return np.zeros((0, 2))
        near = (path[seen] + np.arange(-4, 5)[:, None]).clip(0, len(heat) - 1)
        columns = np.arange(seen[0], seen[-1] + 1)
        rows = np.interp(columns, seen, np.average(near, axis=0, weights=heat[near, seen]))
        points = np.c_[ndimage.gaussian_filter1d(rows, 2, mode="nearest"), columns]
        return start(sector.window) + Region.whole(sector.inside.shape, heat.shape).to_raster(points)


def _ridge(heat: np.ndarray) -> np.ndarray:
    """Each column's row on the unbroken path from left to right that gathers the most heat."""
    totals = [heat[:, 0]]
    for column in heat.T[1:]:
        totals.append(column + ndimage.maximum_filter1d(totals[-1], 2 * STEEPEST + 1))
    rows = [int(totals.pop().argmax())]
    for total in reversed(totals):
        top = max(0, rows[-1] - STEEPEST)
        rows.append(top + int(total[top : rows[-1] + STEEPEST + 1].argmax()))
    return np.array(rows[::-1])


@cache
def shipped_anatomy() -> Anatomy:
    return Anatomy(SHIPPED / "brn")


_lines: WeakKeyDictionary[Image, dict[int, np.ndarray]] = WeakKeyDictionary()


def pleural_line(image: Image, frame: int) -> np.ndarray:
    """Each of a frame's lesions is measured from it, and its picture shows it."""
    if frame not in (known := _lines.setdefault(image, {})):
        known[frame] = shipped_anatomy().pleural_line(image, frame)
    return known[frame]
