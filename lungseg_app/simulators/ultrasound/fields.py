"""Random fields and soft shapes."""

import cv2
import numpy as np

Rng = np.random.Generator


def log_uniform(rng: Rng, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def clouds(rng: Rng, shape: tuple[int, ...], rows: float, columns: float) -> np.ndarray:
    """Smooth noise of about unit spread, with that many features down and across."""
    coarse = rng.standard_normal((int(rows) + 1, int(columns) + 1), np.float32)
    return cv2.resize(coarse, shape[::-1], interpolation=cv2.INTER_CUBIC)


def ripple(rng: Rng, length: int, features: float) -> np.ndarray:
    return clouds(rng, (1, length), 0, features)[0]


def noise_at(rng: Rng, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Smooth noise that is tied to coordinates, with features one unit wide, so that it moves with them."""
    return lookup(clouds(rng, (192, 192), 47, 47), 4 * x + 96, 4 * y + 20)


def lookup(texture: np.ndarray, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    x, y = (np.asarray(a, np.float32) for a in np.broadcast_arrays(x, y))
    return cv2.remap(texture, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT)


def blur(values: np.ndarray, down: float, across: float) -> np.ndarray:
    return cv2.GaussianBlur(values.astype(np.float32, copy=False), (0, 0), max(across, 0.01), sigmaY=max(down, 0.01))


def bump(distance: np.ndarray) -> np.ndarray:
    return np.exp(-np.minimum(np.square(distance), 30))


def fade(distance: np.ndarray) -> np.ndarray:
    """1 up to distance 0, then falling exponentially."""
    return np.exp(-np.clip(distance, 0, 30))


def step(distance: np.ndarray) -> np.ndarray:
    """From 0 below -1 to 1 above 1."""
    return np.clip(0.5 + 0.5 * distance, 0, 1)


def mix(under: np.ndarray, over: np.ndarray | float, share: np.ndarray | float) -> np.ndarray:
    return under + (over - under) * share


def speckle(rng: Rng, shape: tuple[int, ...], down: float, across: float) -> np.ndarray:
    """The log-compressed envelope of blurred random scatterers, with mean 0 and spread 1."""
    real, imaginary = (blur(rng.random(shape, np.float32) - 0.5, down, across) for _ in range(2))
    power = real**2 + imaginary**2
    level = np.log(power + 0.15 * power.mean())
    return (level - level.mean()) / level.std()
