"""Telling the scan from the screen around it: text, scales, banners and colour bars."""

from dataclasses import dataclass
from weakref import WeakKeyDictionary

import cv2
import numpy as np

from lungseg_app.imaging.components import Window, bounds, whole
from lungseg_app.imaging.image import Image

_WORKING_SIZE = 512


@dataclass(frozen=True, eq=False)
class Sector:
    """The block of a frame that holds the scan, and which of its pixels belong to it."""

    window: Window
    inside: np.ndarray

    @classmethod
    def of(cls, image: Image) -> Sector:
        """One sector for all frames of a clip. On a screen without echoes, no pixel is inside."""
        if image not in _found:
            _found[image] = cls._find(image.voxels)
        return _found[image]

    @classmethod
    def _find(cls, frames: np.ndarray) -> Sector:
        frame = frames[:: max(1, len(frames) // 8)].max(axis=0)
        inside = _scanned(frame)
        # Sizes are judged against the picture, so they are judged again without the margins.
        window = bounds(inside & (frame > 0))
        if 0 < inside[window].size < 0.8 * inside.size:
            inside[window] &= _scanned(frame[window])
            window = bounds(inside & (frame > 0))
        return cls(window, inside[window]) if inside[window].any() else cls(whole(frame.shape), inside)

    @classmethod
    def whole(cls, shape: tuple[int, ...]) -> Sector:
        return cls(whole(shape), np.ones(shape, bool))

    def top(self, column: int) -> int:
        """The first row of the scan in a column of the frame."""
        within = np.clip(column - self.window[1].start, 0, self.inside.shape[1] - 1)
        return int(self.window[0].start + self.inside[:, within].argmax())


_found: WeakKeyDictionary[Image, Sector] = WeakKeyDictionary()


def _scanned(frame: np.ndarray) -> np.ndarray:
    """The convex hull of the broad, textured parts of a frame."""
    skip = max(1, round(max(frame.shape) / _WORKING_SIZE))
    grey = np.ascontiguousarray(frame[::skip, ::skip])
    width = 2 * round(0.012 * max(grey.shape)) + 3
    square = np.ones((width, width), np.uint8)
    # A banner is flat: near each of its pixels, even between its letters, lies a patch of one grey.
    flat = cv2.morphologyEx(grey, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8)) == 0
    flat = cv2.morphologyEx(flat.view(np.uint8), cv2.MORPH_OPEN, np.ones((3, 2 * width + 1), np.uint8))
    background = min(float(np.quantile(grey[flat > 0], 0.1)), 40) if flat.mean() > 0.02 else 0
    lit = (cv2.medianBlur(grey, 3) > background + 2) & (cv2.dilate(flat, np.ones((3, 3), np.uint8)) == 0)
    broad = cv2.morphologyEx(
        lit.view(np.uint8), cv2.MORPH_OPEN, square, borderType=cv2.BORDER_CONSTANT, borderValue=(0,)
    )
    count, numbers, boxes, _ = cv2.connectedComponentsWithStats(broad)
    areas = boxes[1:, cv2.CC_STAT_AREA]
    if count == 1 or areas.max() < 0.01 * grey.size:
        return np.zeros(frame.shape, bool)
    # Shadows and fluid cut a scan into pieces; a lesser piece counts if it lies above or below the largest.
    left, _, across = boxes[1 + areas.argmax(), :3]
    middles = boxes[1:, 0] + boxes[1:, 2] / 2
    kept = (areas > 0.12 * areas.max()) | ((areas > 0.03 * areas.max()) & (middles > left) & (middles < left + across))
    # A strip of buttons or an ECG trace is low, and lies below the scan.
    kept &= (boxes[1:, 3] > 0.1 * len(grey)) | (boxes[1:, 1] <= boxes[1 + areas.argmax(), [1, 3]].sum())
    pieces = np.concatenate([[0], kept]).astype(np.uint8).take(np.asarray(numbers, np.int32))
    hull = cv2.convexHull(np.concatenate(cv2.findContours(pieces, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]))
    inside = cv2.dilate(cv2.fillConvexPoly(np.zeros_like(grey), hull, (1,)), np.ones((3, 3), np.uint8))
    return inside.repeat(skip, 0).repeat(skip, 1)[: frame.shape[0], : frame.shape[1]].astype(bool)
