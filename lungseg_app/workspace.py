"""The loop on one studies folder, for the command line and the server alike: propose, correct, learn."""

from __future__ import annotations

import logging
import math
import threading
import time
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from lungseg_app.errors import InputError, naming
from lungseg_app.imaging import Image, Mask, Modality
from lungseg_app.learning import selection
from lungseg_app.learning.dataset import Dataset, Labelled
from lungseg_app.models import catalogue
from lungseg_app.models.catalogue import AUTO
from lungseg_app.models.model import DEFAULT_SENSITIVITY, Finding, Proposal, Segmenter
from lungseg_app.models.prompts import Point
from lungseg_app.store.cases import Case, Cases
from lungseg_app.store.database import Database
from lungseg_app.store.labels import FINAL, PROPOSAL, Labels, Revision, authoritative
from lungseg_app.store.versions import Versions

REOPENING_SECONDS = 300
log = logging.getLogger(__name__)


class Workspace:
    def __init__(self, studies: Path) -> None:
        self.database = Database(studies)
        self.cases = Cases(self.database)
        self.labels = Labels(self.database, self.cases)
        self.versions = Versions(self.database)
        self._loaded: dict[str, tuple[int, Segmenter]] = {}
        self._handing_out = threading.Lock()
        self.showing_proposal: set[str] = set()
        self._reopened: dict[str, float] = {}
        self._reported: set[str] = set()

    def refresh(self) -> None:
        self.cases.refresh()
        self.labels.sync()
        for problem in set(self.problems()) - self._reported:
            log.warning("Left out: %s", problem)
            self._reported.add(problem)

    def problems(self) -> list[str]:
        return [*self.cases.problems.values(), *self.labels.problems.values(), *self.labels.strays]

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
        made_by = {
            "model": segmenter.name,
            "version": number,
            "weights": segmenter.fingerprint,
            "sensitivity": sensitivity,
        }
        kept = self.labels.current(case).get(PROPOSAL)
        if kept and made_by.items() <= kept.info.items():
            findings = tuple(Finding(tuple(point), confidence) for point, confidence in kept.info["findings"])
            return number, Proposal(self.labels.mask(case, kept), findings, kept.info["uncertainty"])
        with naming(case.id):
            proposal = segmenter.segment(self.cases.image(case), sensitivity)
        facts = {"findings": [(f.point, f.confidence) for f in proposal.findings], "uncertainty": proposal.uncertainty}
        self.labels.add(case, PROPOSAL, proposal.mask, segmenter.name, made_by | facts)
        return number, proposal

    def confidences(self, case: Case) -> dict[Point, float]:
        """Those of the latest proposal's lesions, each at one of its voxels."""
        proposal = self.labels.current(case).get(PROPOSAL)
        return {tuple(point): confidence for point, confidence in proposal.info["findings"]} if proposal else {}

    def submitted(self, case: Case) -> Mask | None:
        """The label that counts: the latest of the final one and a reviewer's edits of it."""
        revision = authoritative(self.labels.current(case))
        return self.labels.mask(case, revision) if revision else None

    def shown(self, case: Case) -> Mask:
        """The mask that a reader has before them: the label, unless they have asked for a proposal since."""
        current = self.labels.current(case)
        label, proposal = authoritative(current), current.get(PROPOSAL)
        revision = proposal if not label or case.id in self.showing_proposal else label
        if revision:
            return self.labels.mask(case, revision)
        try:
            return self.propose(case)[1].mask
        except InputError:
            # A reader may see a lesion where no lung was found.
            return Mask.empty(self.cases.image(case).geometry)

    def was_just_reopened(self, case: Case) -> bool:
        """True once after the case was handed out with its label."""
        return time.monotonic() < self._reopened.pop(case.id, -math.inf)

    def submit(
        self, case: Case, mask: Mask, tag: str, author: str, info: dict[str, Any], received: Path | None = None
    ) -> Revision:
        self.showing_proposal.discard(case.id)
        return self.labels.add(case, tag, self._with_corrected_frames(case, mask), author, info, received)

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

    def next_case(self, strategy: str) -> Case | None:
        with self._handing_out:
            self.refresh()
            labels = self.labels.all_current()
            reopen = strategy == "submitted"
            cases = {case.id: case for case in self.cases.all() if (FINAL in labels.get(case.id, {})) == reopen}
            if not (choices := selection.available(list(cases), self.cases.queue())):
                return None
            chosen = choices[0]
            if strategy == "uncertainty":
                live = {name: self.versions.live(name) for name in catalogue.MODELS}
                proposals = {name: tags[PROPOSAL].info for name, tags in labels.items() if PROPOSAL in tags}
                known = {
                    name: p["uncertainty"]
                    for name, p in proposals.items()
                    if (p.get("model"), p.get("version")) in live.items()
                }
                chosen = selection.least_certain(choices, known, lambda name: self._uncertainty(cases[name]))
            self.cases.hand_out(cases[chosen])
            if reopen:
                self._reopened[chosen] = time.monotonic() + REOPENING_SECONDS
            return cases[chosen]

    def _uncertainty(self, case: Case) -> float:
        try:
            return self.propose(case)[1].uncertainty
        except InputError:
            # The model cannot work on it; whoever opens it is told why.
            return -1.0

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
