"""Clicks and boxes: as a user gives them, as a network sees them, and as a simulated reader places them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from lungseg_app.errors import InputError
from lungseg_app.imaging import Geometry
from lungseg_app.imaging.components import deepest, parts, start
from lungseg_app.models.regions import Patch, Region

Point = tuple[int, ...]
CHANNELS = 4


@dataclass(frozen=True)
class Prompt:
    """What is known of one lesion, as array indices. A box is its first and last voxel."""

    inside: tuple[Point, ...] = ()
    outside: tuple[Point, ...] = ()
    box: tuple[Point, Point] | None = None

    def with_click(self, point: Point, inside: bool) -> Prompt:
        if inside:
            return replace(self, inside=(*self.inside, point))
        return replace(self, outside=(*self.outside, point))

    def mapped(self, move: Callable[[np.ndarray], np.ndarray]) -> Prompt:
        """The same prompt on another grid."""

        def moved(points: tuple[Point, ...]) -> tuple[Point, ...]:
            return tuple(as_point(move(np.array(point))) for point in points)

        corners = np.sort(moved(self.box), axis=0) if self.box else None
        box = None if corners is None else (as_point(corners[0]), as_point(corners[1]))
        return Prompt(moved(self.inside), moved(self.outside), box)


def as_point(index: np.ndarray) -> Point:
    return tuple(np.rint(index).astype(int).tolist())


def check_prompt(prompt: Prompt, geometry: Geometry) -> None:
    for point in (*prompt.inside, *prompt.outside, *(prompt.box or ())):
        if not all(0 <= index < length for index, length in zip(point, geometry.shape, strict=True)):
            raise InputError(f"point {list(point[::-1])} lies outside the image of {geometry.size_text}")
    for point in set(prompt.inside) & set(prompt.outside):
        raise InputError(f"point {list(point[::-1])} is marked both inside and outside; remove one of the two")


def prompt_channels(prompt: Prompt, guess: Patch | None, region: Region) -> np.ndarray:
    """Clicks inside, clicks outside, the box, and the outline that the last click corrects."""
    channels = np.zeros((CHANNELS, *region.shape), np.float32)
    reach = region.shape[0] / 16
    for channel, points in zip(channels, (prompt.inside, prompt.outside), strict=False):
        for point in points:
            offsets = [
                np.arange(n, dtype=np.float32) - c for n, c in zip(region.shape, region.to_crop(point), strict=True)
            ]
            distance = np.sqrt(reduce(np.add.outer, map(np.square, offsets)))
            np.maximum(channel, 3 * np.exp(-distance / reach), out=channel)
    if prompt.box:
        sides = zip(region.positions(), region.step, *prompt.box, strict=True)
        shares = [np.clip((np.minimum(x - a, b - x) + 0.5) / step + 0.5, 0, 1) for x, step, a, b in sides]
        channels[2] = reduce(np.multiply.outer, shares)
    if guess is not None:
        channels[3] = region.sample_patch(guess)
    return channels


def next_click(truth: np.ndarray, result: np.ndarray, spacing: np.ndarray) -> tuple[Point, bool] | None:
    """The deepest voxel of the largest error, and whether it is inside the lesion. None if there is no error."""
    errors = [(window, part, True) for window, part in parts(truth & ~result)]
    errors += [(window, part, False) for window, part in parts(result & ~truth)]
    if not errors:
        return None
    window, part, inside = max(errors, key=lambda error: np.count_nonzero(error[1]))
    return as_point(start(window) + deepest(part, spacing)), inside
