"""The loop on one studies folder, for the command line and the server alike: propose, correct, learn."""

from __future__ import annotations

import threading
import time
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from lungseg_app.errors import InputError
from lungseg_app.imaging import Image, Mask, Modality
from lungseg_app.labelling.live_models import LiveModels
from lungseg_app.labelling.proposals import Proposals
from lungseg_app.models import catalogue
from lungseg_app.store.carries import Carries
from lungseg_app.store.cases import Case, Cases
from lungseg_app.store.database import Database
from lungseg_app.store.labels import PROPOSAL, Labels, Revision, authoritative
from lungseg_app.store.mirror import Mirror
from lungseg_app.store.presegmentations import Presegmentations
from lungseg_app.store.segmentations import Segmentations
from lungseg_app.store.split import Split
from lungseg_app.store.versions import Versions
from lungseg_app.training.dataset import Dataset, Labelled

QUICK_FILES = 500
AUTOMATIC = "retrain after"


class Workspace:
    def __init__(self, studies: Path) -> None:
        self.database = Database(studies)
        self.cases = Cases(self.database)
        self.labels = Labels(self.database, self.cases)
        self.mirror = Mirror(self.database, self.cases, self.labels)
        self.versions = Versions(self.database)
        self.presegmentations = Presegmentations(self.database)
        self.split = Split(self.database, self.cases)
        self.carries = Carries(self.database)
        self.models = LiveModels(self.versions)
        self.proposals = Proposals(self.cases, self.labels, self.models, self.carries)
        self._segmentations = Segmentations(self.cases, self.labels, self.mirror)
        self.cases.on_fetch = self._segmentations.refresh
        self._refreshing = threading.Lock()
        self._refreshed, self._refresh_seconds = 0.0, 0.0

    def refresh(self) -> None:
        with self._refreshing:
            began = time.monotonic()
            self.cases.refresh()
            self.mirror.refresh()
            self._segmentations.refresh()
            self._refreshed = time.monotonic()
            self._refresh_seconds = self._refreshed - began

    def keep_fresh(self) -> None:
        """Look at the folder again: now if it is small, else in the background for a twentieth of the time."""
        if sum(len(case.source.files) for case in self.cases.all()[:QUICK_FILES]) < QUICK_FILES:
            self.refresh()
        elif not self._refreshing.locked() and time.monotonic() > self._refreshed + min(20 * self._refresh_seconds, 60):
            self._refreshed = time.monotonic()
            threading.Thread(target=self._refresh_quietly, daemon=True).start()

    def _refresh_quietly(self) -> None:
        # Whoever next waits for a refresh is told; a traceback would put file names in the log.
        with suppress(InputError, OSError):
            self.refresh()

    def problems(self) -> list[str]:
        return [*self.cases.problems.values(), *self.mirror.problems(), *self._segmentations.problems()]

    def submitted(self, case: Case) -> Mask | None:
        """The label that counts: the latest of the final one and a reviewer's edits of it."""
        revision = authoritative(self.labels.current(case))
        return self.labels.mask(case, revision) if revision else None

    def submit(
        self, case: Case, mask: Mask, tag: str, author: str, info: dict[str, Any], received: Path | None = None
    ) -> Revision:
        mask = self._with_corrected_frames(case, mask)
        with self.mirror.changing(case):
            return self.labels.add(case, tag, mask, author, info, received)

    def withdraw(self, case: Case, tag: str, by: str) -> None:
        with self.mirror.changing(case):
            self.labels.get(case, tag)
            self.labels.add(case, tag, None, by, {})

    def restore(self, case: Case, number: int, by: str) -> Revision:
        with self.mirror.changing(case):
            return self.labels.restore(case, number, by)

    def _with_corrected_frames(self, case: Case, mask: Mask) -> Mask:
        """Of a clip, only the frames that were ever changed are known to be right. One accepted whole is all right."""
        current = self.labels.current(case)
        shown = authoritative(current) or current.get(PROPOSAL)
        if case.modality is not Modality.ULTRASOUND or len(mask.voxels) == 1 or mask.frames or not shown:
            return mask
        before = self.labels.mask(case, shown)
        changed = set(np.flatnonzero((before.voxels != mask.voxels).any(axis=(1, 2))).tolist())
        if shown.tag != PROPOSAL:
            changed |= set(before.labelled_frames)
        return replace(mask, frames=tuple(sorted(changed or range(len(mask.voxels)))))

    def note_training(self, model: str) -> None:
        self.database.set_setting(f"{model} last trained", time.time())

    def new_labels(self, model: str) -> int:
        """How many cases have been submitted since the model's last run began, whatever came of it."""
        since, labels = self.database.setting(f"{model} last trained", 0), self.labels.all_current()
        own = (case for case in self.cases.all() if case.modality is catalogue.MODELS[model].modality)
        return sum(bool((label := authoritative(labels.get(case.id, {}))) and label.created > since) for case in own)

    def dataset(self, modality: Modality | None = None) -> Dataset:
        """The labels to learn from and score against. Those that a reviewer has flagged are left out."""
        self.refresh()
        labels = self.labels.all_current()
        cases = [
            Labelled(case.id, case.source.patient, partial(self._labelled, case, revision), case.source.row.columns)
            for case in self.cases.all()
            if modality in (None, case.modality)
            and (revision := authoritative(labels.get(case.id, {})))
            and not revision.is_flagged
        ]
        return Dataset(self.database.studies.name, cases)

    def _labelled(self, case: Case, revision: Revision) -> tuple[Image, Mask]:
        return self.cases.image(case), self.labels.mask(case, revision)
