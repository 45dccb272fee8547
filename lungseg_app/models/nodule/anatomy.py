"""A wide, coarse view of a CT: where the lungs are, and which large shapes in them are lumps and not vessels.

Readers do not outline lungs, so this network is never retrained. Every version of the CT model uses the shipped one.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property, partial
from pathlib import Path

import numpy as np
import torch
from scipy import ndimage
from torch import nn

from lungseg_app.errors import InputError
from lungseg_app.imaging import Image
from lungseg_app.imaging.components import ball_diameter, block, bounds, deepest, parts, size, start
from lungseg_app.imaging.orientation import Axial
from lungseg_app.models.compiled import ANY
from lungseg_app.models.network import Network, Weights
from lungseg_app.models.nodule.finder import LIMITS_HU, MULTIPLE, STRIDE, Candidate, FinderNetwork
from lungseg_app.models.outlining import surer_half
from lungseg_app.models.prompts import as_point
from lungseg_app.models.regions import Patch, Raster, Region
from lungseg_app.models.weights import SHIPPED, Card

NAME = "anatomy"
SETTINGS = {"widths": [24, 48, 64]}
STEP_MM = 4.0
SMALL_VIEW_MM = 120.0
LEAST_SLAB = 6
SURELY_LUNG, LEAST_LUNG_CM2 = 0.9, 6.0
IN_LUNG_CREDIT = 0.6
MASS_FLOOR, LEAST_MASS_MM = 0.3, 15.0


class AnatomyNetwork(FinderNetwork):
    """Returns two logits for each voxel: lung, with its masses, and mass."""

    def __init__(self, widths: list[int]) -> None:
        super().__init__(widths, channels=2)
        self.top_up[-1] = head = nn.ConvTranspose3d(widths[0], 2, STRIDE, STRIDE)
        head.bias = nn.Parameter(torch.tensor([-1.0, -5.0]))


def anatomy_input(hounsfield: np.ndarray, scanned: np.ndarray) -> np.ndarray:
    """A lung and a soft-tissue window. Both are zero beyond the scan, which they never are within it."""
    return np.stack([(hounsfield + 400) / 500, np.clip(hounsfield / 150, -1.3, 2)]) * scanned


@dataclass(frozen=True, eq=False)
class Survey:
    """Probabilities on a coarse ``grid``. A crop is all lung. Neither it nor a thin slab has ``masses``."""

    grid: Region
    lungs: np.ndarray
    masses: np.ndarray | None

    @cached_property
    def searched(self) -> np.ndarray:
        """The lungs with a rim of pleura. Islands that are nowhere sure are airways, clothes or the table."""
        numbers, _ = ndimage.label(self.lungs > 0.4)
        return ndimage.maximum_filter(np.isin(numbers, np.unique(numbers[self.lungs > SURELY_LUNG])), 3)

    @property
    def sites(self) -> np.ndarray:
        """Voxels of the scan, spread through the lungs."""
        return self.grid.to_raster(np.argwhere(self.searched[::2, ::2, ::2]) * 2).astype(np.int16)

    def doubt(self, outline: Patch) -> float:
        """From 0 where it sees a mass, or has no wide view, to 1 where it sees neither a mass nor lung.

        A ragged nodule can pass for a vessel on coarse voxels, so the doubt is less within the lung.
        """
        if self.masses is None or not outline.values.any():
            return 0.0
        masses, lungs = (
            self.grid.paste(p, (), outline.window).values[outline.values] for p in (self.masses, self.lungs)
        )
        return (1 - surer_half(masses)) * (1 - IN_LUNG_CREDIT * float(lungs.mean()))

    def mass_candidates(self, found: Sequence[Candidate]) -> list[Candidate]:
        """Likeliest first. Each is at least as likely as what the finder has ``found`` in it."""
        if self.masses is None:
            return []
        candidates = []
        for window, part in parts(self.masses > MASS_FLOOR):
            wide = surer_half(self.masses[window][part])
            mass = Patch(window, part & (self.masses[window] > wide / 2))
            if ball_diameter(mass.values.sum() * STEP_MM**3) < LEAST_MASS_MM:
                continue
            own = [each.probability for each in found if mass.at(as_point(self.grid.to_crop(each.point)))]
            first = start(window) + start(inner := bounds(mass.values))
            low, high = (
                np.ceil(self.grid.to_raster(first - 0.5)),
                np.ceil(self.grid.to_raster(first + size(inner) - 0.5)),
            )
            point = as_point(self.grid.to_raster(start(window) + deepest(mass.values, np.ones(3))))
            candidates.append(Candidate(point, block(low, np.maximum(high - low, 1)), max([wide, *own]), wide))
        return sorted(candidates, key=lambda candidate: -candidate.probability)


class Anatomy:
    def __init__(self, folder: Path) -> None:
        self.card = Card.read(folder)
        self.network = Network(partial(AnatomyNetwork, **self.card.settings), (2, ANY, ANY, ANY))
        self.network.load(weights := Weights.read(folder / f"{NAME}.safetensors", self.card.settings))
        self.digest = weights.digest

    def survey(self, scan: Raster) -> Survey:
        extent_mm = scan.spacing * scan.voxels.shape
        grid = Region.whole(scan.voxels.shape, as_point(np.ceil(extent_mm / STEP_MM)))
        if extent_mm[1:].max() < SMALL_VIEW_MM:
            if scan.voxels.max() < -800:
                raise InputError("there is no lung in it, only air")
            return Survey(grid, np.ones(grid.shape, np.float32), None)
        # Two or three voxels an axis are enough for each coarse one.
        skip = np.maximum(1, (STEP_MM / 2.5 / scan.spacing).astype(int))
        thinned = scan.voxels[:: skip[0], :: skip[1], :: skip[2]]
        coarse = Region(grid.centre / skip, grid.step / skip, grid.shape).sample(thinned, LIMITS_HU)
        # A few slices are repeated to a slab, which shows where the lungs are but not what is a lump.
        repeats = max(0, LEAST_SLAB - len(coarse))
        coarse = np.pad(coarse, ((0, repeats), (0, 0), (0, 0)), mode="edge")
        margins = [(0, max(-length % MULTIPLE, 2 * MULTIPLE - length)) for length in coarse.shape]
        inputs = anatomy_input(np.pad(coarse, margins), np.pad(np.ones(coarse.shape, bool), margins))
        lungs, masses = self.network(inputs[None])[0][:, *map(slice, grid.shape)]
        if (lungs > SURELY_LUNG).sum(axis=(1, 2)).max() * STEP_MM**2 / 100 < LEAST_LUNG_CM2:
            raise InputError("there is no lung in it")
        return Survey(grid, lungs, None if repeats else masses)


@cache
def shipped_anatomy() -> Anatomy:
    return Anatomy(SHIPPED / NAME)


def axial_scan(image: Image) -> tuple[Axial, Raster]:
    """The scan as the CT networks take it, or an error if it is not in Hounsfield units."""
    axial = Axial.of(image.geometry)
    scan = Raster(axial.turn(image.voxels), image.geometry.spacing[list(axial.order)])
    sample = scan.voxels[tuple(slice(None, None, 1 + length // 64) for length in scan.voxels.shape)]
    low, high = int(sample.min()), int(sample.max())
    # Padding such as -2048 says nothing about the scale.
    if not ((sample < -300) & (sample > -1200)).any():
        raise InputError(
            f"its values ({low} to {high}) include none of air or lung: "
            "it is not in Hounsfield units, or there is no lung in it"
        )
    return axial, scan
