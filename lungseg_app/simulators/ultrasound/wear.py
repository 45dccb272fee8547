"""What becomes of a frame on its way to us: another grey map, lost detail, noise, and patches that hide something."""

import cv2
import numpy as np

from lungseg_app.simulators.ultrasound.fields import Rng, blur, log_uniform


def worn(frame: np.ndarray, rng: Rng) -> np.ndarray:
    grey, lit = frame.astype(np.float32), frame > 0
    if rng.random() < 0.5:
        levels = np.cumsum([0, *rng.lognormal(0, 0.4, 5)])
        curve = np.interp(np.arange(256), np.linspace(0, 255, 6), 255 * levels / levels[-1])
        grey = curve.astype(np.float32)[frame]
    if rng.random() < 0.1:
        # Far too much gain, which the grey map bends off.
        grey = 255 * np.tanh(grey * rng.uniform(0.6, 1.1) / (grey.sum() / (lit.sum() + 1) + 10))
    if rng.random() < 0.25:
        grey = blur(grey, *(rng.uniform(0.5, 1.5) * rng.uniform(0.7, 1.4, 2)))
    elif rng.random() < 0.3:
        grey += rng.uniform(0.4, 1.8) * (grey - blur(grey, *(2 * [log_uniform(rng, 0.8, 4)])))
    if rng.random() < 0.25:
        noise = blur(rng.standard_normal(frame.shape, np.float32), rng.uniform(0.3, 0.9), rng.uniform(0.3, 1.8))
        grey += rng.uniform(0.1, 0.9) * np.sqrt(np.maximum(grey, 0)) * noise / noise.std()
    if rng.random() < 0.2:
        grey += rng.uniform(0, 35) * (1 - grey / 255)
    elif rng.random() < 0.2:
        grey = np.maximum(grey - rng.uniform(0.1, 0.6) * grey.mean(), 0) * rng.uniform(1, 1.4)
    return (grey.clip(0, 255) * lit).astype(np.uint8)


def blanked(frame: np.ndarray, rng: Rng) -> tuple[np.ndarray, np.ndarray]:
    """The frame with a box or an oval of one grey, and that patch."""
    patch, lengths = np.zeros(frame.shape, np.uint8), np.array(frame.shape[::-1])
    centre, half = rng.uniform(0.1, 0.9, 2) * lengths, log_uniform(rng, 0.04, 0.2) * rng.uniform(0.6, 1.4, 2) * lengths
    if rng.random() < 0.65:
        cv2.rectangle(patch, (centre - half).astype(int).tolist(), (centre + half).astype(int).tolist(), (1,), -1)
    else:
        cv2.ellipse(patch, centre.astype(int).tolist(), half.astype(int).tolist(), 0, 0, 360, (1,), -1)
    grey = rng.choice([0, rng.integers(60), rng.integers(256)], p=[0.5, 0.35, 0.15])
    return np.where(patch, np.uint8(grey), frame), patch > 0
