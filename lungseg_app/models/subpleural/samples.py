"""Training samples for ultrasound: other scanners' versions of a frame, and the global stage's task."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from torch import Tensor

from lungseg_app.imaging.components import Window, block, middle, size
from lungseg_app.models.examples import Example, Group, WeightedSampler
from lungseg_app.models.regions import Raster, Region
from lungseg_app.models.task import Batch, outline_loss

VIEW_SIZE = 192
# Moves a layer of a frame as the frame was moved, with one of OpenCV's interpolations.
Warp = Callable[[np.ndarray, int], np.ndarray]


@dataclass(frozen=True)
class Variety:
    """How far samples stray: the least share of a frame that is shown, how often a close-up, and the blotches added."""

    least_share: float
    close_ups: float
    blotches: tuple[tuple[int, int, float], ...]


# Real tissue is blotchy at every scale, and simulated tissue is not. Each entry has a range of cells, and a spread.
WIDE = Variety(0.65, 0.12, ((3, 4, 0.25), (8, 20, 0.15), (24, 70, 0.18)))
# A site's own frames are real, and a blotch can pass for a faint mass.
NARROW = Variety(0.8, 0.0, WIDE.blotches[:1])


def picture(frame: Raster, region: Region) -> np.ndarray:
    """One channel, standardised within the crop so that gain hardly matters."""
    return _standardised(region.sample(frame.voxels))


def _standardised(crop: np.ndarray) -> np.ndarray:
    return ((crop - crop.mean()) / (crop.std() + 8))[None]


def view(
    example: Example,
    number: int,
    centre: np.ndarray,
    radius: float,
    rng: np.random.Generator,
    variety: Variety = WIDE,
) -> tuple[Raster, np.ndarray]:
    """A varied square around ``centre``, with its share of one lesion."""
    frame, numbers = example.open()
    stretch = rng.lognormal(0, 0.1) ** np.array([1, -1])
    voxels, warp = _varied(frame.voxels, centre, 2 * radius * stretch / frame.spacing, VIEW_SIZE, rng, variety)
    return Raster(voxels, np.full(2, 2 * radius / VIEW_SIZE)), warp(numbers == number, cv2.INTER_LINEAR)


def decoys(example: Example) -> list[Window]:
    """Blocks of several sizes that hold no lesion."""
    frame, numbers = example.open()
    rng = np.random.default_rng(int(frame.voxels[::16, ::16].sum()))
    extents = np.minimum(rng.uniform(6, 35, (3, 1)) * rng.uniform(0.7, 1.3, (3, 2)) / frame.spacing, numbers.shape) + 1
    firsts = rng.uniform((0.05, 0.1), (0.6, 0.9), (3, 2)) * np.maximum(numbers.shape - extents, 0)
    return [window for window in map(block, firsts, extents, strict=True) if not numbers[window].any()]


def _varied(
    frame: np.ndarray,
    centre: np.ndarray,
    extent: np.ndarray,
    side: int,
    rng: np.random.Generator,
    variety: Variety,
) -> tuple[np.ndarray, Warp]:
    """``extent`` pixels around ``centre``, mirrored, turned and shown with other settings on ``side`` pixels."""
    angle = rng.normal(0, 0.11)
    turn = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    linear = turn @ np.diag(extent[::-1] / side * (rng.choice([-1, 1]), 1))
    matrix = np.c_[linear, centre[::-1] - linear @ np.full(2, (side - 1) / 2)]
    grey: Any = frame.astype(np.float32)
    if (shrink := extent.min() / side) > 1.3:
        grey = cv2.GaussianBlur(grey, (0, 0), 0.35 * shrink)

    def warp(layer: np.ndarray, interpolation: int) -> np.ndarray:
        flags, values = interpolation | cv2.WARP_INVERSE_MAP, np.asarray(layer, np.float32)
        return cv2.warpAffine(values, matrix, (side, side), flags=flags, borderMode=cv2.BORDER_REPLICATE)

    grey = warp(grey, cv2.INTER_LINEAR)
    if rng.random() < 0.4:
        grey += rng.uniform(-1, 1.2) * (grey - cv2.GaussianBlur(grey, (0, 0), rng.uniform(0.8, 2)))
    if rng.random() < 0.6:
        for fewest, most, spread in variety.blotches:
            cells = int(rng.integers(fewest, most))
            field = rng.standard_normal((cells, int(cells * rng.uniform(0.5, 1)) + 1), np.float32)
            grey *= np.exp(cv2.resize(field * rng.uniform(0, spread), (side, side), interpolation=cv2.INTER_CUBIC))
    grey = 255 * (grey.clip(0, 255) / 255) ** rng.lognormal(0, 0.22) * rng.lognormal(0, 0.15)
    return grey.clip(0, 255), warp


class GlobalTask:
    """Whole frames, parts of them, and close-ups of their lesions."""

    def __init__(
        self, groups: Sequence[Group], side: int, rng: np.random.Generator, batch: int = 16, variety: Variety = WIDE
    ) -> None:
        self._frames = WeightedSampler(groups, lambda example: [example])
        self._side, self._rng, self._batch, self._variety = side, rng, batch, variety

    def __bool__(self) -> bool:
        return bool(self._frames)

    def draw(self) -> Batch:
        examples = [self._frames.draw(self._rng) for _ in range(self._batch)]
        inputs, target = map(np.stack, zip(*map(self._sample, examples), strict=True))
        return Batch(inputs, target, np.ones((len(inputs), 1, 1, 1), np.float32), cases={e.case for e in examples})

    def _sample(self, example: Example) -> tuple[np.ndarray, np.ndarray]:
        rng = self._rng
        frame, numbers = example.open()
        shape = np.array(numbers.shape)
        extent = shape * np.minimum(rng.uniform(self._variety.least_share, 1.15, 2), 1)
        centre = extent / 2 + rng.random(2) * (shape - extent) * (0.6, 1)
        if example.lesions and rng.random() < self._variety.close_ups:
            window = example.lesions[rng.integers(len(example.lesions))]
            extent = np.minimum(np.maximum(size(window) * rng.uniform(1.3, 2.4, 2), 0.2 * shape), shape)
            centre = np.clip(middle(window) + rng.uniform(-0.1, 0.1, 2) * extent, extent / 2, shape - extent / 2)
        grey, warp = _varied(frame.voxels, centre - 0.5, extent, self._side, rng, self._variety)
        return _standardised(grey), self._target(example, numbers, warp)

    def _target(self, example: Example, numbers: np.ndarray, warp: Warp) -> np.ndarray:
        return warp(numbers > 0, cv2.INTER_LINEAR)[None]

    @staticmethod
    def loss(logits: Tensor, target: Tensor, weight: Tensor) -> Tensor:
        """Readers outline no anatomy, so its maps are left out."""
        return outline_loss(logits[:, :1], target, weight)

    def review(self, batch: Batch, probability: np.ndarray) -> None:
        """Frames are drawn afresh each time."""
