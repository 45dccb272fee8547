"""Simulated lesions of many kinds, trained on beside a site's few so that those do not displace what the model knew."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from lungseg_app.imaging import Image, Mask, Modality
from lungseg_app.models import catalogue
from lungseg_app.simulators.ct.chest import Chest, Design
from lungseg_app.simulators.ct.scanner import Protocol
from lungseg_app.simulators.ultrasound.simulator import Simulator
from lungseg_app.training.dataset import Dataset, Labelled
from lungseg_app.training.trainer import Recipe

SHARE = 1 / 3


def rehearsal(recipe: Recipe, datasets: Sequence[Dataset]) -> list[Dataset]:
    simulate, most = _REHEARSED[catalogue.kind_named(recipe.model).modality]
    count = math.ceil(most * min(1.0, (recipe.steps or math.inf) / 60))
    cases = [Labelled(str(n), "", partial(simulate, (recipe.seed, n))) for n in range(count)]
    others = sum(each.share_of(len(each.cases)) for each in datasets if each.cases)
    return [Dataset("rehearsal", cases, others * SHARE / (1 - SHARE), origin="lungseg simulate")] if others else []


def _frame(seed: tuple[int, int]) -> tuple[Image, Mask]:
    return Simulator().clip(seed).labelled()


def _slab(seed: tuple[int, int]) -> tuple[Image, Mask]:
    """Nodules from ground glass to solid, in thicker slices than a phantom study's."""
    rng = np.random.default_rng(seed)
    return Chest(Design(10, (4, 20), (-750, 100), 1.0, 1.5, 36), rng).scanned(Protocol(), rng)


_REHEARSED = {Modality.ULTRASOUND: (_frame, 240), Modality.CT: (_slab, 6)}
