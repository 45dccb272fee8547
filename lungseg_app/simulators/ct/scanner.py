"""Scanning an object: the tube's voltage, the lung kernel's blur and overshoot, and correlated noise."""

from dataclasses import dataclass

import cv2
import numpy as np
from scipy import ndimage

from lungseg_app.errors import InputError

VOLTAGES = (80, 100, 120, 140)
NOISE_INDICES = tuple(range(10, 41, 2))


@dataclass(frozen=True)
class Protocol:
    """The noise index is taken to be the noise's standard deviation, in Hounsfield units."""

    kv: int = 120
    noise_index: float = 20

    def __post_init__(self) -> None:
        if not (70 <= self.kv <= 150 and 0 <= self.noise_index <= 200):
            raise InputError(
                f"expected 70 to 150 kV and a noise index of 0 to 200, got {self.kv} and {self.noise_index}"
            )


def scan(hounsfield: np.ndarray, spacing: np.ndarray, protocol: Protocol, rng: np.random.Generator) -> np.ndarray:
    blur = rng.uniform(0.35, 0.55) / spacing[1]
    overshoot = np.float32(rng.uniform(0.1, 0.7))
    # Lower voltages brighten bone, and darken wax and plastic a little.
    softer = np.float32((120 - protocol.kv) / 40)
    result = np.empty(hounsfield.shape, np.int16)
    earlier = rng.standard_normal(hounsfield.shape[1:], np.float32)
    for index, section in enumerate(ndimage.convolve1d(hounsfield, [0.12, 0.76, 0.12], axis=0, mode="nearest")):
        section += softer * (0.3 * np.maximum(section - 150, 0) - 0.012 * (section + 1000))  # noqa: PLW2901
        fresh = rng.standard_normal(section.shape, np.float32)
        signal, noise = (_kernel(layer, blur, overshoot) for layer in (section, fresh + 0.4 * earlier))
        result[index] = np.rint(signal + noise * (protocol.noise_index / noise.std())).clip(-1024, 3071)
        earlier = fresh
    return result


def _kernel(section: np.ndarray, blur: float, overshoot: np.float32) -> np.ndarray:
    sharp = cv2.GaussianBlur(section, (0, 0), blur)
    return sharp + overshoot * (sharp - cv2.GaussianBlur(sharp, (0, 0), 2 * blur))
