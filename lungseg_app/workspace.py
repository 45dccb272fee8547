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

from lungseg_app.errors import InputError, naming
from lungseg_app.export.overlay import thumbnail
from lungseg_app.imaging import Image, Mask, Modality
from lungseg_app.imaging.files import replacing
from lungseg_app.imaging.pictures import write_still
from lungseg_app.learning.dataset import Dataset, Labelled
from lungseg_app.models import catalogue
from lungseg_app.models.catalogue import AUTO
from lungseg_app.models.model import DEFAULT_SENSITIVITY, Finding, Proposal, Segmenter
from lungseg_app.models.prompts import Point
from lungseg_app.store.assessments import Assessments
from lungseg_app.store.cases import Case, Cases
from lungseg_app.store.database import Database
from lungseg_app.store.labels import PROPOSAL, Labels, Revision, authoritative
from lungseg_app.store.mirror import Mirror
from lungseg_app.store.sides import Sides
from lungseg_app.store.versions import Versions

QUICK_FILES = 500
AUTOMATIC = "retrain after"


def _made_by(number: int, model: Segmenter, sensitivity: float = DEFAULT_SENSITIVITY) -> dict[str, Any]:
    return {"model": model.name, "version": number, "weights": model.fingerprint, "sensitivity": sensitivity}


class Workspace:
    def __init__(self, studies: Path) -> None:
        self.database = Database(studies)
        self.cases = Cases(self.database)
        self.labels = Labels(self.database, self.cases)
        self.mirror = Mirror(self.database, self.cases, self.labels)
        self.versions = Versions(self.database)
        self.assessments = Assessments(self.database)
        self.sides = Sides(self.database, self.cases)
        self._loaded: dict[str, tuple[int, Segmenter]] = {}
        self._refreshing = threading.Lock()
        self._refreshed, self._refresh_seconds = 0.0, 0.0

    def refresh(self) -> None:
        with self._refreshing:
            began = time.monotonic()
            self.cases.refresh()
            self.mirror.refresh()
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
        return [*self.cases.problems.values(), *self.mirror.problems()]

    def model(self, name: str, modality: Modality) -> tuple[int, Segmenter]:
        """The live version and its number, whichever process promoted it."""
        name = catalogue.name_for(modality) if name == AUTO else catalogue.kind_named(name).name
        number = self.versions.live(name)
        if name not in self._loaded or self._loaded[name][0] != number:
            self._loaded[name] = number, catalogue.load(self.versions.folder(name, number))
        return self._loaded[name]

    def propose(self, case: Case, model: str = AUTO, sensitivity: float = DEFAULT_SENSITIVITY) -> tuple[int, Proposal]:
        """The live version's number and its proposal, which is kept, but never as the final label."""
        number, segmenter = self.model(model, case.modality)
        made_by = _made_by(number, segmenter, sensitivity)
        if not (proposal := self._kept(case, made_by)):
            with naming(case.id):
                proposal = segmenter.segment(self.cases.image(case), sensitivity)
            self._keep(case, proposal, made_by)
        return number, proposal

    def propose_ahead(self, case: Case) -> Proposal:
        """As ``propose``, but never in place of what a reader has asked this version for, before or meanwhile."""
        number, segmenter = self.model(AUTO, case.modality)
        made_by, by_these_weights = _made_by(number, segmenter), {"weights": segmenter.fingerprint}
        proposal = self._kept(case, made_by) or segmenter.segment(self.cases.image(case))
        if not self._kept(case, by_these_weights):
            self._keep(case, proposal, made_by)
        return proposal

    def _kept(self, case: Case, made_by: dict[str, Any]) -> Proposal | None:
        kept = self.labels.current(case).get(PROPOSAL)
        if not (kept and made_by.items() <= kept.info.items()):
            return None
        findings = tuple(Finding(tuple(point), confidence) for point, confidence in kept.info["findings"])
        return Proposal(self.labels.mask(case, kept), findings, kept.info["uncertainty"])

    def _keep(self, case: Case, proposal: Proposal, made_by: dict[str, Any]) -> None:
        facts = {"findings": [(f.point, f.confidence) for f in proposal.findings], "uncertainty": proposal.uncertainty}
        self.labels.add(case, PROPOSAL, proposal.mask, made_by["model"], made_by | facts)

    def thumbnail(self, case: Case) -> Path:
        """A small picture of the case with its label, or else its proposal."""
        current = self.labels.current(case)
        shown = authoritative(current) or current.get(PROPOSAL)
        folder = self.database.folder / "cache" / "thumbnails" / case.digest[:24]
        path = folder / f"{shown and shown.mask}.jpg"
        if not path.exists():
            image = self.cases.image(case)
            with replacing(path) as draft:
                write_still(
                    thumbnail(image, self.labels.mask(case, shown) if shown else Mask.empty(image.geometry)), draft
                )
        return path

    def confidences(self, case: Case) -> dict[Point, float]:
        """Those of the latest proposal's lesions, each at one of its voxels."""
        proposal = self.labels.current(case).get(PROPOSAL)
        return {tuple(point): confidence for point, confidence in proposal.info["findings"]} if proposal else {}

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
