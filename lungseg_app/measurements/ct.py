"""A nodule's figures."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage

from lungseg_app.imaging import Image
from lungseg_app.imaging.components import Window, ball_diameter, block, depth, parts, size, start, widened
from lungseg_app.imaging.orientation import Axial
from lungseg_app.measurements import bands, shapes

# A nodule is solid if half of its interior is above the first, and part-solid if a seventh is above the second.
SOLID_HU, CORE_HU = -250, -300
# Solid nodules are soft tissue. A small one's own voxels say less about that than blur and the kernel's overshoot.
TISSUE_HU = (20, 90)
BLUR_MM = 1.8
# The model's border lies at this share of the way from lung to tissue, by diameter. Fitted on simulated phantoms.
BORDER_SHARE = {6.0: 0.395, 14.0: 0.365}
# Its masks stray from that by less than this share of the contrast nearby, so a larger departure is a reader's.
BORDER_SLACK = 0.16
# What stays bright this many blurs beyond the mask is a vessel or the wall, not a part that was erased.
ERASED_BLURS = 1.5
IRREGULAR = 0.035
MIN_BODY_MM = 220
PLANES = ("axial", "coronal", "sagittal")


@dataclass(frozen=True)
class Figures:
    """Millimetres and Hounsfield units. ``x``, ``y`` and ``z`` are its centre, to the left, the back and the head.

    The axes lie in ``plane``. ``solid_diameter`` is the mean diameter of its largest solid part.
    """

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
    plane: str
    solid_diameter: float
    lung_rads_band: str = ""
    fleischner_band: str = ""
    bts_band: str | None = None

    def banded(self, volume: float, texture: str | None = None) -> Figures:
        """By the ``texture`` that a reader gave it, or else by the measured one."""
        texture = texture if texture in bands.TEXTURES else self.texture
        return replace(
            self,
            lung_rads_band=bands.lung_rads(self.mean_diameter, texture, self.solid_diameter),
            fleischner_band=bands.fleischner(self.mean_diameter, texture),
            bts_band=bands.bts(volume, texture),
        )


def _surroundings(image: Image, window: Window, part: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The values in and around a nodule, and which of them it holds."""
    spacing = image.geometry.spacing
    around = widened(window, np.ceil(3.5 * np.maximum(BLUR_MM, spacing) / spacing).astype(int), image.voxels.shape)
    values, inside = image.voxels[around].astype(np.float32).clip(-1024), np.zeros(size(around), bool)
    inside[block(start(window) - start(around), size(window))] = part
    return values, inside


def volume_of(image: Image, window: Window, part: np.ndarray) -> float:
    """Allowing, in a solid nodule, for voxels that it only partly fills."""
    values, inside = _surroundings(image, window, part)
    axial, spacing, count = Axial.of(image.geometry), image.geometry.spacing, float(np.count_nonzero(part))
    if _texture(values, inside, spacing) == bands.SOLID:
        # The allowance is that of the outline before any edit, so each voxel painted or erased counts in full.
        slices, steps = axial.turn(values), spacing[list(axial.order)]
        allowance = _allowance(slices, _unedited(slices, axial.turn(inside), steps), steps)
        count += float(np.clip(allowance, -0.5 * count, 0.5 * count))
    return count * float(abs(np.linalg.det(image.geometry.affine)))


def describe(image: Image, window: Window, part: np.ndarray) -> Figures:
    """Without its bands."""
    geometry, axial = image.geometry, Axial.of(image.geometry)
    spacing, (values, inside) = geometry.spacing, _surroundings(image, window, part)
    steps, texture = spacing[list(axial.order)], _texture(values, inside, spacing)
    plane, long_axis, short_axis = _largest_plane(axial.turn(part), steps)
    solid_diameter = mean_diameter = (long_axis + short_axis) / 2
    if texture != bands.SOLID:
        dense = [piece for _, piece in parts(axial.turn(inside & (values > CORE_HU)))]
        solid_diameter = sum(_largest_plane(max(dense, key=np.count_nonzero), steps)[1:]) / 2 if dense else 0.0
    sphericity, roughness = shapes.sphericity_and_roughness(part, spacing)
    centre = start(window) + ndimage.center_of_mass(part)
    x, y, z = geometry.to_world(centre).tolist()
    return Figures(
        x=x,
        y=y,
        z=z,
        side=_side(image, axial, centre),
        mask_volume=float(np.count_nonzero(part) * abs(np.linalg.det(geometry.affine))),
        long_axis=long_axis,
        short_axis=short_axis,
        mean_diameter=mean_diameter,
        attenuation=float(_core(values, inside, spacing).mean()),
        texture=texture,
        sphericity=sphericity,
        roughness=roughness,
        shape="irregular" if roughness > IRREGULAR else "regular",
        plane=plane,
        solid_diameter=solid_diameter,
    )


def _largest_plane(part: np.ndarray, steps: np.ndarray) -> tuple[str, float, float]:
    """Of an axial block, with the long and short axis in it. Another plane must be larger by over half a voxel."""
    found = []
    for axis, plane in enumerate(PLANES):
        sections, in_plane = np.moveaxis(part, axis, 0), np.delete(steps, axis)
        widest = np.argsort(-sections.sum(axis=(1, 2)), kind="stable")[: 3 if axis else 7]
        long_axis, short_axis = max(shapes.axes(shapes.outline(sections[n], in_plane)) for n in widest)
        found.append((long_axis + short_axis - bool(axis) * steps.max(), plane, long_axis, short_axis))
    return max(found)[1:]


def _core(values: np.ndarray, inside: np.ndarray, spacing: np.ndarray) -> np.ndarray:
    depths = depth(inside, spacing)
    return values[depths >= min(max(BLUR_MM, 1.01 * spacing.max()), 0.6 * depths.max())]


def _diameter_mm(inside: np.ndarray, spacing: np.ndarray) -> float:
    return ball_diameter(np.count_nonzero(inside) * spacing.prod())


def _texture(values: np.ndarray, inside: np.ndarray, spacing: np.ndarray) -> str:
    # A nodule not much thicker than a slice is mixed with lung throughout, so it looks fainter than it is.
    fading = np.clip(_diameter_mm(inside, spacing) / (1.2 * spacing.max() + 3.5), 0.5, 1)
    core = -850 + (_core(values, inside, spacing) + 850) / fading
    if np.median(core) > SOLID_HU:
        return bands.SOLID
    return bands.PART_SOLID if np.quantile(core, 0.85) > CORE_HU else bands.GROUND_GLASS


def _blurs_from(voxels: np.ndarray, spacing: np.ndarray) -> np.ndarray:
    """Each voxel's distance from the marked ones, in widths of the scanner's blur, which is at least a voxel."""
    if not voxels.any():
        return np.full(voxels.shape, np.inf)
    return ndimage.distance_transform_edt(~voxels, spacing / np.maximum(BLUR_MM, 1.01 * spacing))


def _shares(values: np.ndarray, inside: np.ndarray, beyond: np.ndarray, spacing: np.ndarray) -> np.ndarray | None:
    """Where each value lies between the lung's, 0, and the nodule's, 1. None if there is no lung around it."""
    lung = values[(beyond > 1) & (beyond < 2.2) & (values < -600)]
    if lung.size < 10:
        return None
    low = float(lung[lung < np.median(lung) + 150].mean())
    if np.count_nonzero(deep := _blurs_from(~inside, spacing) > 1) > 200:
        high = min(float(values[deep].mean()), TISSUE_HU[1])
    else:
        high = float(np.clip(_core(values, inside, spacing).mean(), *TISSUE_HU))
    return (values.clip(None, 400) - low) / max(high - low, 300)


def _unedited(values: np.ndarray, inside: np.ndarray, spacing: np.ndarray) -> np.ndarray:
    """The mask, less the lung that was painted and with the tissue that was erased, as the grey levels tell them.

    The first axis is that of the slices, in which a reader paints.
    """
    beyond = _blurs_from(inside, spacing)
    if (shares := _shares(values, inside, beyond, spacing)) is None:
        return inside
    level = np.interp(_diameter_mm(inside, spacing), list(BORDER_SHARE), list(BORDER_SHARE.values()))
    # A thick slice that only grazes a nodule shows it faintly, and is outlined at a lower level.
    peak = ndimage.maximum_filter(shares, (1, 3, 3)).clip(0, 1)
    excess = shares - (level - np.clip(0.07 * (spacing[0] - 0.5), 0, 0.2) * (1.15 - peak))
    lung, tissue = inside & (excess < 0), ~inside & (excess > 0)
    foreign = ndimage.binary_propagation(inside, mask=inside | tissue) & (beyond > ERASED_BLURS)
    tissue &= (beyond <= ERASED_BLURS) & (_blurs_from(foreign, spacing) > ERASED_BLURS)
    # A stroke is known by its clear voxels, and takes in the doubtful ones beside them.
    painted, erased = (
        ndimage.binary_dilation(wrong & (np.abs(excess) > BORDER_SLACK * peak), np.ones((1, 3, 3)), 2, wrong)
        for wrong in (lung, tissue)
    )
    kept = inside & ~painted
    return ndimage.binary_propagation(kept, mask=kept | erased) if kept.any() else inside


def _allowance(values: np.ndarray, inside: np.ndarray, spacing: np.ndarray) -> float:
    """The voxels to add to an outline's count if those near its border count by their share of tissue.

    Where a vessel or the wall is near, they count as the outline has them.
    """
    beyond = _blurs_from(inside, spacing)
    if (shares := _shares(values, inside, beyond, spacing)) is None:
        return 0.0
    foreign = (beyond > 0.6) & (shares > 0.25)
    border = (beyond <= 1) & (_blurs_from(~inside, spacing) <= 1) & (_blurs_from(foreign, spacing) > 1)
    # The outline has the last word: the grey levels move its border by less than a voxel.
    limit = 0.5 * np.count_nonzero(inside & ~ndimage.binary_erosion(inside))
    return float(np.clip((shares - inside)[border].sum(), -limit, limit))


def _side(image: Image, axial: Axial, centre: np.ndarray) -> str | None:
    """Against the middle of the body in its slice. Unknown where the image shows less than a body's width."""
    section, _, column = axial.turn_point(centre)
    spacing = image.geometry.spacing[list(axial.order)]
    thickness = np.count_nonzero(axial.turn(image.voxels)[round(section), ::2] > -300, axis=0) * 2 * spacing[1]
    if len(thickness) * spacing[2] < MIN_BODY_MM or not thickness.any():
        return None
    body = np.flatnonzero(thickness > 0.15 * thickness.max())
    return "left" if column > (body[0] + body[-1]) / 2 else "right"
