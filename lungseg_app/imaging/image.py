"""The canonical form: grey voxels on their own grid."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass
from enum import StrEnum

import numpy as np

from lungseg_app.imaging.geometry import Geometry


class Modality(StrEnum):
    CT = "CT"
    ULTRASOUND = "ultrasound"

    @property
    def label(self) -> str:
        """What a lesion is called in this modality."""
        return "nodule" if self is Modality.CT else "subpleural_lesion"


@dataclass(frozen=True, eq=False)
class Volume:
    voxels: np.ndarray
    geometry: Geometry

    def __post_init__(self) -> None:
        if self.voxels.shape != self.geometry.shape:
            raise ValueError(f"expected voxels of shape {self.geometry.shape}, got {self.voxels.shape}")

    def digest(self) -> str:
        """Names the voxels, whatever file they came in."""
        content = hashlib.sha256(repr(self.voxels.shape).encode())
        content.update(np.ascontiguousarray(self.voxels).data)
        return content.hexdigest()


@dataclass(frozen=True, eq=False)
class Image(Volume):
    """CT is int16, as stored (Hounsfield units in any real scan). Ultrasound is uint8, one slice a frame."""

    modality: Modality

    @property
    def spacing_in_frames(self) -> np.ndarray:
        """The spacing to measure nearness with: a clip's frames are moments, so no distance reaches across them."""
        return self.geometry.spacing * (1 if self.modality is Modality.CT else 1e6, 1, 1)


@dataclass(frozen=True, eq=False)
class Mask(Volume):
    """True inside a lesion. ``frames`` lists the only frames of a clip that were labelled; None: not known."""

    frames: tuple[int, ...] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.voxels.dtype != bool:
            raise ValueError(f"expected a mask's voxels as bool, got {self.voxels.dtype}")

    @property
    def labelled_frames(self) -> tuple[int, ...]:
        """Of a clip. Where it is not known which frames were looked at, the marked ones surely were."""
        marked = np.flatnonzero(self.voxels.any(axis=(1, 2))).tolist()
        return self.frames or tuple(marked or range(len(self.voxels)))

    @classmethod
    def empty(cls, geometry: Geometry) -> Mask:
        return cls(np.zeros(geometry.shape, bool), geometry)
