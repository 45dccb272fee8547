"""A frame's colours, kept beside its grey levels. Few pixels have any, so a clip's take little memory."""

import cv2
import numpy as np
from isal import isal_zlib

# Compression moves a grey pixel's red, green and blue by less than this.
NOISE = 10


def to_8_bit(frames: np.ndarray, white: float | None = None) -> np.ndarray:
    """Deeper pictures are scaled so that ``white`` becomes 255."""
    if frames.dtype == np.uint8:
        return frames
    scale, scaled = 255 / (white or max(float(frames.max()), 1.0)), np.empty(frames.shape, np.uint8)
    for frame, own in zip(frames, scaled, strict=True):
        own[:] = np.rint(np.clip(frame * scale, 0, 255))
    return scaled


def luma(frame: np.ndarray) -> np.ndarray:
    """Of a frame that is indexed [row, column, colour]."""
    if frame.shape[-1] < 3:
        return np.ascontiguousarray(frame[..., 0])
    return cv2.cvtColor(np.ascontiguousarray(frame[..., :3]), cv2.COLOR_RGB2GRAY)


def packed(frame: np.ndarray, grey: np.ndarray) -> bytes:
    """How a frame differs from its luma. Empty if it is grey."""
    if frame.shape[-1] < 3:
        return b""
    frame, plain = np.ascontiguousarray(frame[..., :3]), unpacked(b"", grey)
    return isal_zlib.compress((frame - plain).data, 1) if cv2.norm(frame, plain, cv2.NORM_INF) > NOISE else b""


def unpacked(colours: bytes, grey: np.ndarray) -> np.ndarray:
    """The frame as RGB."""
    frame = cv2.cvtColor(np.ascontiguousarray(grey), cv2.COLOR_GRAY2RGB)
    return frame + np.frombuffer(isal_zlib.decompress(colours), np.uint8).reshape(frame.shape) if colours else frame
