"""DICOM: CT series, and ultrasound stills and cine. pydicom reads the headers and GDCM the pixels."""

from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pydicom
from pydicom.misc import is_dicom

from lungseg_app.errors import InputError, naming
from lungseg_app.imaging.geometry import Geometry, check_size
from lungseg_app.imaging.image import Image, Modality
from lungseg_app.imaging.pictures import to_grey
from lungseg_app.imaging.volumes import VolumeFile, read_itk

_TWO_D_TISSUE, _CENTIMETRES = 1, 3


def looks_like_dicom(path: Path) -> bool:
    return path.suffix.lower() == ".dcm" or is_dicom(path)


def read_header(path: Path) -> pydicom.Dataset:
    header = pydicom.dcmread(path, stop_before_pixels=True, force=True)
    if "SOPClassUID" not in header and "DirectoryRecordSequence" not in header:
        raise InputError("it is not a DICOM file")
    return header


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
    if len(paths) == 1 and int(first.get("NumberOfFrames") or 1) > 1:
        volume = _decode(paths[0])
        return Image(to_hounsfield(volume.layers[..., 0]), volume.geometry, Modality.CT)
    return _ct_series(paths, headers)


def to_hounsfield(voxels: np.ndarray) -> np.ndarray:
    """As int16, with voxels that hold no number taken for air."""
    if voxels.dtype != np.int16:
        voxels = np.rint(np.nan_to_num(voxels.astype(np.float32), nan=-1024)).clip(-32768, 32767)
    return np.ascontiguousarray(voxels, np.int16)


def _decode(path: Path) -> VolumeFile:
    # GDCM fills in what a cut-off file lacks, so its length is checked first.
    dataset = pydicom.dcmread(path, force=True)
    whole = "PixelData" in dataset
    if whole and not dataset["PixelData"].is_undefined_length:
        whole = len(dataset.PixelData) >= pydicom.pixel_data_handlers.util.get_expected_length(dataset)
    if not whole:
        raise InputError(f"the pixel data of {path.name} is cut short")
    return read_itk(path, "GDCMImageIO")


def _ultrasound(path: Path, header: pydicom.Dataset) -> Image:
    layers = _decode(path).layers
    palette = header.PhotometricInterpretation == "PALETTE COLOR"
    frames = to_grey(layers, white=np.iinfo(layers.dtype).max if palette else 2**header.BitsStored - 1)
    return Image(frames, Geometry.of_frames(frames.shape, pixel_mm(header)), Modality.ULTRASOUND)


def pixel_mm(header: pydicom.Dataset) -> tuple[float, float] | None:
    """A pixel's height and width, if every B-mode region lies in the image and all agree on it.

    A region that reaches beyond the image shows that it was resized or cropped after it was calibrated.
    """
    regions = [
        region
        for region in header.get("SequenceOfUltrasoundRegions", [])
        if region.get("RegionSpatialFormat") == _TWO_D_TISSUE
        and region.get("PhysicalUnitsXDirection") == region.get("PhysicalUnitsYDirection") == _CENTIMETRES
    ]
    if any(r.RegionLocationMaxX1 > header.Columns or r.RegionLocationMaxY1 > header.Rows for r in regions):
        return None
    sizes = np.array([(10 * r.PhysicalDeltaY, 10 * r.PhysicalDeltaX) for r in regions])
    if not regions:
        sizes = np.array([header.get("PixelSpacing") or (0, 0)], float)
    if sizes.min() <= 0 or not np.allclose(sizes, sizes[0], rtol=0.01):
        return None
    return float(sizes[0, 0]), float(sizes[0, 1])


def _ct_series(paths: Sequence[Path], headers: Sequence[pydicom.Dataset]) -> Image:
    # Copies of one instance count once.
    slices = list({h.SOPInstanceUID: (path, h) for path, h in zip(paths, headers, strict=True)}.values())
    for keyword in ("ImagePositionPatient", "ImageOrientationPatient", "PixelSpacing"):
        for path, header in slices:
            if not header.get(keyword):
                raise InputError(f"slice {path.name} has no {keyword}")
    first = slices[0][1]
    layouts = np.array([[*h.ImageOrientationPatient, *h.PixelSpacing, h.Rows, h.Columns] for _, h in slices], float)
    if not np.allclose(layouts, layouts[0], atol=1e-3):
        raise InputError("its slices differ in size, pixel spacing or orientation")
    across, down = layouts[0, :6].reshape(2, 3)
    normal = np.cross(across, down)
    slices.sort(key=lambda item: float(np.dot(item[1].ImagePositionPatient, normal)))
    positions = np.array([header.ImagePositionPatient for _, header in slices], float)

    affine = np.eye(4)
    affine[:3, 0] = _slice_step(positions) if len(slices) > 1 else normal * float(first.get("SliceThickness") or 1)
    affine[:3, 1] = down * float(first.PixelSpacing[0])
    affine[:3, 2] = across * float(first.PixelSpacing[1])
    affine[:3, 3] = positions[0]
    shape = (len(slices), first.Rows, first.Columns)
    check_size(shape)
    voxels = np.empty(shape, np.int16)
    for index, (path, _) in enumerate(slices):
        voxels[index] = to_hounsfield(_decode(path).layers[0, ..., 0])
    return Image(voxels, Geometry(shape, affine), Modality.CT)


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
