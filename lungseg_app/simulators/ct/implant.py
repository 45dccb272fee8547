"""Simulated nodules and masses placed in real lung."""

import numpy as np
from scipy import ndimage

from lungseg_app.errors import InputError
from lungseg_app.imaging import Image, Mask
from lungseg_app.imaging.components import Window, block
from lungseg_app.simulators.ct.nodule import Nodule


def implant(image: Image, mask: Mask, diameter_mm: float, rng: np.random.Generator) -> tuple[Image, Mask, Nodule]:
    """A block of a scan with a solid, part-solid or ground-glass nodule added, which stops at the chest wall."""
    spacing = image.geometry.spacing
    centre = _site(image, mask, diameter_mm, rng)
    half = np.ceil((0.8 * diameter_mm + 22) / spacing).astype(int)
    low = np.maximum(centre - half, 0)
    window = block(low, np.minimum(centre + half + 1, image.voxels.shape) - low)
    voxels = image.voxels[window].astype(np.float32)

    solid = rng.random() < (0.55 if diameter_mm < 28 else 0.95)
    hu = rng.uniform(-60, 70) if solid else rng.uniform(-680, -350)
    centre_mm = (centre - low + rng.uniform(-0.5, 0.5, 3)) * spacing
    nodule = Nodule.random(rng, centre_mm, diameter_mm, hu, "A" if rng.random() < 0.25 else "B")
    share = _filled(nodule, spacing, voxels.shape) * _lung(voxels, spacing)

    def grain(sigma_mm: float) -> np.ndarray:
        noise = ndimage.gaussian_filter(rng.standard_normal(voxels.shape, np.float32), sigma_mm / spacing, truncate=2)
        return noise / noise.std()

    filling = hu + rng.uniform(8, 30) * grain(0.5) + rng.uniform(0, 15 if solid else 70) * grain(1.5)
    if not solid and rng.random() < 0.4:
        core = Nodule.random(rng, centre_mm, diameter_mm * rng.uniform(0.3, 0.6), 0, "B")
        filling -= (hu + 50) * ndimage.gaussian_filter(_filled(core, spacing, voxels.shape), 0.8 / spacing)
    seen = ndimage.gaussian_filter(share, rng.uniform(0.4, 0.8 if solid else 1.3) / spacing, truncate=3)
    # Vessels show through ground glass, and vanish in a solid nodule.
    voxels += seen * (filling - voxels if solid else (filling + 850) * np.clip(-voxels / 850, 0, 1.1))
    geometry = image.geometry.moved_to(low, voxels.shape)
    marked = mask.voxels[window] | (share >= 0.5)
    return Image(np.rint(voxels).astype(np.int16), geometry, image.modality), Mask(marked, geometry), nodule


def _filled(nodule: Nodule, spacing: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    share = np.zeros(shape, np.float32)
    window, inside = nodule.fractions(spacing, shape)
    share[window] = inside
    return share


def _lung(voxels: np.ndarray, spacing: np.ndarray) -> np.ndarray:
    """Air, closed over the vessels in it."""
    width = (1, *(2 * np.ceil(3.5 / spacing[1:]).astype(int) + 1))
    return ndimage.minimum_filter(ndimage.maximum_filter(voxels < -450, width), width)


def _site(image: Image, mask: Mask, diameter_mm: float, rng: np.random.Generator) -> np.ndarray:
    """A voxel in lung, which has vessels and, unlike the table's foam, flesh on all sides; and no known lesion."""
    spacing = image.geometry.spacing

    def near(centre: np.ndarray, radius_mm: float) -> Window:
        reach = np.ceil(radius_mm / spacing).astype(int)
        return block(np.maximum(centre - reach, 0), 2 * reach + 1)

    for _ in range(3000):
        centre = rng.integers(image.voxels.shape)
        if not -960 < image.voxels[tuple(centre)] < -650:
            continue
        row, column = image.voxels[centre[0], centre[1]], image.voxels[centre[0], :, centre[2]]
        rays = (row[: centre[2]], row[centre[2] :], column[: centre[1]], column[centre[1] :])
        if min(np.count_nonzero(ray > -150) for ray in rays) * spacing[1] < 12:
            continue
        around = image.voxels[near(centre, max(8, 0.4 * diameter_mm))]
        is_lung = np.mean((around > -960) & (around < -600)) > 0.6 and np.mean(around > -550) > 0.01
        if is_lung and not mask.voxels[near(centre, diameter_mm)].any():
            return centre
    raise InputError(f"there is no free lung in it for a nodule of {diameter_mm:.0f} mm")
