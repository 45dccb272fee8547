"""What one retraining run learns from, and what it is judged on."""

import math
import random
from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from lungseg_app.imaging import Geometry, Image, Mask, Modality
from lungseg_app.learning import split
from lungseg_app.learning.dataset import Dataset, Labelled
from lungseg_app.learning.preparing import DIGEST_LENGTH, MAX_READERS
from lungseg_app.learning.training import Recipe
from lungseg_app.models import catalogue
from lungseg_app.models.weights import Card
from lungseg_app.phantoms.ct import scanner
from lungseg_app.phantoms.ct.chest import Chest, Design
from lungseg_app.phantoms.ultrasound.simulator import Simulator
from lungseg_app.store.cases import Case
from lungseg_app.store.labels import authoritative
from lungseg_app.workspace import Workspace

# A label that the proposal missed altogether is drawn this much more often than one that was accepted as it was.
CORRECTED_WEIGHT = 4.0
UNKNOWN_AGREEMENT = 0.7
REPLAY_SHARE, REHEARSAL_SHARE = 1 / 3, 1 / 3
# Reading takes time: the most cases, and slices or frames, that are replayed for each minute and that are examined.
REPLAYED, EXAMINED = (300, 1200), (40, 1200)


@dataclass(frozen=True)
class Curriculum:
    """Cases by id. ``new`` has the weight of each whose label the parent has not learnt."""

    new: dict[str, float]
    replayed: dict[str, float]
    examined: list[str]
    held_out_patients: frozenset[str]
    own_patients: bool

    def datasets(self, own: Dataset, others: Sequence[Dataset]) -> list[Dataset]:
        share = own.share or (len(self.new) + len(self.replayed)) ** 0.5
        replayed = REPLAY_SHARE * bool(self.replayed)
        return [
            *(
                replace(own, cases=[replace(c, weight=ids[c.id]) for c in own.cases if c.id in ids], share=share * part)
                for ids, part in ((self.new, 1 - replayed), (self.replayed, replayed))
            ),
            *(replace(d, cases=[c for c in d.cases if c.patient not in self.held_out_patients]) for d in others),
        ]

    def examination(self, own: Dataset) -> list[Labelled]:
        return [case for case in own.cases if case.id in self.examined]


def weight_for(agreement: float | None) -> float:
    return 1 + (CORRECTED_WEIGHT - 1) * (1 - (UNKNOWN_AGREEMENT if agreement is None else agreement))


def rehearsal(recipe: Recipe, datasets: Sequence[Dataset]) -> list[Dataset]:
    """Simulated lesions of many kinds, so that a site's few do not displace all that the model knew."""
    simulate, most = _REHEARSED[catalogue.kind_named(recipe.model).modality]
    count = math.ceil(most * min(1.0, (recipe.steps or math.inf) / 60))
    cases = [Labelled(str(n), "", partial(simulate, (recipe.seed, n))) for n in range(count)]
    others = sum(each.share or len(each.cases) ** 0.5 for each in datasets if each.cases)
    share = others * REHEARSAL_SHARE / (1 - REHEARSAL_SHARE)
    return [Dataset("rehearsal", cases, share, origin="lungseg simulate")] if others else []


def _frame(seed: tuple[int, int]) -> tuple[Image, Mask]:
    return Simulator().clip(seed).labelled()


def _slab(seed: tuple[int, int]) -> tuple[Image, Mask]:
    """Nodules from ground glass to solid, in thicker slices than a phantom study's."""
    design, rng = Design(10, (4, 20), (-750, 100), 1.0, 1.5, 36), np.random.default_rng(seed)
    chest, geometry = Chest(design, rng), Geometry.upright(design.shape, design.spacing)
    voxels = scanner.scan(chest.hounsfield, design.spacing, scanner.Protocol(), rng)
    return Image(voxels, geometry, Modality.CT), Mask(chest.fractions >= 0.5, geometry)


_REHEARSED = {Modality.ULTRASOUND: (_frame, 240), Modality.CT: (_slab, 6)}


def members(workspace: Workspace, cases: Collection[Case]) -> list[split.Member]:
    with ThreadPoolExecutor(MAX_READERS) as readers:
        likenesses = readers.map(workspace.sides.likeness, cases)
        return [split.Member(c.id, c.source.patient, c.digest, like) for c, like in zip(cases, likenesses, strict=True)]


def plan(workspace: Workspace, model: str, dataset: Dataset, parent: Card | None, minutes: float) -> Curriculum:
    """Gives each patient and image that has none a side of the split, for good."""
    cases = {each.id: workspace.cases.get(each.id) for each in dataset.cases}
    labelled = members(workspace, cases.values())
    cards = (Card.read(workspace.versions.folder(model, v.number)) for v in workspace.versions.all(model)[1:])
    ever_learnt = {case for card in cards for case in card.data.get(dataset.name, {}).get("labels", ())}
    workspace.sides.add(split.settle(labelled, workspace.sides.all(), ever_learnt))
    sides = workspace.sides.all()
    training, held_out = ([m for m in labelled if split.side_of(m, sides) is side] for side in (False, True))

    learnt = {pair for entry in (parent.data if parent else {}).values() for pair in entry.get("labels", {}).items()}
    new: dict[str, float] = {}
    old: dict[str, float] = {}
    for member in training:
        if not ((label := authoritative(workspace.labels.current(cases[member.id]))) and label.mask):
            continue  # It was withdrawn a moment ago.
        weight = weight_for(workspace.labels.agreement(label))
        (old if (member.id, label.mask[:DIGEST_LENGTH]) in learnt else new)[member.id] = weight

    def some(names: list[str], most: float, slices: float, seed: int) -> list[str]:
        chosen: list[str] = []
        for name in random.Random(seed).sample(names, len(names)):
            if len(chosen) >= split.MIN_HELD_OUT and (len(chosen) >= most or slices <= 0):
                break
            chosen.append(name)
            slices -= cases[name].slices
        return chosen

    replayed = some(list(old), REPLAYED[0] * minutes, REPLAYED[1] * minutes, len(parent.runs) if parent else 0)
    unseen = {m.patient for m in held_out} - {m.patient for m in training}
    examined = [m.id for m in held_out if m.patient in unseen]
    examined = examined if len(examined) >= split.MIN_HELD_OUT else [m.id for m in held_out]
    own_patients = any(cases[name].source.patient not in unseen for name in examined)
    return Curriculum(
        new, {name: old[name] for name in replayed}, some(examined, *EXAMINED, 0), frozenset(unseen), own_patients
    )
