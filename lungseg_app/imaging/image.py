"""The canonical form: grey voxels on their own grid."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import cached_property

import numpy as np

from lungseg_app.imaging import colour
from lungseg_app.imaging.components import FRAMES_APART, Window, block, bounds, parts, size, start
from lungseg_app.imaging.geometry import Geometry, check_size

NOMINAL_FRAME_MS = 40.0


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
    """CT is int16, as stored (Hounsfield units in any real scan). Ultrasound is uint8, one slice a frame.

    ``instance_numbers`` are what a DICOM series called its slices. Ultrasound may have each frame's packed
    ``colours``, which only people are shown, and the time from one frame to the next.
    """

    modality: Modality
    instance_numbers: tuple[int, ...] | None = None
    colours: tuple[bytes, ...] = field(default=(), repr=False)
    frame_ms: float | None = None

    @classmethod
    def of_frames(cls, frames: Iterable[np.ndarray], pixel_mm: tuple[float, float] | None = None) -> Image:
        """Ultrasound, from 8-bit frames that are grey or have their colours last. One is held at a time."""
        greys, colours = bytearray(), []
        for frame in map(np.atleast_3d, frames):
            greys += (grey := colour.luma(frame)).data
            colours.append(colour.packed(frame, grey))
            check_size((*grey.shape[::-1], len(colours)))
        voxels = np.frombuffer(greys, np.uint8).reshape(-1, *grey.shape)
        geometry = Geometry.of_frames(voxels.shape, pixel_mm)
        return cls(voxels, geometry, Modality.ULTRASOUND, colours=tuple(colours) if any(colours) else ())

    def shown(self, index: int) -> np.ndarray:
        """A slice or frame as the scanner showed it: RGB if the image has colours."""
        return colour.unpacked(self.colours[index], self.voxels[index]) if self.colours else self.voxels[index]

    @property
    def is_clip(self) -> bool:
        return self.modality is Modality.ULTRASOUND and len(self.voxels) > 1

    @property
    def spacing_in_frames(self) -> np.ndarray:
        """The spacing to measure nearness with."""
        spacing = self.geometry.spacing
        return spacing if self.modality is Modality.CT else np.r_[FRAMES_APART, spacing[1:]]


@dataclass(frozen=True, eq=False)
class Mask(Volume):
    """True inside a lesion. ``frames`` lists the frames of a clip that were checked; None: not known."""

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

    def parts(self) -> list[tuple[Window, np.ndarray]]:
        """Its connected parts, each less what lies in frames that were not checked. That may leave a part in pieces."""
        found = parts(self.voxels)
        if self.frames is None:
            return found
        kept = ((window, part & self._is_checked[window[0]]) for window, part in found)
        return [
            (block(start(window) + start(inner), size(inner)), part[inner])
            for window, part in kept
            if part[inner := bounds(part)].size
        ]

    def checked_only(self) -> Mask:
        """Blank in the frames that were not checked."""
        return self if self.frames is None else replace(self, voxels=self.voxels & self._is_checked)

    @cached_property
    def _is_checked(self) -> np.ndarray:
        return np.isin(np.arange(len(self.voxels)), self.labelled_frames)[:, None, None]

    @classmethod
    def empty(cls, geometry: Geometry) -> Mask:
        return cls(np.zeros(geometry.shape, bool), geometry)
