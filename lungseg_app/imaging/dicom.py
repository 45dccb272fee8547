"""DICOM: CT series, and ultrasound stills and cine. pydicom reads the headers and GDCM compressed pixels."""

import tempfile
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any, cast

import numpy as np
import pydicom
from pydicom.misc import is_dicom
from pydicom.pixels.utils import get_expected_length

from lungseg_app.errors import InputError, naming
from lungseg_app.imaging.colour import to_8_bit
from lungseg_app.imaging.geometry import Geometry, check_size
from lungseg_app.imaging.image import Image, Modality
from lungseg_app.imaging.volumes import read_itk

TWO_D, TISSUE, CENTIMETRES = 1, 1, 3
_SLICE_KEYS = (
    *("ImagePositionPatient", "ImageOrientationPatient", "PixelSpacing"),
    *("SliceThickness", "RescaleSlope", "RescaleIntercept"),
)


def looks_like_dicom(path: Path) -> bool:
    return path.suffix.lower() == ".dcm" or is_dicom(path)


def read_header(path: Path) -> pydicom.Dataset:
    header = pydicom.dcmread(path, stop_before_pixels=True, force=True)
    if "SOPClassUID" not in header and "DirectoryRecordSequence" not in header:
        raise InputError("it is not a DICOM file")
    return header


def referenced(header: pydicom.Dataset) -> list[str]:
    """The UIDs of the series that a segmentation refers to, and of the first instance in each."""
    return [
        str(uid)
        for series in header.get("ReferencedSeriesSequence", [])
        for uid in (
            series.SeriesInstanceUID,
            *(i.ReferencedSOPInstanceUID for i in series.get("ReferencedInstanceSequence", [])[:1]),
        )
    ]


def read_dicom(paths: Sequence[Path]) -> Image:
    headers = []
    for path in paths:
        with naming(path.name) if len(paths) > 1 else nullcontext():
            headers.append(read_header(path))
    first = headers[0]
    if first.get("Modality") not in ("CT", "US"):
        raise InputError(f"expected CT or ultrasound (US), got DICOM modality {first.get('Modality')}")
    if "Rows" not in first:
        raise InputError("it holds no image")
    if first.Modality == "US":
        return _ultrasound(paths[0], first)
    # Copies of one instance count once.
    instances = {
        header.get("SOPInstanceUID", path): (path, header) for path, header in zip(paths, headers, strict=True)
    }
    return _ct_series([part for path, header in instances.values() for part in _slices(path, header)])


def to_hounsfield(voxels: np.ndarray) -> np.ndarray:
    """As int16, with voxels that hold no number taken for air."""
    if voxels.dtype != np.int16:
        voxels = np.rint(np.nan_to_num(voxels.astype(np.float32), nan=-1024)).clip(-32768, 32767)
    return np.require(voxels, np.int16, ["C", "W"])


def _whole(path: Path) -> pydicom.Dataset:
    # GDCM fills in what a cut-off file lacks, so its length is checked first.
    dataset = pydicom.dcmread(path, force=True)
    whole = "PixelData" in dataset
    if whole and not dataset["PixelData"].is_undefined_length:
        whole = len(dataset.PixelData) >= get_expected_length(dataset)
    if not whole:
        raise InputError(f"the pixel data of {path.name} is cut short")
    return dataset


def _ultrasound(path: Path, header: pydicom.Dataset) -> Image:
    check_size((header.Columns, header.Rows, int(header.get("NumberOfFrames") or 1)))
    _whole(path)
    layers = read_itk(path, "GDCMImageIO").layers
    palette = header.PhotometricInterpretation == "PALETTE COLOR"
    frames = to_8_bit(layers, white=np.iinfo(layers.dtype).max if palette else 2**header.BitsStored - 1)
    return replace(Image.of_frames(frames, pixel_mm(header)), frame_ms=_frame_ms(header))


def _frame_ms(header: pydicom.Dataset) -> float | None:
    """The mean time from one frame to the next. A vector of those times starts with 0."""
    steps = np.atleast_1d(header.get("FrameTimeVector") or 0)[1:]
    rate = header.get("CineRate") or header.get("RecommendedDisplayFrameRate")
    said = (header.get("FrameTime"), steps.size and steps.mean(), rate and 1000 / rate)
    return next((float(each) for each in said if each and each > 0), None)


def pixel_mm(header: pydicom.Dataset) -> tuple[float, float] | None:
    """A pixel's height and width, if every B-mode region lies in the image and all agree on it.

    A region that reaches beyond the image shows that it was resized or cropped after it was calibrated.
    """
    regions = [
        region
        for region in header.get("SequenceOfUltrasoundRegions", [])
        if region.get("RegionSpatialFormat") == TWO_D
        and region.get("PhysicalUnitsXDirection") == region.get("PhysicalUnitsYDirection") == CENTIMETRES
    ]
    if any(r.RegionLocationMaxX1 > header.Columns or r.RegionLocationMaxY1 > header.Rows for r in regions):
        return None
    sizes = np.array([(10 * r.PhysicalDeltaY, 10 * r.PhysicalDeltaX) for r in regions])
    if not regions:
        sizes = np.array([header.get("PixelSpacing") or (0, 0)], float)
    if sizes.min() <= 0 or not np.allclose(sizes, sizes[0], rtol=0.01):
        return None
    return float(sizes[0, 0]), float(sizes[0, 1])


@dataclass(frozen=True)
class _Slice:
    """``layout`` is its orientation, pixel spacing, rows and columns. ``number`` is what a viewer calls it."""

    path: Path
    frame: int
    number: int | None
    position: list[float]
    layout: list[float]
    thickness: float
    rescale: tuple[float, float]


def _slices(path: Path, header: pydicom.Dataset) -> list[_Slice]:
    """An enhanced file says for each frame, or once for all, what a classic one says at its top level."""
    count = int(header.get("NumberOfFrames") or 1)
    check_size((header.Columns, header.Rows, count))
    per_frame, slices = header.get("PerFrameFunctionalGroupsSequence", []), []
    for frame in range(count):
        groups = [*per_frame[frame : frame + 1], *header.get("SharedFunctionalGroupsSequence", [])]
        holders = [*(part.value[0] for group in groups for part in group if part.VR == "SQ" and part.value), header]
        said = {key: next((h[key].value for h in holders if h.get(key) not in (None, "")), None) for key in _SLICE_KEYS}
        for keyword in _SLICE_KEYS[:3]:
            if not said[keyword]:
                raise InputError(f"slice {path.name} has no {keyword}")
        position, orientation, spacing, thickness, slope, intercept = cast("list[Any]", list(said.values()))
        layout = [*orientation, *spacing, header.Rows, header.Columns]
        number = frame + 1 if count > 1 else header.get("InstanceNumber")
        slices.append(
            _Slice(
                path,
                frame,
                number if isinstance(number, int) else None,
                position,
                layout,
                thickness or 1,
                (slope or 1, intercept or 0),
            )
        )
    return slices


def frame_positions(header: pydicom.Dataset) -> list[list[float]]:
    return [part.position for part in _slices(Path(), header)]


def _ct_series(slices: list[_Slice]) -> Image:
    layouts = np.array([part.layout for part in slices], float)
    if not np.allclose(layouts, layouts[0], atol=1e-3):
        raise InputError("its slices differ in size, pixel spacing or orientation")
    across, down = layouts[0, :6].reshape(2, 3)
    normal = np.cross(across, down)
    slices.sort(key=lambda part: float(np.dot(part.position, normal)))
    size = (int(layouts[0, 8]), int(layouts[0, 9]))
    check_size((*size[::-1], len(slices)))

    stored = lru_cache(maxsize=1)(_stored_values)
    voxels = np.empty((len(slices), *size), np.int16)
    positions: list[list[float]] = []
    numbers: list[int | None] = []
    for part in slices:
        slope, intercept = map(np.float32, part.rescale)
        values = to_hounsfield(stored(part.path)[part.frame] * slope + intercept)
        # A slice that was exported twice has two UIDs, but one place and one content.
        repeats = positions and np.allclose(part.position, positions[-1], atol=1e-3)
        if not (repeats and np.array_equal(values, voxels[len(positions) - 1])):
            voxels[len(positions)] = values
            positions.append(part.position)
            numbers.append(part.number)

    affine = np.eye(4)
    affine[:3, 0] = (
        _slice_step(np.array(positions, float)) if len(positions) > 1 else normal * float(slices[0].thickness)
    )
    affine[:3, 1], affine[:3, 2], affine[:3, 3] = down * layouts[0, 6], across * layouts[0, 7], positions[0]
    return Image(voxels[: len(positions)], Geometry((len(positions), *size), affine), Modality.CT, _in_order(numbers))


def _in_order(numbers: list[int | None]) -> tuple[int, ...] | None:
    """Numbers that are missing, repeated or shuffled are of no use for finding a slice."""
    known = [int(number) for number in numbers if number is not None]
    steps = np.diff(known)
    return tuple(known) if len(known) == len(numbers) and ((steps > 0).all() or (steps < 0).all()) else None


def _stored_values(path: Path) -> np.ndarray:
    """A CT file's frames before rescaling. GDCM would rescale all frames alike, and invert MONOCHROME1."""
    dataset = _whole(path)
    syntax = dataset.file_meta.get("TransferSyntaxUID")
    if syntax is None:
        syntax = dataset.file_meta.TransferSyntaxUID = pydicom.uid.ImplicitVRLittleEndian
    if not syntax.is_compressed:
        values = dataset.pixel_array.reshape(-1, dataset.Rows, dataset.Columns)
        # Bits above those that are stored may hold anything.
        spare = dataset.BitsAllocated - dataset.BitsStored
        return (values << spare) >> spare
    for keyword in (
        "RescaleSlope",
        "RescaleIntercept",
        "SharedFunctionalGroupsSequence",
        "PerFrameFunctionalGroupsSequence",
    ):
        dataset.pop(keyword, None)
    dataset.PhotometricInterpretation = "MONOCHROME2"
    with tempfile.TemporaryDirectory() as folder:
        dataset.save_as(Path(folder, "bare.dcm"))
        return read_itk(Path(folder, "bare.dcm"), "GDCMImageIO").layers[..., 0]


def _slice_step(positions: np.ndarray) -> np.ndarray:
    """From one slice's origin to the next. A tilted gantry makes this oblique to the slices."""
    gaps = np.linalg.norm(np.diff(positions, axis=0), axis=1)
    if gaps.min() < 1e-3:
        raise InputError(f"two different slices lie at z = {positions[gaps.argmin(), 2]:g} mm")
    usual = float(np.quantile(gaps, 0.5, method="lower"))
    worst = int(np.abs(gaps - usual).argmax())
    if abs(gaps[worst] - usual) > max(0.1 * usual, 0.11):
        raise InputError(
            f"slices are missing or uneven: they are {usual:g} mm apart, "
            f"but {gaps[worst]:g} mm after z = {positions[worst, 2]:g} mm"
        )
    return (positions[-1] - positions[0]) / len(gaps)
