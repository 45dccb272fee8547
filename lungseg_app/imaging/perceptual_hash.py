"""Telling copies of an image, and images that look alike, without any model."""

import hashlib

import cv2
import numpy as np

from lungseg_app.imaging.image import Image, Modality
from lungseg_app.imaging.orientation import Axial

SIDE = 32
SAME = 0.998


def thumbnail(image: Image, side: int = SIDE) -> np.ndarray:
    """The mean of a few slices or frames, as a vector of length 1 with mean 0."""
    voxels = Axial.of(image.geometry).turn(image.voxels) if image.modality is Modality.CT else image.voxels
    mean = voxels[:: -(-len(voxels) // 8)].clip(-1024, 300).mean(axis=0, dtype=np.float32)
    small = cv2.resize(np.ascontiguousarray(mean), (side, side), interpolation=cv2.INTER_AREA).ravel()
    small = small - small.mean()
    return small / (np.linalg.norm(small) + 1e-6)


def perceptual_hash(image: Image) -> np.ndarray:
    """Two copies' hashes have a dot product above ``SAME``.

    Ultrasound is copied by resizing and compressing. CT is only converted and reoriented, which keeps its sums,
    while two scans of one phantom would pass for copies by any thumbnail.
    """
    if image.modality is Modality.ULTRASOUND:
        return thumbnail(image)
    sums = (int(image.voxels.sum(dtype=np.int64)), int(np.count_nonzero(image.voxels > -500)), image.voxels.size)
    bits = np.unpackbits(np.frombuffer(hashlib.shake_128(repr(sums).encode()).digest(SIDE**2 // 8), np.uint8))
    return (2 * bits.astype(np.float32) - 1) / SIDE
