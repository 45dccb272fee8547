"""The nodule paper's first stage: lung window, CLAHE, and the Kirsch operator, slice by slice."""

import cv2
import numpy as np

_RING = ((0, 0), (0, 1), (0, 2), (1, 2), (2, 2), (2, 1), (2, 0), (1, 0))


def lung_window(hounsfield: np.ndarray, level: float = -600, width: float = 1500) -> np.ndarray:
    """From 0 at the window's bottom to 1 at its top."""
    return np.clip((hounsfield - np.float32(level)) / np.float32(width) + 0.5, 0, 1)


def clahe(slices: np.ndarray, clip_limit: float = 2.0, tiles: int = 2) -> np.ndarray:
    equaliser = cv2.createCLAHE(clip_limit, (tiles, tiles))
    return np.stack([equaliser.apply(grey) for grey in np.rint(slices * 255).astype(np.uint8)]) / np.float32(255)


def kirsch(slices: np.ndarray) -> np.ndarray:
    """The largest of the eight compass responses: 5 on three neighbours in a row, and -3 on the other five."""
    padded = np.pad(slices, ((0, 0), (1, 1), (1, 1)), mode="edge")
    rows, columns = slices.shape[1:]
    ring = [padded[:, y : y + rows, x : x + columns] for y, x in _RING]
    brightest = np.max([ring[n - 2] + ring[n - 1] + ring[n] for n in range(8)], axis=0)
    return 8 * brightest - 3 * sum(ring)


def enhance(hounsfield: np.ndarray, level: float, width: float, clip_limit: float, tiles: int) -> np.ndarray:
    """Three channels of about unit spread: the window, its CLAHE, and the Kirsch response of that."""
    window = lung_window(hounsfield, level, width)
    equalised = clahe(window, clip_limit, tiles)
    return np.stack([4 * window - 2, 2 * equalised - 1, kirsch(equalised) / 3])
