"""Made pictures that are no ultrasound: CT, radiographs, things like photographs, pages, charts and patterns."""

import string
from collections.abc import Sequence

import cv2
import numpy as np

from lungseg_app.simulators.ct.chest import Chest, Design
from lungseg_app.simulators.ct.scanner import Protocol
from lungseg_app.simulators.ultrasound.fields import Rng, blur, clouds, log_uniform, lookup, mix, step

SIDE = 256
SHAPE = (SIDE, SIDE)


def chest(seed: int) -> np.ndarray:
    rng = np.random.default_rng(seed)
    return Chest(Design(4, (6, 20), pixel_mm=1.4, slice_mm=2.5), rng).scanned(Protocol(), rng)[0].voxels


def picture(chests: Sequence[np.ndarray], rng: Rng) -> np.ndarray:
    if (kind := rng.random()) < 0.25:
        grey = _x_rays(chests[rng.integers(len(chests))], rng)
    else:
        grey = (_scattered_things if kind < 0.7 else _page if kind < 0.85 else _pattern)(rng)
    grey = blur(grey, *2 * [log_uniform(rng, 0.2, 1.5)]) + rng.normal(0, log_uniform(rng, 0.5, 8), SHAPE)
    return grey.clip(0, 255).astype(np.uint8)


def _x_rays(scan: np.ndarray, rng: Rng) -> np.ndarray:
    """A slice in any plane and window, or a projection."""
    if rng.random() < 0.3:
        plane = scan.mean(axis=rng.choice([1, 1, 2]))
        low, high = np.quantile(plane, (rng.uniform(0, 0.2), rng.uniform(0.85, 1)))
    else:
        axis = rng.choice([0, 0, 1, 2])
        plane = scan.take(int(scan.shape[axis] * rng.uniform(0.25, 0.75)), axis)
        low, high = [(-1350, 150), (-160, 240), (-1024, 1000)][rng.integers(3)]
    grey = 255 * (cv2.resize(plane.astype(np.float32), SHAPE) - low) / (high - low)
    return grey.clip(0, 255) * np.exp(rng.uniform(0, 0.25) * clouds(rng, SHAPE, 14, 14))


def _scattered_things(rng: Rng) -> np.ndarray:
    """Shaded shapes of all sizes that hide one another have a photograph's statistics."""
    grey, (y, x) = rng.uniform(0, 255) + 30 * clouds(rng, SHAPE, 2, 2), np.indices(SHAPE, np.float32)
    for radius in sorted(5 * (1 + rng.pareto(0.8, int(log_uniform(rng, 5, 400)))).clip(0, 25), reverse=True):
        shape, centre = np.zeros(SHAPE, np.uint8), rng.uniform(0, SIDE, 2)
        if rng.random() < 0.5:
            axes = (radius * rng.uniform(0.2, 1.2, 2)).astype(int).tolist()
            cv2.ellipse(shape, centre.astype(int).tolist(), axes, rng.uniform(0, 180), 0, 360, (1,), -1)
        else:
            cv2.fillPoly(shape, [(centre + radius * rng.normal(0, 1, (rng.integers(3, 6), 2))).astype(np.int32)], (1,))
        np.copyto(grey, rng.uniform(0, 255) + 25 * clouds(rng, SHAPE, *2 * [log_uniform(rng, 2, 90)]), where=shape > 0)
    bend = log_uniform(rng, 0.3, 12)
    grey = lookup(grey, x + bend * clouds(rng, SHAPE, 12, 12), y + bend * clouds(rng, SHAPE, 12, 12))
    if rng.random() < 0.3:
        return grey * step(40 * (rng.uniform(0.35, 0.5) - np.hypot(x / SIDE - 0.5, y / SIDE - 0.5)))
    return mix(grey, _pattern(rng), rng.uniform(0, 0.4))


def _page(rng: Rng) -> np.ndarray:
    paper = rng.choice([rng.uniform(170, 255), rng.uniform(0, 70)], p=[0.7, 0.3])
    page, ink, scale = np.full(SHAPE, paper, np.uint8), (int(255 - paper),), log_uniform(rng, 0.3, 1.6)
    for row in range(10, int(SIDE * rng.uniform(0.2, 1.3)), int(3 + scale * rng.uniform(12, 24))):
        words = "".join(rng.choice([*string.ascii_letters, *"0123      "], rng.integers(5, 90)))
        cv2.putText(page, words, (int(rng.integers(30)), row), cv2.FONT_HERSHEY_PLAIN, scale, ink, 1, cv2.LINE_AA)
    for _ in range(rng.integers(4)):
        trace = np.c_[np.linspace(0, SIDE, 50), rng.uniform(0, SIDE) + rng.normal(0, 6, 50).cumsum()]
        cv2.polylines(page, [trace.astype(np.int32)], False, ink, 1, cv2.LINE_AA)
        first, last = rng.integers(SIDE, size=(2, 2)).tolist()
        cv2.rectangle(page, first, last, (int(rng.integers(256)),), int(rng.choice([-1, 1])))
    return page * np.exp(rng.uniform(0, 0.15) * clouds(rng, SHAPE, 1, 1))


def _pattern(rng: Rng) -> np.ndarray:
    """Noise that is as rough one way as the other, with or without stripes, checks or a slope."""
    slope, octaves = rng.uniform(-0.6, 1.2), 2 ** np.arange(1, 9)
    field = sum(clouds(rng, SHAPE, cells, cells) / cells**slope for cells in octaves.tolist())
    field = field / np.std(field)
    if rng.random() < 0.4:
        waves = np.sin(np.indices(SHAPE) * rng.normal(0, log_uniform(rng, 0.005, 0.3), (2, 1, 1)) + 1).prod(axis=0)
        field = rng.uniform(0, 0.5) * field + 2 * np.tanh(log_uniform(rng, 1, 20) * waves)
    return rng.uniform(60, 190) + rng.uniform(15, 70) * field
