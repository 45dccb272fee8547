"""A scan as it might look on another day: another breath, pose and protocol, and nodules that have changed."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import SimpleITK as sitk
from scipy import ndimage
from scipy.spatial.transform import Rotation

from lungseg_app.imaging import Geometry, Image
from lungseg_app.imaging.components import Window, block, indices_in, size, start, widened
from lungseg_app.imaging.volumes import to_itk
from lungseg_app.simulators.ct import scanner

FIELD_MM = 8.0
# The lowest slices move by up to so much. The lung is also bent, by about the second at the scale of the third.
BREATH_MM, BEND_MM, BEND_SCALE_MM = 25.0, 3.0, 30.0
# A nodule moves in one piece with the lung that lies within the first, and the rest catches up over the second.
RIGID_MM, BLEND_MM = 2.0, 12.0
Part = tuple[Window, np.ndarray]


@dataclass(frozen=True, eq=False)
class Rescan:
    """``centres`` has each nodule's place in it as an array index, which may lie beyond the scan."""

    image: Image
    centres: np.ndarray


def without(image: Image, nodules: Sequence[Part], rng: np.random.Generator) -> Image:
    """With lung in their place."""
    voxels, spacing = image.voxels.copy(), image.geometry.spacing
    for window, part in nodules:
        around = widened(window, np.ceil(6 / spacing).astype(int), voxels.shape)
        outside = np.ones(size(around), bool)
        outside[block(start(window) - start(around), size(window))] = ~part
        gap, values = ndimage.distance_transform_edt(outside, spacing), voxels[around]
        lung = values[outside & (values < np.quantile(values[outside], 0.5))]
        # The wall and the vessels that it touches stay.
        gone = (gap == 0) | ((gap <= max(2, spacing[0])) & (values < -100))
        values[gone] = rng.choice(lung, np.count_nonzero(gone))
    return replace(image, voxels=voxels)


def rescan(
    image: Image, nodules: Sequence[Part], growth: Sequence[float], slice_mm: float, rng: np.random.Generator
) -> Rescan:
    """Each nodule's volume is multiplied by its ``growth``. The first axis must be that of the slices."""
    before = image.geometry.spacing
    extent, spacing = before * image.voxels.shape, np.r_[slice_mm, before[1:] * rng.uniform(0.9, 1.15)]
    shape, field = tuple(np.rint(extent / spacing).astype(int).tolist()), _field(extent, rng)

    def source_of(points: np.ndarray) -> np.ndarray:
        moves = [ndimage.map_coordinates(axis, points.T / FIELD_MM, order=1, mode="nearest") for axis in field]
        return points + np.transpose(moves)

    # A thicker slice averages more of the body.
    spread = np.sqrt(max(slice_mm**2 - before[0] ** 2, 0) / 12) / before[0]
    source = ndimage.gaussian_filter1d(image.voxels.clip(-1024), max(spread, 0.01), 0, output=np.float32)
    voxels, claims, centres = _warped(source, before, field, shape, spacing), np.zeros(shape, np.float16), []
    for (window, part), factor in zip(nodules, growth, strict=True):
        points = (np.argwhere(part) + start(window)) * before
        origin = centre = points.mean(axis=0)
        for _ in range(20):
            centre = centre + origin - source_of(centre[None])[0]
        centres.append(centre / spacing)
        scale = np.cbrt(factor)
        rigid = (np.linalg.norm(points - origin, axis=1).max() + RIGID_MM) * scale
        blend = BLEND_MM + rigid * abs(scale - 1)
        near = widened(block(centres[-1], np.ones(3)), np.ceil((rigid + blend) / spacing).astype(int), shape)
        if (size(near) > 0).all():
            places = indices_in(near) * spacing
            nearness = 1 - (np.linalg.norm(places - centre, axis=1) - rigid) / blend
            share = nearness.clip(0, 1)[:, None]
            there = share * (origin + (places - centre) / scale) + (1 - share) * source_of(places)
            values = ndimage.map_coordinates(source, (there / before).T, order=1, mode="nearest").reshape(size(near))
            np.copyto(voxels[near], values, where=(own := nearness.reshape(size(near)) > claims[near]))
            claims[near][own] = nearness[own.ravel()]
    # A deeper breath darkens the lung.
    voxels += np.float32(rng.uniform(-0.2, 0.25)) * (voxels + 1000) * np.clip((-300 - voxels) / 400, 0, 1)
    protocol = scanner.Protocol(int(rng.choice(scanner.VOLTAGES)), rng.uniform(10, 40))
    affine = image.geometry.affine @ np.diag([*spacing / before, 1])
    affine[:3, 3] += rng.uniform(-100, 100, 3)
    scanned = Image(scanner.scan(voxels, spacing, protocol, rng), Geometry(shape, affine), image.modality)
    return Rescan(scanned, np.reshape(centres, (-1, 3)))


def _field(extent: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """For each axis, how far every point of a coarse grid lies from where it was in the first scan."""
    offsets = np.moveaxis(np.indices([int(n) + 3 for n in extent / FIELD_MM]) * FIELD_MM, 0, -1) - extent / 2
    turn = Rotation.from_euler("xyz", rng.uniform(-1, 1, 3) * (6, 3, 3), degrees=True).as_matrix()
    depth = rng.choice([-1, 1]) * rng.uniform(0.4, 1)
    stretch = depth * np.array([BREATH_MM / 300, 0.05, 0.025])
    moves = offsets @ turn * (1 + stretch) - offsets + rng.uniform(-1, 1, 3) * np.minimum(0.04 * extent, 15)
    bends = ndimage.gaussian_filter(rng.standard_normal(offsets.shape), (*[BEND_SCALE_MM / FIELD_MM] * 3, 0))
    return np.moveaxis(moves + BEND_MM * bends / bends.std(), -1, 0)


def _warped(
    source: np.ndarray, before: np.ndarray, field: np.ndarray, shape: tuple[int, ...], spacing: np.ndarray
) -> np.ndarray:
    moves = sitk.GetImageFromArray(np.moveaxis(field[::-1], 0, -1).copy(), isVector=True)
    moves.SetSpacing([FIELD_MM] * 3)
    original = to_itk(source, Geometry.upright(source.shape, before))
    transform, steps = sitk.DisplacementFieldTransform(moves), spacing[::-1].tolist()
    return sitk.GetArrayFromImage(
        sitk.Resample(original, shape[::-1], transform, outputSpacing=steps, useNearestNeighborExtrapolator=True)
    )
