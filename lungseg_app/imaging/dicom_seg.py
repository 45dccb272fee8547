"""Reading a DICOM Segmentation as a mask."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from scipy.cluster.hierarchy import DisjointSet

from lungseg_app.errors import InputError
from lungseg_app.imaging.dicom import read_header
from lungseg_app.imaging.files import blaming
from lungseg_app.imaging.geometry import check_size
from lungseg_app.imaging.image import Image, Mask, Modality

_ABNORMAL = ("49755003", "M-01000")
_LESION = re.compile(r"nodul|lesion|tumou?r|mass\b|neoplas|gtv|consolid|carcinom|metasta|opacit", re.IGNORECASE)


def read_seg(path: Path, image: Image) -> Mask:
    """The lesions that a person drew or corrected. Where segments overlap, what at least half of them mark."""
    with blaming(path.name):
        header = read_header(path)
        wanted = _lesion_segments(header.SegmentSequence)
        check_size((header.Columns, header.Rows, 1), int(header.get("NumberOfFrames") or 1))
        data = pydicom.dcmread(path)
        frames = data.pixel_array.reshape(-1, data.Rows, data.Columns)
        least = data.MaximumFractionalValue / 2 if data.SegmentationType == "FRACTIONAL" else 0
        marked: dict[int, list[np.ndarray]] = {number: [np.zeros(0, int)] for number in wanted}
        for frame, own in zip(frames, data.PerFrameFunctionalGroupsSequence, strict=True):
            groups = (own, *data.get("SharedFunctionalGroupsSequence", []))
            number = _said(groups, "SegmentIdentificationSequence").ReferencedSegmentNumber
            if number in wanted and (pixels := np.argwhere(frame > least)).size:
                marked[number].append(_placed(pixels, frame.shape, groups, image))
        mask = Mask.empty(image.geometry)
        mask.voxels.reshape(-1)[_agreed([np.unique(np.concatenate(found)) for found in marked.values()])] = True
        if not mask.voxels.any() and any(len(found) > 1 for found in marked.values()):
            raise InputError("all that it marks lies outside the slices of its series that are here")
    return mask


def _lesion_segments(segments: Sequence[pydicom.Dataset]) -> set[int]:
    def is_lesion(segment: pydicom.Dataset) -> bool:
        [category], [kind] = segment.SegmentedPropertyCategoryCodeSequence, segment.SegmentedPropertyTypeCodeSequence
        return category.CodeValue in _ABNORMAL or bool(_LESION.search(f"{kind.CodeMeaning} {segment.SegmentLabel}"))

    if not (lesions := list(filter(is_lesion, segments))):
        raise InputError(f"none of its segments, such as {segments[0].SegmentLabel!r}, is named or coded as a lesion")
    if all(segment.SegmentAlgorithmType == "AUTOMATIC" for segment in lesions):
        raise InputError("it is a program's result that nobody has corrected, so it is no label")
    return {segment.SegmentNumber for segment in lesions}


def _said(groups: Sequence[pydicom.Dataset], keyword: str) -> Any:
    for group in groups:
        if group.get(keyword):
            return group[keyword].value[0]
    raise InputError(f"a frame has no {keyword}")


def _placed(pixels: np.ndarray, shape: tuple[int, ...], groups: Sequence[pydicom.Dataset], image: Image) -> np.ndarray:
    """A frame's pixels as flat indices of the image, less any that lie beyond it."""
    geometry = image.geometry
    if image.modality is Modality.ULTRASOUND:
        frame = _said(groups, "DerivationImageSequence").SourceImageSequence[0].get("ReferencedFrameNumber") or 1
        indices, fits = np.c_[np.full(len(pixels), frame - 1), pixels], shape == geometry.shape[1:]
    else:
        across, down = np.reshape(_said(groups, "PlaneOrientationSequence").ImageOrientationPatient, (2, 3)).astype(
            float
        )
        steps = np.array(_said(groups, "PixelMeasuresSequence").PixelSpacing, float)[:, None] * (down, across)
        origin = np.array(_said(groups, "PlanePositionSequence").ImagePositionPatient, float)
        exact = geometry.to_index(origin + pixels @ steps)
        indices, strides = np.rint(exact).astype(int), geometry.to_index(origin + steps) - geometry.to_index(origin)
        fits = np.abs(exact - indices).max() < 0.25 and np.allclose(np.abs(strides).sum(axis=1), 1, atol=0.01)
    if not fits:
        raise InputError("its frames do not lie on the grid of the image that it refers to")
    return np.ravel_multi_index(tuple(indices[geometry.holds(indices)].T), geometry.shape)


def _agreed(segments: list[np.ndarray]) -> np.ndarray:
    """Several readers' outlines of one lesion come as overlapping segments."""
    voxels, owners = np.concatenate(segments), np.repeat(np.arange(len(segments)), list(map(len, segments)))
    order = np.argsort(voxels, kind="stable")
    voxels, owners, same = voxels[order], owners[order], DisjointSet(range(len(segments)))
    for first, second in np.unique(np.c_[owners[:-1], owners[1:]][voxels[:-1] == voxels[1:]], axis=0).tolist():
        same.merge(first, second)
    voxels, firsts, votes = np.unique(voxels, return_index=True, return_counts=True)
    readers = np.array([same.subset_size(number) for number in range(len(segments))])
    return voxels[2 * votes >= readers[owners[firsts]]]
