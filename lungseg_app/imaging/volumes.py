"""NIfTI, NRRD and MetaImage files."""

import re
import sys
import tempfile
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
import SimpleITK as sitk
from isal import igzip

from lungseg_app.errors import InputError
from lungseg_app.imaging.geometry import Geometry, check_size

NIFTI_ENDINGS = (".nii.gz", ".nii")
ENDINGS = (*NIFTI_ENDINGS, ".seg.nrrd", ".nrrd", ".mha")
_LPS_TO_RAS = np.diag([-1.0, -1.0, 1.0, 1.0])
_SWAP_IJK = [2, 1, 0, 3]
_MM_PER_UNIT = {"meter": 1000.0, "micron": 0.001}

sitk.ProcessObject.SetGlobalWarningDisplay(False)


@dataclass(frozen=True, eq=False)
class VolumeFile:
    """``layers`` is indexed [slice, row, column, layer]; layers are colours, or overlapping segments.

    It may be the decoder's own buffer, which cannot be written to.
    """

    layers: np.ndarray
    geometry: Geometry
    header: dict[str, str]


def read_volume(path: Path) -> VolumeFile:
    if path.name.lower().endswith(NIFTI_ENDINGS):
        return _read_nifti(path)
    is_meta = path.suffix.lower() == ".mha"
    with path.open("rb") as file:
        opening = re.sub(rb"[ \t\r]", b"", file.read(1 << 20).lower())
    header, ended, _ = opening.partition(b"\nelementdatafile=local\n" if is_meta else b"\n\n")
    # Both formats can point at any other file on the machine, which an upload must not be able to do.
    if b"datafile" in header:
        raise InputError("it keeps its voxels in another file; save it as a single file")
    if not ended:
        raise InputError("its header is cut short, or it is not what its ending says")
    return read_itk(path, "MetaImageIO" if is_meta else "NrrdImageIO")


def read_itk(path: Path, reader_name: str) -> VolumeFile:
    reader = sitk.ImageFileReader()
    reader.SetImageIO(reader_name)
    reader.SetFileName(str(path))
    reader.ReadImageInformation()
    check_size(reader.GetSize(), reader.GetNumberOfComponents())
    image = reader.Execute()
    if image.GetDimension() == 2:
        image = sitk.JoinSeries(image)
    if image.GetDimension() != 3:
        raise InputError(f"expected a 2-D or 3-D image, got {image.GetDimension()} dimensions")
    affine = np.eye(4)
    affine[:3, :3] = np.reshape(image.GetDirection(), (3, 3)) * image.GetSpacing()
    affine[:3, 3] = image.GetOrigin()
    geometry = Geometry(image.GetSize()[::-1], affine[:, _SWAP_IJK])
    header = {key: reader.GetMetaData(key) for key in reader.GetMetaDataKeys()}
    return VolumeFile(np.asarray(image).reshape(*geometry.shape, -1), geometry, header)


def to_itk(voxels: np.ndarray, geometry: Geometry) -> sitk.Image:
    image = sitk.GetImageFromArray(voxels)
    image.SetSpacing(geometry.spacing[::-1].tolist())
    image.SetDirection((geometry.affine[:3, :3] / geometry.spacing)[:, ::-1].ravel().tolist())
    image.SetOrigin(geometry.affine[:3, 3].tolist())
    return image


def _read_nifti(path: Path) -> VolumeFile:
    image: Any = nib.load(path, mmap=False)
    check_size(image.shape[:4], int(np.prod(image.shape[4:])))
    # ITK writes colours along the fifth axis.
    if np.prod(image.shape[3:]) > 1 and image.shape[3:] not in ((1, 3), (1, 4)):
        raise InputError(f"expected one 2-D or 3-D image, got one of shape {image.shape}")
    # ISA-L unpacks a scan three times as fast as the zlib that nibabel would take.
    with (igzip.open if path.suffix.lower() == ".gz" else open)(path, "rb") as file:
        stored = np.asanyarray(type(image).from_stream(file).dataobj)
    if stored.dtype.names:
        stored = np.stack([stored[colour] for colour in stored.dtype.names], axis=-1)
    layers = stored.reshape((*(*image.shape, 1)[:3], -1), order="F").transpose(2, 1, 0, 3)
    affine = (_LPS_TO_RAS @ image.affine)[:, _SWAP_IJK]
    affine[:3] *= _MM_PER_UNIT.get(image.header.get_xyzt_units()[0], 1.0)
    return VolumeFile(layers, Geometry(layers.shape[:3], affine), {})


def write_volume(voxels: np.ndarray, geometry: Geometry, path: Path, header: dict[str, str] | None = None) -> None:
    affine = geometry.affine[:, _SWAP_IJK]
    if path.name.endswith(NIFTI_ENDINGS):
        nifti = nib.Nifti1Image(voxels.T, _LPS_TO_RAS @ affine)
        nifti.set_qform(nifti.affine, code=1)
        nifti.set_sform(_LPS_TO_RAS @ affine, code=1)
        nifti.header.set_xyzt_units("mm" if geometry.calibrated else "unknown")
        # With no name and no time in gzip's header, the same voxels give the same bytes.
        packed = partial(igzip.IGzipFile, "", "wb", 1, mtime=0) if path.suffix == ".gz" else nullcontext
        with path.open("wb") as file, packed(file) as stream:
            nifti.to_stream(stream)
        return
    if path.suffix == ".mha":
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            write_volume(voxels, geometry, Path(folder, "volume.nrrd"), header)
            sitk.WriteImage(sitk.ReadImage(Path(folder, "volume.nrrd")), path, useCompression=True)
        return
    # CT shrinks by little. A mask is compressed with ISA-L, since zlib would take longer than the click that made it.
    compress = voxels.dtype == np.uint8
    *directions, origin = (f"({','.join(map(repr, column))})" for column in affine[:3].T.tolist())
    lines = [
        *("NRRD0004", f"type: {voxels.dtype.name}", "dimension: 3", "space: left-posterior-superior"),
        *(f"sizes: {' '.join(map(str, voxels.shape[::-1]))}", f"space directions: {' '.join(directions)}"),
        *("kinds: domain domain domain", f"endian: {sys.byteorder}", f"encoding: {'gzip' if compress else 'raw'}"),
        *(f"space origin: {origin}", *(f"{key}:={value}" for key, value in (header or {}).items())),
    ]
    data = np.ascontiguousarray(voxels).reshape(-1).data
    with path.open("wb") as file:
        file.write("\n".join([*lines, "", ""]).encode())
        file.write(igzip.compress(data, 1, mtime=0) if compress else data)
