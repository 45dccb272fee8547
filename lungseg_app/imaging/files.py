"""Reading and writing images, whatever their format."""

import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

from lungseg_app.errors import InputError, naming
from lungseg_app.imaging import dicom, pictures, videos, volumes
from lungseg_app.imaging.colour import to_8_bit
from lungseg_app.imaging.image import Image, Modality

ENDINGS = (*volumes.ENDINGS, *pictures.STILL_ENDINGS, *videos.ENDINGS, ".dcm")
# What writers put where they know no pixel size: 1, or the dots an inch of a picture that they converted.
_DEFAULT_SPACINGS = (1.0, *(25.4 / dots for dots in (72, 96, 300)))


def split_ending(name: str) -> tuple[str, str]:
    """``P01.visit1.NII.GZ`` gives ``P01.visit1`` and ``.nii.gz``. An unknown ending stays in the stem."""
    ending = next((ending for ending in ENDINGS if name.lower().endswith(ending)), "")
    return name[: len(name) - len(ending)], ending


@contextmanager
def blaming(name: str) -> Iterator[None]:
    """Turn whatever a decoder raises into one line that names the file."""
    try:
        with naming(name):
            yield
    except InputError, MemoryError:
        raise
    except Exception as error:
        lines = [line for line in str(error).splitlines() if line.strip()] or [type(error).__name__]
        detail = " ".join(word for word in lines[-1].split() if os.sep not in word and "0x" not in word)
        raise InputError(f"{name}: it is damaged, cut short or not what its ending says ({detail})") from error


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Gives a path to write to. ``path`` then changes in one step and is on disk, or does not change at all."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".writing-", dir=path.parent) as folder:
        draft = Path(folder, path.name)
        yield draft
        _flush(draft)
        draft.replace(path)
    if os.name == "posix":
        _flush(path.parent)


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def read_image(source: Path | Sequence[Path], name: str | None = None, upright: bool = True) -> Image:
    """Read one file, or the files of one DICOM series. Errors call it ``name``. ``upright`` turns a video."""
    paths = [source] if isinstance(source, Path) else source
    path = paths[0]
    ending = split_ending(path.name)[1]
    with blaming(name or (path.name if len(paths) == 1 else path.parent.name)):
        if not path.is_file():
            raise InputError("there is no such file")
        if not path.stat().st_size:
            raise InputError("the file is empty")
        if ending in volumes.ENDINGS:
            return _from_volume(volumes.read_volume(path))
        if ending in pictures.STILL_ENDINGS:
            return Image.of_frames(to_8_bit(pictures.read_still(path)))
        if ending in videos.ENDINGS:
            return videos.read_video(path, upright)
        if dicom.looks_like_dicom(path):
            return dicom.read_dicom(paths)
        raise InputError(f"expected DICOM or one of {', '.join(ENDINGS)}")


def write_image(image: Image, path: Path) -> None:
    if path.suffix == ".png":
        pictures.write_still(image.voxels[0], path)
    else:
        header = {"lungseg_modality": image.modality.value, "lungseg_unit": image.geometry.unit}
        volumes.write_volume(image.voxels, image.geometry, path, header)


def _from_volume(file: volumes.VolumeFile) -> Image:
    """These formats name no modality. Ultrasound is 8-bit, and its frames have no distance between them."""
    layers, geometry = file.layers, file.geometry
    are_frames = len(layers) == 1 or bool(np.isclose(geometry.spacing[0], 1))
    is_8_bit = layers.dtype == np.uint8 or (are_frames and layers.min() >= 0 and 1 < layers.max() <= 255)
    guess = Modality.ULTRASOUND if layers.shape[-1] in (3, 4) or (is_8_bit and are_frames) else Modality.CT
    if Modality(file.header.get("lungseg_modality", guess)) is Modality.CT:
        if layers.shape[-1] > 1:
            raise InputError(f"expected one volume, got {layers.shape[-1]}")
        return Image(dicom.to_hounsfield(layers[..., 0]), geometry, Modality.CT)
    made_up = any(np.allclose(geometry.spacing[1:], spacing, rtol=1e-4) for spacing in _DEFAULT_SPACINGS)
    # Our own file of a video with wide pixels has a height of 1, and a width that is no size either.
    unit = file.header.get("lungseg_unit")
    calibrated = unit == "mm" or not (made_up or (unit == "px" and geometry.spacing[1] == 1))
    return replace(Image.of_frames(to_8_bit(layers, white=255)), geometry=replace(geometry, calibrated=calibrated))
