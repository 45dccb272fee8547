"""What one retraining run learns from, and what it is judged on."""

import random
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import count, zip_longest

import numpy as np

from lungseg_app.labelling.new_labels import new_labels
from lungseg_app.labelling.workspace import Workspace
from lungseg_app.models.weights import Card
from lungseg_app.retraining import split
from lungseg_app.retraining.verdict import MIN_CASES
from lungseg_app.store.cases import Case
from lungseg_app.training.dataset import Dataset
from lungseg_app.training.preparing import MAX_READERS

# A label that the proposal missed altogether is drawn this much more often than one that was accepted as it was.
CORRECTED_WEIGHT = 4.0
UNKNOWN_AGREEMENT = 0.7
REPLAY_SHARE = 1 / 3
FOLDS = 2
# Reading and segmenting take time. The most cases, and slices or frames, that a default run learns from for the first
# time, replays and is judged on. A longer run takes more in proportion, and is judged on up to ten times as many.
NEW, REPLAYED, COMPARED = (600, 12_000), (300, 1200), (60, 1800)
# With so many held-out patients whose labels are new, there is evidence enough without cross-validation.
ENOUGH = 30


@dataclass(frozen=True)
class TrainingPlan:
    """Cases by id. ``new`` has the weight of each whose label the parent has not learnt.

    The new version is scored on ``held_out``, and copies of it on the ``folds``. ``patients`` gives every labelled case
    a name that it shares with those that it is not independent of.
    """

    new: dict[str, float]
    replayed: dict[str, float]
    held_out: list[str]
    folds: list[list[str]]
    patients: dict[str, str]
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

    def withheld(self, fold: Collection[str], own: Dataset, others: Sequence[Dataset]) -> set[str]:
        """The keys of all that the copy which is scored on a fold must not learn from."""
        related = {self.patients[name] for name in fold}
        cases = [case for case in own.cases if self.patients[case.id] in related]
        patients = {case.patient for case in cases}
        return {*map(own.key, cases), *(d.key(case) for d in others for case in d.cases if case.patient in patients)}


def weight_for(agreement: float | None) -> float:
    return 1 + (CORRECTED_WEIGHT - 1) * (1 - (UNKNOWN_AGREEMENT if agreement is None else agreement))


def members_of(workspace: Workspace, cases: Collection[Case]) -> list[split.Member]:
    with ThreadPoolExecutor(MAX_READERS) as readers:
        perceptual_hashes = readers.map(workspace.split.perceptual_hash, cases)
        return [
            split.Member(c.id, c.source.patient, c.digest, like)
            for c, like in zip(cases, perceptual_hashes, strict=True)
        ]


def split_for_good(workspace: Workspace, model: str, members: Sequence[split.Member]) -> dict[str, bool]:
    """The whole split, once each new patient and image has been added to it."""
    cards = (Card.read(workspace.versions.folder(model, v.number)) for v in workspace.versions.all(model)[1:])
    own = (card.data.get(workspace.database.studies.name, {}) for card in cards)
    workspace.split.add(
        split.assign(members, workspace.split.all(), {c for data in own for c in data.get("labels", ())})
    )
    return workspace.split.all()


def make_plan(workspace: Workspace, model: str, dataset: Dataset, parent: Card | None, length: float) -> TrainingPlan:
    """For a run that is worth ``length`` default ones. Also adds each new patient and image to the split, for good."""
    cases = {each.id: workspace.cases.get(each.id) for each in dataset.cases}
    labelled = members_of(workspace, cases.values())
    assigned = split_for_good(workspace, model, labelled)
    training, held_out = ([m for m in labelled if split.is_held_out(m, assigned) is side] for side in (False, True))
    new, old = _weights(workspace, [cases[member.id] for member in training], parent)
    rng = random.Random(len(parent.runs) if parent else 0)

    def shuffled(names: Iterable[str]) -> list[str]:
        return rng.sample(ordered := sorted(names), len(ordered))

    def within(limits: tuple[int, int], times: float, names: Sequence[str]) -> list[str]:
        slices = np.cumsum([cases[name].slices for name in names])
        most = min(limits[0] * times, int(np.count_nonzero(slices <= limits[1] * times)))
        return list(names[: max(MIN_CASES + 1, int(most))])

    learnt = within(NEW, max(length, 1), sorted(shuffled(new), key=lambda name: -new[name]))
    replayed = within(REPLAYED, length, shuffled(old))

    unseen = {m.patient for m in held_out} - {m.patient for m in training}
    patients = split.independent(labelled, by_patient=bool(unseen))
    judging = [m.id for m in held_out if m.patient in unseen or not unseen]
    fresh = {label.case_id for label in new_labels(workspace, model)}
    recent, earlier = (shuffled(name for name in judging if (name in fresh) is is_new) for is_new in (True, False))
    crossed = _spread(shuffled(learnt), patients)
    if len({patients[name] for name in recent}) >= ENOUGH or len({patients[name] for name in crossed}) < FOLDS:
        crossed = []
    # Each kind gets its turn, so that limits leave some of each. The earlier labels show what was forgotten.
    turns = zip_longest(_spread(recent, patients), crossed[::2], crossed[1::2], _spread(earlier, patients))
    compared = within(COMPARED, min(max(length, 1), 10), [name for turn in turns for name in turn if name])
    order = list(dict.fromkeys(patients[name] for name in compared if name in new))
    folds = [[name for name in compared if name in new and patients[name] in order[n::FOLDS]] for n in range(FOLDS)]

    groups = {(member.patient, patients[member.id]) for member in labelled}
    return TrainingPlan(
        new={name: new[name] for name in learnt},
        replayed={name: old[name] for name in replayed},
        held_out=[name for name in compared if name not in new],
        folds=[fold for fold in folds if fold],
        patients=patients,
        held_out_patients=frozenset(unseen),
        own_patients=len(groups) > len(dict(groups)),
    )


def _weights(workspace: Workspace, cases: Sequence[Case], parent: Card | None) -> tuple[dict[str, float], ...]:
    """Of the labels that the parent has not learnt, and of those that it has."""
    new: dict[str, float] = {}
    old: dict[str, float] = {}
    for case in cases:
        # It may have been withdrawn or flagged a moment ago.
        if label := workspace.labels.standing(case).label:
            is_learnt = parent and parent.has_learnt(case.id, label.mask)
            (old if is_learnt else new)[case.id] = weight_for(workspace.labels.agreement(label))
    return new, old


def _spread(names: Sequence[str], patients: Mapping[str, str]) -> list[str]:
    """Every patient's first case before anyone's second."""
    counts: defaultdict[str, Iterator[int]] = defaultdict(count)
    return sorted(names, key=lambda name: next(counts[patients[name]]))
