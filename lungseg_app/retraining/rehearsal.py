"""Simulated lesions of many kinds, which stand for what a model knew before it is fine-tuned on a site's few."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial

import numpy as np

from lungseg_app.errors import InputError
from lungseg_app.imaging import Image, Mask, Modality
from lungseg_app.models import catalogue
from lungseg_app.models.nodule.anatomy import axial_scan, shipped_anatomy
from lungseg_app.simulators.ct.chest import Chest, Design
from lungseg_app.simulators.ct.implant import implant
from lungseg_app.simulators.ct.scanner import Protocol
from lungseg_app.simulators.ultrasound.simulator import Simulator
from lungseg_app.training.dataset import Dataset, Labelled
from lungseg_app.training.recipe import Recipe

SHARE = 1 / 3
FRAMES, SLABS = 120, 3
# So many lesions are painted into each of so many of the site's scans.
IMPLANTS, BACKGROUNDS, DIAMETERS_MM = 80, 3, (3.5, 20)
Pair = tuple[Image, Mask]


def rehearsal(recipe: Recipe, datasets: Sequence[Dataset]) -> list[Dataset]:
    others = sum(each.share_of(len(each.cases)) for each in datasets if each.cases)
    if recipe.afresh or not others:
        return []
    if catalogue.kind_named(recipe.model).modality is Modality.ULTRASOUND:
        reads = [partial(_frame, (recipe.seed, n)) for n in range(FRAMES)]
    else:
        reads = [partial(_slab, (recipe.seed, n)) for n in range(SLABS)]
        scans = [case for each in datasets for case in each.cases]
        for number, case in enumerate(scans[:: -(-len(scans) // BACKGROUNDS)]):
            reads += [partial(_given, pair) for pair in _implants(case, (recipe.seed, number))]
    cases = [Labelled(str(n), "", read) for n, read in enumerate(reads)]
    return [Dataset("rehearsal", cases, others * SHARE / (1 - SHARE), "lungseg simulate", rehearsed=True)]


def _frame(seed: tuple[int, int]) -> Pair:
    return Simulator().clip(seed).labelled()


def _slab(seed: tuple[int, int]) -> Pair:
    """Nodules from ground glass to solid, in thicker slices than a phantom study's."""
    rng = np.random.default_rng(seed)
    return Chest(Design(10, (4, 20), (-750, 100), 1.0, 1.5, 36), rng).scanned(Protocol(), rng)


def _implants(case: Labelled, seed: tuple[int, int]) -> Iterator[Pair]:
    """Lesions of every kind in the site's own lung, so that nothing but their look tells them from its false marks.

    An image that has no room for them, or that the model cannot work on, gives none.
    """
    rng, (image, mask) = np.random.default_rng(seed), case.read()
    with suppress(InputError):
        axial, scan = axial_scan(image)
        sites, turned = shipped_anatomy().survey(scan).sites, axial.turn_image(image)
        known = Mask(axial.turn(mask.voxels), turned.geometry)
        for diameter_mm in np.geomspace(*DIAMETERS_MM, IMPLANTS):
            block = implant(turned, known, sites, diameter_mm, rng)
            yield block.image, block.mask


def _given(pair: Pair) -> Pair:
    return pair
