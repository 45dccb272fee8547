"""Small images and grids that many tests use."""

import json
import shutil
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
from safetensors.torch import load_file, save_file
from scipy import ndimage
from scipy.spatial.transform import Rotation

from lungseg_app.imaging import Geometry, Image, Mask, Modality
from lungseg_app.imaging.components import parts
from lungseg_app.imaging.files import write_image
from lungseg_app.imaging.labels import write_mask
from lungseg_app.models import catalogue
from lungseg_app.models.weights import SHIPPED
from lungseg_app.simulators.ct import scanner
from lungseg_app.simulators.ct.chest import Chest, Design
from lungseg_app.simulators.ultrasound.simulator import Simulator

ROOT = Path(__file__).parents[2]
SAMPLES = ROOT / "sample_data"


def dice(first, second):
    return 2 * (first & second).sum() / (first.sum() + second.sum())


def largest_part(voxels):
    return max(parts(voxels), key=lambda item: item[1].sum())


def awkward_grid(shape=(7, 12, 9), spacing=(2.5, 0.8, 0.6), degrees=(12, -7, 20)):
    """Anisotropic, flipped along its rows, oblique, and away from the origin."""
    affine = Geometry.upright(shape, spacing).affine @ np.diag([1, -1, 1, 1])
    affine[:3, :3] = Rotation.from_euler("xyz", degrees, degrees=True).as_matrix() @ affine[:3, :3]
    affine[:3, 3] = (-31.5, 40.25, 112)
    return Geometry(shape, affine)


def ell(geometry):
    """A shape that no flip or swap of axes maps onto itself."""
    mask = Mask.empty(geometry)
    mask.voxels[1:3, 2:8, 1:3] = mask.voxels[1, 2:4, 1:6] = True
    return mask


def noise_ct(geometry, seed=0):
    voxels = np.random.default_rng(seed).integers(-1000, 400, geometry.shape, np.int16)
    return Image(voxels, geometry, Modality.CT)


def frames_image(frames, pixel_mm=None):
    return Image(frames, Geometry.of_frames(frames.shape, pixel_mm), Modality.ULTRASOUND)


def world_points(mask):
    """The marked voxels' places in space, in an order that does not depend on the grid."""
    points = mask.geometry.to_world(np.argwhere(mask.voxels))
    return points[np.argsort(points @ (1, np.pi, np.e**2))]


@cache
def phantom(nodules=3, seed=77):
    """A thin slab of chest with nodules that are hard to miss."""
    rng = np.random.default_rng(seed)
    return Chest(Design(nodules, (8, 13), (20, 100), 1.0, 1.25, 36), rng).scanned(scanner.Protocol(), rng)


@cache
def faint_phantom():
    """With nodules that the model is less than sure of."""
    rng = np.random.default_rng(78)
    design = Design(10, (4, 7), (-720, -600), 1.0, 1.25, 36)
    return Chest(design, rng).scanned(scanner.Protocol(), rng)


@cache
def sonogram(seed=0, frames=1, lesions=1, view="fan"):
    clip = Simulator().clip((77, seed), frames, lesions, view)
    image = Image.of_frames(clip.frames)
    return image, Mask(clip.masks, image.geometry)


@cache
def shipped(model):
    return catalogue.load(SHIPPED / model)


def first_format_brn(folder):
    """The shipped ultrasound model as format 1 stored one: without the anatomy."""
    shutil.copytree(SHIPPED / "brn", folder)
    tensors, card = load_file(folder / "global.safetensors"), json.loads((folder / "card.json").read_text())
    save_file(tensors | {key: tensors[key][:1] for key in ("head.weight", "head.bias")}, folder / "global.safetensors")
    del card["settings"]["anatomy"], card["has_scope"]
    (folder / "card.json").write_text(json.dumps(card | {"format_version": 1}))
    return folder


def labelled_folder(folder, cases):
    """``cases`` gives each name an image and a mask."""
    (folder / "labels/final").mkdir(parents=True, exist_ok=True)
    for name, (image, mask) in cases.items():
        ending = ".png" if len(image.voxels) == 1 else ".nrrd"
        write_image(image, folder / f"{name}{ending}")
        write_mask(mask, folder / f"labels/final/{name}{ending}")
    return folder


def restored(seed, move, columns, degrees):
    """A phantom stored in another order, and turned in the scanner. ``columns`` is ``move`` for the affine."""
    image, truth = phantom(seed=seed)
    affine = image.geometry.affine @ columns
    affine[:3] = Rotation.from_euler("xyz", degrees, degrees=True).as_matrix() @ affine[:3]
    affine[:3, 3] = (-140, 85.5, -310)
    geometry = Geometry(move(image.voxels).shape, affine)
    return Image(move(image.voxels), geometry, Modality.CT), Mask(move(truth.voxels), geometry)


def drawn_wider(image, mask):
    """As a reader would who always leaves a margin."""
    return image, Mask(ndimage.maximum_filter(mask.voxels, (1, 11, 11)), mask.geometry)


def rescanned(chest, rng, protocol, shift_mm=(0, 0, 0), degrees=(0, 0, 0)):
    """A phantom that was moved and scanned again, its exact mask, and where its nodules now lie."""
    design, turn = chest.design, Rotation.from_euler("xyz", degrees, degrees=True).as_matrix()
    spacing, middle = design.spacing, (np.array(design.shape) - 1) / 2 * design.spacing
    back = turn.T * spacing / spacing[:, None], (middle - turn.T @ (middle + shift_mm)) / spacing
    hounsfield = ndimage.affine_transform(chest.hounsfield, *back, order=1, cval=-1000, prefilter=False)
    nodules = [
        replace(n, centre_mm=turn @ (n.centre_mm - middle) + middle + shift_mm, squeeze=turn @ n.squeeze)
        for n in chest.nodules
    ]
    geometry = Geometry.upright(design.shape, spacing)
    truth = Mask.empty(geometry)
    for nodule in nodules:
        window, share = nodule.fractions(spacing, design.shape)
        truth.voxels[window] |= share >= 0.5
    return Image(scanner.scan(hounsfield, spacing, protocol, rng), geometry, Modality.CT), truth, nodules
