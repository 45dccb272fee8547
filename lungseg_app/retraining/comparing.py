"""Scoring a new version against the live one, case by case."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from statistics import mean, median

from lungseg_app.errors import InputError
from lungseg_app.evaluation.label_quality import disagreements
from lungseg_app.evaluation.metrics import Result
from lungseg_app.evaluation.plausibility import border_rank
from lungseg_app.imaging import Image, Mask
from lungseg_app.labelling.workspace import Workspace
from lungseg_app.models.model import Segmenter
from lungseg_app.retraining.verdict import MIN_GAIN, Compared
from lungseg_app.store.cases import Case
from lungseg_app.store.changes import Change
from lungseg_app.store.mask_files import MaskFiles
from lungseg_app.store.revisions import Reading

# So many of the most improved cases are kept to be shown, and as many of the most harmed.
SHOWN = 3
# Labels are plausible from this mean border rank, or from this median Dice with a click on so many cases.
MIN_BORDER_RANK, MIN_CLICKED_DICE, CLICKED = 0.82, 0.45, 12


class Comparison:
    """``patients`` gives each case's. The proposals wait in ``scratch`` until it is known which are shown."""

    def __init__(self, workspace: Workspace, live: Segmenter, patients: Mapping[str, str], scratch: Path) -> None:
        self._workspace, self._live, self._patients, self._masks = workspace, live, patients, MaskFiles(scratch)
        self.cases: list[Compared] = []
        self._changes: list[Change] = []
        self._ranks: list[tuple[Case, Reading, float]] = []

    def add(self, model: Segmenter, names: Iterable[str], held_out: bool) -> None:
        cases, labels = self._workspace.cases, self._workspace.labels
        for case in map(cases.get, names):
            if not (reading := labels.standing(case).label):
                continue  # It was withdrawn or flagged meanwhile.
            image, label = cases.image(case), labels.mask(case, reading)
            masks = [_proposed(each, image) for each in (self._live, model)]
            before, after = (Result.of(mask, label, image.modality) for mask in masks)
            if (rank := border_rank(image, label)) is not None:
                self._ranks.append((case, reading, rank))
            self.cases.append(Compared(case.id, self._patients[case.id], held_out, before, after, rank is not None))
            if abs(after.dice - before.dice) >= MIN_GAIN:
                first, second = map(self._masks.keep, masks)
                self._changes.append(Change(case.id, reading.number, before.dice, after.dice, first, second))

    def labels_are_plausible(self) -> bool:
        """A new kind of lesion shows in the images, and an outline drawn with a margin is still what a click gives."""
        if not self._ranks or mean(rank for *_, rank in self._ranks) >= MIN_BORDER_RANK:
            return True
        misfits: list[float] = []
        for case, reading, _ in self._ranks[:CLICKED]:
            image, label = self._workspace.cases.image(case), self._workspace.labels.mask(case, reading)
            with suppress(InputError):
                misfits += disagreements(self._live, image, label, self._live.segment(image))
        return 1 - median(misfits or [0]) >= MIN_CLICKED_DICE

    def keep_largest_changes(self, model: str, version: int) -> None:
        ranked = sorted(self._changes, key=lambda change: change.gain)
        harmed, improved = [c for c in ranked if c.gain < 0][:SHOWN], [c for c in ranked if c.gain > 0][-SHOWN:]
        self._workspace.changes.add(model, version, [*improved, *harmed], self._masks)


def _proposed(model: Segmenter, image: Image) -> Mask:
    try:
        return model.segment(image).mask
    except InputError:
        # No version can work on it, so it counts the same for all.
        return Mask.empty(image.geometry)
