"""Mask files: which of their values mean lesion, and whether they belong to an image."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from scipy import ndimage

from lungseg_app.errors import InputError
from lungseg_app.imaging import pictures, volumes
from lungseg_app.imaging.components import bounds, size, start
from lungseg_app.imaging.files import blaming, split_ending
from lungseg_app.imaging.geometry import Geometry
from lungseg_app.imaging.image import Image, Mask, Modality

STROKES = ("foreground_scribbles", "background_scribbles")
_MAX_VALUES = 100
_FRAMES_KEY = "lungseg_frames"


def mask_ending(source_name: str, image: Image) -> str:
    """Masks are written in the family of format that their image came in."""
    ending = split_ending(source_name)[1]
    if ending in pictures.STILL_ENDINGS and len(image.voxels) == 1:
        return ".png"
    return ".nii.gz" if ending in volumes.NIFTI_ENDINGS and image.modality is Modality.CT else ".nrrd"


def write_mask(mask: Mask, path: Path) -> None:
    voxels = mask.voxels.view(np.uint8)
    if path.suffix == ".png":
        pictures.write_still(voxels[0] * 255, path)
    else:
        header = {} if mask.frames is None else {_FRAMES_KEY: " ".join(map(str, mask.frames))}
        volumes.write_volume(voxels, mask.geometry, path, header)


def read_mask(path: Path, image: Image, segments: Sequence[str] = (), name: str | None = None) -> Mask:
    """Read a mask onto its image's grid. Value n of the file is the n-th of ``segments``, if those are given."""
    ending = split_ending(path.name)[1]
    with blaming(name or path.name):
        if ending in pictures.STILL_ENDINGS:
            values = pictures.read_still(path, indices=True).max(axis=-1)
            if values.shape != image.geometry.shape:
                found = " x ".join(map(str, values.shape[::-1]))
                raise InputError(f"the mask is {found}, but its image is {image.geometry.size_text}")
            return Mask(_marked_in_picture(values), image.geometry)
        if ending not in volumes.ENDINGS:
            raise InputError(f"expected a mask as {', '.join(volumes.ENDINGS)} or .png")
        file = volumes.read_volume(path)
        voxels = _onto_grid(_marked_in_volume(file, segments, image.modality), file, image)
        return Mask(voxels, image.geometry, _frames(file, image.geometry))


def read_own_mask(path: Path, geometry: Geometry | None = None) -> Mask:
    """Read back what ``write_mask`` wrote for an image with the same voxels."""
    with blaming(path.name):
        file = volumes.read_volume(path)
        return Mask(file.layers[..., 0].view(bool), geometry or file.geometry, _frames(file, file.geometry))


def _frames(file: volumes.VolumeFile, geometry: Geometry) -> tuple[int, ...] | None:
    frames = tuple(map(int, file.header.get(_FRAMES_KEY, "").split()))
    if not all(0 <= frame < geometry.shape[0] for frame in frames):
        raise InputError(f"its header lists frames that the image, with {geometry.shape[0]}, does not have")
    return frames or None


def _marked_in_picture(values: np.ndarray) -> np.ndarray:
    counts = np.bincount(values.ravel().astype(np.intp))
    if np.count_nonzero(counts) <= 8:
        return values > 0
    # Smoothed or JPEG-compressed masks have grey borders; a scan is grey nearly throughout.
    top = len(counts) - 1
    if counts[top // 10 + 1 : top - top // 10].sum() > 0.05 * values.size:
        raise InputError("it is a picture with many grey levels, not a mask")
    return values > top / 2


def read_segments(path: Path, image: Image, segments: Sequence[str], wanted: Sequence[str], name: str) -> list[Mask]:
    """The named segments of one file, each as a mask."""
    with blaming(name):
        file = volumes.read_volume(path)
        named = _segments(file, segments)
        return [
            Mask(_onto_grid(_union(file, [key for key in named if named[key] == one]), file, image), image.geometry)
            for one in wanted
        ]


def _names(file: volumes.VolumeFile, segments: Sequence[str]) -> dict[tuple[int, int], str]:
    """By layer and value. A .seg.nrrd names its own."""
    header = file.header
    return {
        (int(header.get(f"{match[1]}Layer", 0)), int(header.get(f"{match[1]}LabelValue", 1))): header[key]
        for key in header
        if (match := re.fullmatch(r"(Segment\d+_)Name", key))
    } or {(0, value): name for value, name in enumerate(segments, 1)}


def _segments(file: volumes.VolumeFile, segments: Sequence[str]) -> dict[tuple[int, int], str]:
    """The name of each layer and value that occurs, empty where it has none."""
    layers = np.moveaxis(file.layers, -1, 0)
    found = [np.unique(np.concatenate([np.unique(each[each != 0]) for each in layer])) for layer in layers]
    values = np.concatenate(found)
    if len(values) > _MAX_VALUES or (values < 0).any() or (values != np.round(values)).any():
        raise InputError("it holds an image or probabilities, not a mask of small whole numbers")
    names = _names(file, segments)
    return {(layer, value): names.get((layer, value), "") for layer, own in enumerate(found) for value in map(int, own)}


def _union(file: volumes.VolumeFile, keys: Sequence[tuple[int, int]]) -> np.ndarray:
    marked = np.zeros(file.geometry.shape, bool)
    for layer, value in keys:
        for section, values in zip(marked, file.layers[..., layer], strict=True):
            # Memory that is never written to is never taken.
            if (own := values == value).any():
                np.logical_or(section, own, out=section)
    return marked


def _marked_in_volume(file: volumes.VolumeFile, segments: Sequence[str], modality: Modality) -> np.ndarray:
    """Leaving out a segment of another name could lose a lesion, and taking it in could make one, so it is refused."""
    drawn = {key: name for key, name in _segments(file, segments).items() if name not in ("background", *STROKES)}
    lesion = re.compile(rf"{modality.label.replace('_', '[_ ]')}s?([_ ]?\d+)?", re.IGNORECASE)
    # Slicer calls the only segment of a file that it opened Segment_1, which is as good as no name.
    listed = [name for name in _names(file, segments).values() if name not in ("background", *STROKES)]
    unnamed = listed if len(listed) == 1 and re.fullmatch(r"Segment_\d+", listed[0]) else []
    for name in sorted(set(drawn.values()) - {"", *unnamed}):
        if not lesion.fullmatch(name):
            raise InputError(
                f"segment {name} is drawn on a {modality} image; move it to the segment {modality.label} "
                "if it is a lesion, or else delete it"
            )
    return _union(file, list(drawn))


def _onto_grid(marked: np.ndarray, file: volumes.VolumeFile, image: Image) -> np.ndarray:
    source, target = file.geometry, image.geometry
    if source.matches(target):
        return marked
    # Frames have no place in space, and viewers make up a spacing for pictures: equal size is what counts.
    same_axes = np.allclose(source.affine[:3, :3] / source.spacing, target.affine[:3, :3] / target.spacing, atol=1e-3)
    if image.modality is Modality.ULTRASOUND and source.shape == target.shape and same_axes:
        return marked
    if not _is_view_of(source, target, cropped="Segment0_Name" in file.header):
        raise InputError(
            f"the mask's grid ({_describe(source)}) is not that of its image ({_describe(target)}); "
            "it seems to belong to another image"
        )
    to_source = np.linalg.inv(source.affine) @ target.affine
    voxels = np.zeros(target.shape, bool)
    if marked.any():
        window = bounds(marked)
        reach = target.to_index(
            source.to_world(start(window) - 1 + Geometry(tuple(size(window) + 2), np.eye(4)).corners())
        )
        low = np.floor(reach.min(axis=0)).clip(0, None).astype(int)
        high = np.minimum(np.ceil(reach.max(axis=0)).astype(int) + 1, target.shape)
        if (high > low).all():
            offset = to_source[:3, :3] @ low + to_source[:3, 3]
            share = ndimage.affine_transform(
                marked.view(np.uint8), to_source[:3, :3], offset, high - low, np.float32, order=1, mode="grid-constant"
            )
            voxels[tuple(map(slice, low, high, strict=True))] = share >= 0.5
        if not voxels.any():
            raise InputError("nothing that it marks covers a voxel of its image")
    return voxels


def _is_view_of(source: Geometry, target: Geometry, cropped: bool) -> bool:
    """Whether ``source`` is ``target`` reoriented, cut to a block of whole voxels, or subdivided."""
    steps = np.abs((np.linalg.inv(target.affine) @ source.affine)[:3, :3])
    along = steps.max(axis=0)
    if (steps.sum(axis=0) - along).max() > 1e-3 or along.max() > 1.001:
        return False
    corners = target.to_index(source.to_world(source.corners()))
    half = steps.max(axis=1) / 2
    low, high = corners.min(axis=0) - half + 0.5, corners.max(axis=0) + half + 0.5
    if np.abs(low).max() < 0.1 and np.abs(high - target.shape).max() < 0.1:
        return True
    # Slicer cuts its own segmentation files to their segments, which may overhang the image.
    inside = cropped or (low.min() > -0.1 and (high - target.shape).max() < 0.1 and low.max() > 0.1)
    cells = low / (2 * half)
    return inside and bool(np.abs(cells - np.round(cells)).max() < 0.1 or (cropped and along.min() < 0.99))


def _describe(geometry: Geometry) -> str:
    spacing = " x ".join(f"{step:.3g}" for step in geometry.spacing[::-1])
    origin = ", ".join(f"{value:.1f}" for value in geometry.affine[:3, 3])
    return f"{geometry.size_text} voxels of {spacing} {geometry.unit} from {origin}"
