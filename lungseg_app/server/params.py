"""The parameters that clients send. Any others are ignored, so none can name a path on the server."""

from typing import Annotated, Final, Literal

import numpy as np
from pydantic import BaseModel, Field

from lungseg_app.errors import InputError
from lungseg_app.imaging import Geometry, Modality
from lungseg_app.imaging.components import Window
from lungseg_app.measurements import MAX_DESCRIBED
from lungseg_app.models.model import DEFAULT_SENSITIVITY
from lungseg_app.models.prompts import Point, Prompt, as_point
from lungseg_app.store.cases import Case

MAX_POINTS = 200
ANY_MODALITY: Final = "any"
_Index = Annotated[float, Field(ge=-1e9, le=1e9)]
_Points = Annotated[list[tuple[_Index, _Index, _Index]], Field(max_length=MAX_POINTS)]


class TrainParams(BaseModel):
    """Slicer cannot leave a number out, so 0 stands for none."""

    minutes: float = Field(default=0, ge=0, le=7 * 24 * 60)
    steps: int = Field(default=0, ge=0)
    overnight: bool = False
    multi_gpu: bool = True


class NextParams(BaseModel):
    modality: Modality | Literal["any"] = ANY_MODALITY

    @property
    def only(self) -> Modality | None:
        return self.modality if isinstance(self.modality, Modality) else None


class InferParams(BaseModel):
    sensitivity: float = Field(default=DEFAULT_SENSITIVITY, ge=0, le=1)
    result_extension: Literal[".nrrd", ".seg.nrrd", ".nii.gz", ".nii", ".png"] = ".nrrd"
    label_tag: Literal["original"] = "original"


class _Segment(BaseModel):
    name: str


class FrameParams(BaseModel):
    checked_frames: list[int] | None = None

    def frames(self, case: Case) -> tuple[int, ...] | None:
        """Of a clip, from 0. A CT or a still is checked whole."""
        if self.checked_frames is None or not case.is_clip:
            return None
        if not all(0 <= frame < case.slices for frame in self.checked_frames):
            raise InputError(f"expected checked_frames from 0 to {case.slices - 1}")
        return tuple(sorted(set(self.checked_frames)))


class _Rating(BaseModel):
    """Of the lesion that holds the voxel ``at``, as [i, j, k]."""

    at: tuple[int, int, int]
    attributes: dict[str, str]


class LabelParams(FrameParams):
    """Slicer numbers a label's values by their place in ``label_info``; the ``idx`` that it adds can be off by one."""

    label_info: list[_Segment] = []
    started_from: int | None = None
    lesions: list[_Rating] = Field([], max_length=MAX_DESCRIBED)

    @property
    def ratings(self) -> dict[Point, dict[str, str]]:
        return {each.at[::-1]: each.attributes for each in self.lesions}

    @property
    def segments(self) -> list[str]:
        return [segment.name for segment in self.label_info]


class ClickParams(BaseModel):
    """Points are [i, j, k], and ``roi`` is [i0, i1, j0, j1, k0, k1] with each pair in either order."""

    foreground: _Points = []
    background: _Points = []
    roi: tuple[_Index, _Index, _Index, _Index, _Index, _Index] | tuple[()] = ()

    def window(self, geometry: Geometry) -> Window | None:
        """The part of the box that lies in the image."""
        if not self.roi:
            return None
        low, high = np.rint(np.sort(np.reshape(self.roi, (3, 2))[::-1])).astype(int).T
        if (high < 0).any() or (low >= geometry.shape).any():
            raise InputError(f"the box lies outside the image of {geometry.size_text}")
        return tuple(map(slice, low.clip(0).tolist(), np.minimum(high + 1, geometry.shape).tolist(), strict=True))

    def prompt(self, geometry: Geometry) -> Prompt:
        inside, outside = (
            tuple(as_point(np.array(p[::-1])) for p in points) for points in (self.foreground, self.background)
        )
        window = self.window(geometry)
        box = (tuple(part.start for part in window), tuple(part.stop - 1 for part in window)) if window else None
        return Prompt(inside, outside, box)
