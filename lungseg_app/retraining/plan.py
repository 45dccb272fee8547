"""What one retraining run learns from, and what it is judged on."""

import random
from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

from lungseg_app.labelling.workspace import Workspace
from lungseg_app.models.weights import Card
from lungseg_app.retraining import split
from lungseg_app.store.cases import Case
from lungseg_app.training.dataset import Dataset, Labelled
from lungseg_app.training.preparing import DIGEST_LENGTH, MAX_READERS

# A label that the proposal missed altogether is drawn this much more often than one that was accepted as it was.
CORRECTED_WEIGHT = 4.0
UNKNOWN_AGREEMENT = 0.7
REPLAY_SHARE = 1 / 3
# Reading takes time: the most cases, and slices or frames, that are replayed for each minute and that are validated.
REPLAYED, VALIDATED = (300, 1200), (40, 1200)


@dataclass(frozen=True)
class TrainingPlan:
    """Cases by id. ``new`` has the weight of each whose label the parent has not learnt."""

    new: dict[str, float]
    replayed: dict[str, float]
    validated: list[str]
    held_out_patients: frozenset[str]
    own_patients: bool

    def datasets(self, own: Dataset, others: Sequence[Dataset]) -> list[Dataset]:
        share = own.share_of(len(self.new) + len(self.replayed))
        replayed = REPLAY_SHARE * bool(self.replayed)
        return [
            *(
                replace(own, cases=[replace(c, weight=ids[c.id]) for c in own.cases if c.id in ids], share=share * part)
                for ids, part in ((self.new, 1 - replayed), (self.replayed, replayed))
            ),
            *(replace(d, cases=[c for c in d.cases if c.patient not in self.held_out_patients]) for d in others),
        ]

    def validation_cases(self, own: Dataset) -> list[Labelled]:
        return [case for case in own.cases if case.id in self.validated]


def weight_for(agreement: float | None) -> float:
    return 1 + (CORRECTED_WEIGHT - 1) * (1 - (UNKNOWN_AGREEMENT if agreement is None else agreement))


def members_of(workspace: Workspace, cases: Collection[Case]) -> list[split.Member]:
    with ThreadPoolExecutor(MAX_READERS) as readers:
        perceptual_hashes = readers.map(workspace.split.perceptual_hash, cases)
        return [
            split.Member(c.id, c.source.patient, c.digest, like)
            for c, like in zip(cases, perceptual_hashes, strict=True)
        ]


def make_plan(workspace: Workspace, model: str, dataset: Dataset, parent: Card | None, minutes: float) -> TrainingPlan:
    """Also adds each new patient and image to the split, for good."""
    cases = {each.id: workspace.cases.get(each.id) for each in dataset.cases}
    labelled = members_of(workspace, cases.values())
    cards = (Card.read(workspace.versions.folder(model, v.number)) for v in workspace.versions.all(model)[1:])
    ever_learnt = {case for card in cards for case in card.data.get(dataset.name, {}).get("labels", ())}
    workspace.split.add(split.assign(labelled, workspace.split.all(), ever_learnt))
    assigned = workspace.split.all()
    training, held_out = ([m for m in labelled if split.is_held_out(m, assigned) is side] for side in (False, True))

    learnt = {pair for entry in (parent.data if parent else {}).values() for pair in entry.get("labels", {}).items()}
    new: dict[str, float] = {}
    old: dict[str, float] = {}
    for member in training:
        if not (label := workspace.labels.standing(cases[member.id]).label):
            continue  # It was withdrawn or flagged a moment ago.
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
    validated = [m.id for m in held_out if m.patient in unseen]
    validated = validated if len(validated) >= split.MIN_HELD_OUT else [m.id for m in held_out]
    own_patients = any(cases[name].source.patient not in unseen for name in validated)
    return TrainingPlan(
        new, {name: old[name] for name in replayed}, some(validated, *VALIDATED, 0), frozenset(unseen), own_patients
    )
