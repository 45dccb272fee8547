"""Training samples for CT: other scanners' versions of a block, and the finder's task."""

from collections import deque
from collections.abc import Sequence

import cv2
import numpy as np
import torch
from scipy import ndimage
from torch import Tensor
from torch.nn import functional

from lungseg_app.imaging.components import Window, middle, size
from lungseg_app.models.examples import Example, Group, WeightedSampler
from lungseg_app.models.nodule.finder import LIMITS_HU, STRIDE, finder_input
from lungseg_app.models.regions import Raster, Region
from lungseg_app.models.task import Batch

PATCH = 40
THIN_MM = 1.3
Place = tuple[Example, np.ndarray]


def view(
    example: Example, number: int, centre: np.ndarray, radius_mm: float, rng: np.random.Generator
) -> tuple[Raster, np.ndarray]:
    """A block around ``centre``, flipped, turned and rescanned, with its share of one lesion (0: of all)."""
    scan, numbers = example.open()
    if not number and scan.spacing[0] <= THIN_MM and rng.random() < 0.3:
        # Thin slices can be cut again in another plane. Outlines follow their own slices, so only the finder gets this.
        axes = [[1, 0, 2], [2, 1, 0]][rng.integers(2)]
        scan, numbers = Raster(scan.voxels.transpose(axes), scan.spacing[axes]), numbers.transpose(axes)
        centre = centre[axes]
    stretch = rng.lognormal(0, 0.1) * rng.lognormal(0, 0.06, 3)
    spacing = scan.spacing * stretch
    merged = int(rng.integers(2, 1 + 5.2 // scan.spacing[0])) if scan.spacing[0] <= 2.6 and rng.random() < 0.16 else 1
    half = np.ceil(radius_mm * max(1, stretch.max()) / spacing / (merged, 1, 1)).astype(int)
    count = (2 * half + 1) * (merged, 1, 1)
    first = np.rint(centre).astype(int) - count // 2
    indices = [_mirrored(a + np.arange(n), length) for a, n, length in zip(first, count, numbers.shape, strict=True)]
    voxels, lesions = (_take(array, indices) for array in (scan.voxels, numbers))
    voxels = voxels.clip(-1024, 1000).astype(np.float32)
    truth = (lesions == number if number else lesions > 0).astype(np.float32)
    if number:
        # The mirror image of the lesion, beyond the scan's edge, is not the lesion.
        for axis, (a, length) in enumerate(zip(first, numbers.shape, strict=True)):
            wanted = a + np.arange(count[axis])
            truth[(slice(None),) * axis + ((wanted < 0) | (wanted >= length),)] = 0

    if merged > 1:
        voxels, truth = (array.reshape(-1, merged, *array.shape[1:]).mean(axis=1) for array in (voxels, truth))
        truth = np.minimum(1.3 * truth, 1)
        spacing[0] *= merged
    if rng.random() < 0.4:
        turn = cv2.getRotationMatrix2D((float(half[2]), float(half[1])), rng.uniform(-45, 45), 1)
        voxels, truth = _turned(voxels, turn, cv2.INTER_CUBIC), _turned(truth, turn, cv2.INTER_LINEAR)
    order = (0, 2, 1) if rng.random() < 0.5 else (0, 1, 2)
    flips = tuple(np.flatnonzero(rng.random(3) < 0.5).tolist())
    voxels, truth = (np.flip(array.transpose(order), flips) for array in (_rescanned(voxels, rng), truth))
    return Raster(voxels, spacing[list(order)]), truth


def _mirrored(indices: np.ndarray, length: int) -> np.ndarray:
    folded = indices % (2 * length)
    return np.minimum(folded, 2 * length - 1 - folded)


def _take(array: np.ndarray, indices: list[np.ndarray]) -> np.ndarray:
    array = array[tuple(slice(axis.min(), axis.max() + 1) for axis in indices)]
    for axis, wanted in enumerate(indices):
        array = array.take(wanted - wanted.min(), axis)
    return array


def _turned(slices: np.ndarray, turn: np.ndarray, method: int) -> np.ndarray:
    return np.stack(
        [cv2.warpAffine(s, turn, s.shape[::-1], flags=method, borderMode=cv2.BORDER_REFLECT) for s in slices]
    )


def _in_plane_blur(slices: np.ndarray, sigma: float) -> np.ndarray:
    """The slices are blurred as one tall picture; they leak into each other only at the block's rim."""
    return cv2.GaussianBlur(slices.reshape(-1, slices.shape[-1]), (0, 0), sigma).reshape(slices.shape)


def _rescanned(voxels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Another breath, contrast, kernel, dose and calibration."""
    if rng.random() < 0.25:
        voxels = voxels - np.float32(rng.uniform(-0.08, 0.2)) * np.minimum(voxels, 0)
    if rng.random() < 0.2:
        voxels = voxels + np.float32(rng.uniform(0, 0.6)) * np.clip(voxels + 100, 0, 300)
    if rng.random() < 0.4:
        voxels = voxels + rng.uniform(-0.9, 1.1) * (voxels - _in_plane_blur(voxels, rng.uniform(0.6, 1.1)))
    if rng.random() < 0.6:
        noise = _in_plane_blur(rng.standard_normal(voxels.shape, np.float32), rng.uniform(0.3, 0.8))
        voxels = voxels + noise * np.float32(min(rng.exponential(22), 110) / noise.std())
    return voxels * np.float32(rng.normal(1, 0.03)) + np.float32(rng.normal(0, 15))


class FinderTask:
    """Patches with a nodule anywhere in them, patches of plain lung, and those that fooled the finder in this run."""

    def __init__(self, groups: Sequence[Group], step_mm: float, rng: np.random.Generator, batch: int = 24) -> None:
        self._step_mm, self._rng, self._batch = step_mm, rng, batch
        self._lesions = WeightedSampler(groups, lambda example: [(example, window) for window in example.lesions])
        self._scans = WeightedSampler(groups, lambda example: [example] * -(-len(example.sites) // 300))
        self._hard: deque[Place] = deque(maxlen=600)

    def draw(self) -> Batch:
        # Every batch has each kind of place in its share, so that a short run depends less on its draws.
        places = [self._place(kind) for kind in (np.arange(self._batch) + self._rng.random()) / self._batch]
        inputs, target, weight = map(np.stack, zip(*(self._patch(*place) for place in places), strict=True))
        return Batch(inputs, target, weight, places, {example.case for example, _ in places})

    def _place(self, kind: float) -> Place:
        """``kind`` runs from 0 to 1."""
        rng = self._rng
        if self._hard and kind < 0.15:
            example, centre = self._hard[rng.integers(len(self._hard))]
            return example, centre + rng.uniform(-4, 4, 3) / example.spacing
        if self._scans and (kind < 0.45 or not self._lesions):
            example = self._scans.draw(rng)
            return example, example.sites[rng.integers(len(example.sites))] + rng.uniform(-4, 4, 3) / example.spacing
        return self._near(*self._lesions.draw(rng))

    def _near(self, example: Example, window: Window) -> Place:
        reach_mm = np.maximum(0.33 * PATCH * self._step_mm, size(window) * example.spacing / 2)
        return example, middle(window) + self._rng.uniform(-1, 1, 3) * reach_mm / example.spacing

    def _patch(self, example: Example, centre: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        block, truth = view(example, 0, centre, 0.5 * PATCH * self._step_mm, self._rng)
        middle_index = np.subtract(truth.shape, 1) / 2 + self._rng.uniform(-0.5, 0.5, 3)
        region = Region(middle_index, self._step_mm / block.spacing, (PATCH,) * 3)
        inputs = finder_input(Raster(block.voxels.clip(*LIMITS_HU), block.spacing), region)
        cells = (PATCH // STRIDE,) * 3
        target, weight = np.zeros(cells, np.float32), np.ones(cells, np.float32)
        if truth.any():
            share = Region(region.centre, STRIDE * region.step, cells).sample(truth)
            numbers, count = ndimage.label(share > 0.02)
            # A nodule's core must be marked. Its rim may be or not, and each nodule counts about the same.
            weight[ndimage.maximum_filter(numbers > 0, 3)] = 0
            for number in range(1, count + 1):
                own = np.where(numbers == number, share, 0)
                if own.max() > 0.1:
                    core = own >= 0.6 * own.max()
                    target[core], weight[core] = 1, 1 / core.sum()
        return inputs, target[None], weight[None]

    def loss(self, logits: Tensor, target: Tensor, weight: Tensor) -> Tensor:
        """Cross-entropy on the nodules' cores, on each patch's worst false marks, and a little on all the rest."""
        missed = (functional.softplus(-logits) * target * weight).sum() / len(logits)
        false = (functional.softplus(logits) * (target == 0) * weight).flatten(1)
        return missed + 1.5 * torch.topk(false, 8, dim=1).values.mean() + 10 * false.mean()

    def review(self, batch: Batch, probability: np.ndarray) -> None:
        fooled = (probability * (batch.target[:, :1] == 0) * (batch.weight > 0)).max(axis=(1, 2, 3, 4)) > 0.5
        self._hard.extend(place for place, wrong in zip(batch.notes, fooled, strict=True) if wrong)
