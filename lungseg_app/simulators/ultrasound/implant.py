"""Using real frames: lesions placed under their pleura, and textures cut from them."""

from collections.abc import Iterable

import cv2
import numpy as np

from lungseg_app.imaging.components import bounds, depth
from lungseg_app.simulators.ultrasound import lesion
from lungseg_app.simulators.ultrasound.fields import Rng, blur, bump, fade, log_uniform, lookup, mix, noise_at, step
from lungseg_app.simulators.ultrasound.probe import BEAMS, SAMPLES
from lungseg_app.simulators.ultrasound.scene import Textures


def cut_textures(frames: Iterable[tuple[np.ndarray, np.ndarray]]) -> Textures:
    """From frames with masks: the band of tissue above any lesion, and the largest square inside one."""
    tissue, insides = [], []
    for frame, mask in frames:
        height, width = frame.shape
        bottom = min(bounds(mask)[0].start if mask.any() else height, int(0.6 * height))
        if bottom > 0.25 * height:
            tissue.append(frame[height // 20 : bottom, width // 10 : -width // 10].copy())
        depths = depth(mask, np.ones(2))
        if (half := int(depths.max() / 1.5)) >= 16:
            row, column = np.unravel_index(depths.argmax(), mask.shape)
            insides.append(frame[row - half : row + half, column - half : column + half].copy())
    return Textures(tissue, insides)


def unfolded(fan: np.ndarray) -> np.ndarray:
    """A convex probe's picture, cut to its sector, with a column for each beam. Its sides give the apex."""
    rows = np.arange(len(fan) // 8, len(fan) // 2)
    lit = fan[rows] > 0
    left, right = lit.argmax(axis=1), fan.shape[1] - lit[:, ::-1].argmax(axis=1)
    spread, width = np.polyfit(rows, (right - left) / 2, 1)
    spread = max(spread, 0.1)
    middle, behind = np.median(left + right) / 2, width / spread
    scanned = np.flatnonzero(fan[:, int(middle)])
    reach = behind + np.linspace(scanned[0] + 2, scanned[-1] - 4, 3 * SAMPLES // 2)[:, None]
    angles = 0.9 * np.arctan(spread) * np.linspace(-1, 1, 3 * BEAMS // 2)
    return lookup(fan, middle + reach * np.sin(angles), reach * np.cos(angles) - behind)


def implant(frame: np.ndarray, size: int, rng: Rng) -> tuple[np.ndarray, np.ndarray]:
    """A frame of healthy lung, ``size`` pixels wide, with a lesion under its brightest line; and that lesion's mask."""
    shape = (round(size * frame.shape[0] / frame.shape[1]), size)
    real = cv2.resize(frame, shape[::-1], interpolation=cv2.INTER_AREA).astype(np.float32)
    y, x = np.indices(shape, np.float32)
    grain = size / 150
    # The pleura is taken to be the strongest bright line with the lung's glow under it.
    ridge = blur(real, grain, 5 * grain) - 0.8 * np.roll(blur(real, 2 * grain, 5 * grain), int(5 * grain), axis=0)
    ridge *= (y > 0.1 * shape[0]) & (y < 0.4 * shape[0]) & (np.abs(x - size / 2) < 0.2 * size)
    top, centre = np.unravel_index(ridge.argmax(), shape)
    width = size * log_uniform(rng, 0.07, 0.33)
    height = width * log_uniform(rng, 0.5, 1.3)
    across, below = x - centre, y - top + grain
    field, airy = lesion.shape(rng, across, below, width, height)
    mask = (field > 0) & (below > 0)

    # What lies behind is the real lung's own glow, pushed down to the lesion's floor along the fan.
    apex = 0.35 * size
    rays = size / 2 + (x - size / 2) * (top + height / 2 + apex) / (y + apex)
    thickness = lookup(blur(mask.sum(axis=0)[None], 0, grain), rays, 0 * y)
    beyond = below - thickness
    pushed = lookup(real, rays, np.maximum(y - thickness, top))
    glow = pushed * rng.uniform(0.9, 1.3) * np.exp(0.12 * noise_at(rng, rays / (3 * grain), 0 * y))
    glow += rng.uniform(0, 70) * fade(beyond / (grain * rng.uniform(2, 12)))
    result = mix(real, glow, step(beyond / grain + 1) * np.minimum(3 * thickness / height, 1) * step(below / grain - 1))
    shreds = np.clip(noise_at(rng, across / (3 * grain), below / (2 * grain)), 0, 1.5)
    result += rng.uniform(0, 80) * shreds * bump(field * width / (4 * grain)) * step(4 * below / height - 2)

    relative, air = lesion.inside(rng, across, below, field, np.sqrt(width * height), grain, airy)
    texture = np.clip((real + 5) / (blur(real, 1.2 * grain, 1.2 * grain) + 5), 0.6, 1.4)
    level = np.median(real[top // 3 : top, centre - size // 20 : centre + size // 20]) * rng.uniform(0.3, 0.85)
    filling = (level * relative + 200 * air) * np.roll(texture, -int(8 * grain), axis=0)
    return mix(result, filling, blur(mask, 0.7 * grain, grain)).clip(0, 255).astype(np.uint8), mask
