"""A nodule's figures."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from lungseg_app.imaging import Image
from lungseg_app.imaging.components import Window, block, depth, size, start, widened
from lungseg_app.imaging.orientation import Axial
from lungseg_app.measurements import bands, shapes

# A nodule is solid if half of its interior is above the first, and part-solid if a seventh is above the second.
SOLID_HU, CORE_HU = -250, -300
# Solid nodules are soft tissue. A small one's own voxels say less about that than blur and the kernel's overshoot.
TISSUE_HU = (20, 90)
BLUR_MM = 1.8
IRREGULAR = 0.035
MIN_BODY_MM = 220


@dataclass(frozen=True)
class Figures:
    """Millimetres and Hounsfield units. ``x``, ``y`` and ``z`` are its centre, to the left, the back and the head."""

    x: float
    y: float
    z: float
    side: str | None
    mask_volume: float
    long_axis: float
    short_axis: float
    mean_diameter: float
    attenuation: float
    texture: str
    sphericity: float
    roughness: float
    shape: str
    lung_rads_band: str
    fleischner_band: str
    bts_band: str


def describe(image: Image, window: Window, part: np.ndarray) -> tuple[float, Figures]:
    """The volume, allowing for voxels that it only partly fills, and the rest."""
    geometry, axial = image.geometry, Axial.of(image.geometry)
    spacing, voxel_mm3 = geometry.spacing, abs(np.linalg.det(geometry.affine))
    around = widened(window, np.ceil(2.5 * np.maximum(BLUR_MM, spacing) / spacing).astype(int), geometry.shape)
    values, inside = image.voxels[around].astype(np.float32).clip(-1024), np.zeros(size(around), bool)
    inside[block(start(window) - start(around), size(window))] = part

    depths = depth(inside, spacing)
    core = values[depths >= min(max(BLUR_MM, 1.01 * spacing.max()), 0.6 * depths.max())]
    mask_volume = float(np.count_nonzero(part) * voxel_mm3)
    texture = _texture(core, np.cbrt(6 * mask_volume / np.pi), spacing)
    volume = float(_filled(values, inside, spacing, core) * voxel_mm3) if texture == "solid" else mask_volume

    sections, in_plane = axial.turn(part), spacing[list(axial.order[1:])]
    widest = np.argsort(-sections.sum(axis=(1, 2)), kind="stable")[:7]
    long_axis, short_axis = max(shapes.axes(shapes.outline(sections[n], in_plane)) for n in widest)
    mean_diameter = (long_axis + short_axis) / 2
    sphericity, roughness = shapes.sphericity_and_roughness(part, spacing)
    centre = start(window) + ndimage.center_of_mass(part)
    x, y, z = geometry.to_world(centre).tolist()
    return volume, Figures(
        x=x,
        y=y,
        z=z,
        side=_side(image, axial, centre),
        mask_volume=mask_volume,
        long_axis=long_axis,
        short_axis=short_axis,
        mean_diameter=mean_diameter,
        attenuation=float(core.mean()),
        texture=texture,
        sphericity=sphericity,
        roughness=roughness,
        shape="irregular" if roughness > IRREGULAR else "regular",
        lung_rads_band=bands.lung_rads(mean_diameter),
        fleischner_band=bands.fleischner(mean_diameter),
        bts_band=bands.bts(volume),
    )


def _texture(core: np.ndarray, diameter_mm: float, spacing: np.ndarray) -> str:
    # A nodule not much thicker than a slice is mixed with lung throughout, so it looks fainter than it is.
    fading = np.clip(diameter_mm / (1.2 * spacing.max() + 3.5), 0.5, 1)
    values = -850 + (core + 850) / fading
    if np.median(values) > SOLID_HU:
        return "solid"
    return "part-solid" if np.quantile(values, 0.85) > CORE_HU else "ground-glass"


def _filled(values: np.ndarray, inside: np.ndarray, spacing: np.ndarray, core: np.ndarray) -> float:
    """In voxels. Those near the border count by where their value lies between the lung's and the nodule's.

    Where a vessel or the wall is near, they count as the mask has them.
    """
    reach = np.maximum(BLUR_MM, 1.01 * spacing) / spacing
    beyond = ndimage.distance_transform_edt(~inside, 1 / reach)
    border = (beyond <= 1) & (ndimage.distance_transform_edt(inside, 1 / reach) <= 1)
    lung = values[(beyond > 1) & (beyond < 2.2) & (values < -600)]
    if lung.size < 10:
        return np.count_nonzero(inside)
    low = float(lung[lung < np.median(lung) + 150].mean())
    high = float(np.clip(core.mean(), *TISSUE_HU))
    if np.count_nonzero(deep := inside & ~border) > 200:
        high = min(float(values[deep].mean()), TISSUE_HU[1])
    shares = (values.clip(None, 400) - low) / max(high - low, 300)
    foreign = (beyond > 0.6) & (shares > 0.25)
    if foreign.any():
        border &= ndimage.distance_transform_edt(~foreign, 1 / reach) > 1
    # The mask has the last word: the grey levels move its border by less than a voxel.
    limit = 0.5 * np.count_nonzero(inside & ~ndimage.binary_erosion(inside))
    return np.count_nonzero(inside) + float(np.clip((shares - inside)[border].sum(), -limit, limit))


def _side(image: Image, axial: Axial, centre: np.ndarray) -> str | None:
    """Against the middle of the body in its slice. Unknown where the image shows less than a body's width."""
    section, _, column = axial.turn_point(centre)
    spacing = image.geometry.spacing[list(axial.order)]
    thickness = np.count_nonzero(axial.turn(image.voxels)[round(section), ::2] > -300, axis=0) * 2 * spacing[1]
    if len(thickness) * spacing[2] < MIN_BODY_MM or not thickness.any():
        return None
    body = np.flatnonzero(thickness > 0.15 * thickness.max())
    return "left" if column > (body[0] + body[-1]) / 2 else "right"
