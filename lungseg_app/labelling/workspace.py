"""The loop on one studies folder, for the command line and the server alike: propose, correct, learn."""

import sqlite3
import threading
import time
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from lungseg_app.errors import ConflictError, InputError
from lungseg_app.imaging import Image, Mask, Modality
from lungseg_app.labelling.blind_reading import BlindReading
from lungseg_app.labelling.live_models import LiveModels
from lungseg_app.labelling.notices import Receipt
from lungseg_app.labelling.proposals import Proposals
from lungseg_app.store.carries import Carries
from lungseg_app.store.cases import Case, Cases
from lungseg_app.store.changes import Changes
from lungseg_app.store.database import Database
from lungseg_app.store.derived import Derived
from lungseg_app.store.handouts import Handouts
from lungseg_app.store.labels import Labels
from lungseg_app.store.mirror import Mirror
from lungseg_app.store.presegmentations import Presegmentations
from lungseg_app.store.revisions import FINAL, Act, Decision, Reading, Submission
from lungseg_app.store.segmentations import Segmentations
from lungseg_app.store.split import Split
from lungseg_app.store.versions import Versions
from lungseg_app.training.dataset import Dataset, Labelled

QUICK_FILES = 500


class Workspace:
    def __init__(self, studies: Path) -> None:
        self.database = Database(studies)
        self.cases = Cases(self.database)
        self.labels = Labels(self.database, self.cases)
        self.handouts = Handouts(self.database)
        self.mirror = Mirror(self.database, self.cases, self.labels)
        self.versions = Versions(self.database)
        self.changes = Changes(self.database, self.labels.files)
        self.presegmentations = Presegmentations(self.database)
        self.split = Split(self.database, self.cases)
        self.carries = Carries(self.database)
        self.models = LiveModels(self.versions)
        self.derived = Derived(self.database)
        self.proposals = Proposals(self.cases, self.labels, self.models, self.carries, self.derived)
        self.lesions, self.follow_up = self.proposals.lesions, self.proposals.follow_up
        self.blind_reading = BlindReading(self.database, self.cases, self.labels, self.mirror)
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
            self.blind_reading.close_all()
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

    def label(self, case: Case) -> Mask | None:
        """The label that counts."""
        reading = self.labels.standing(case).label
        return self.labels.mask(case, reading) if reading else None

    def other_holders(self, case: Case, reader: str) -> list[str]:
        """Blind readers are meant to have a case at the same time, and are not told of one another."""
        holders = {} if self.labels.record(case).is_blind else self.handouts.holders().get(case.id, {})
        return sorted(holders.keys() - {reader})

    def submit(self, case: Case, mask: Mask, submission: Submission, received: Path | None = None) -> Receipt:
        """A clip's mask says which frames were checked. Whatever comes of a reading, it is kept.

        Without ``lesions`` of its own, the submission keeps the records of what it started from.
        """
        if case.is_clip and not mask.frames:
            raise InputError(f"no frame of {case.id!r} was checked")
        earlier = self.lesions.records(case, self.labels.record(case, submission.reader).find(submission.started_from))
        records = self.lesions.signed(case, submission.lesions or earlier, earlier, submission.reader)
        return self.add(case, mask, replace(submission, lesions=records), received)

    def add(
        self, case: Case, mask: Mask, submission: Submission, received: Path | None = None, seen: int | None = None
    ) -> Receipt:
        """A reading whose records are complete. It is refused if the case has changed since revision ``seen``."""
        with self.mirror.changing(case):
            self._check_seen(case, seen)
            if (submission.tag == FINAL or submission.approves) and self.labels.record(case).is_blind:
                submission = replace(submission, blind=True, approves=False, tag=FINAL)
            reading = self.labels.add_reading(case, mask, submission, received)
            standing = self.labels.standing(case)
        # The reading is safe by now. If the disk has just filled up, the hold runs out and a refresh closes the case.
        with suppress(sqlite3.OperationalError, OSError):
            self.handouts.release(case, submission.reader)
            if reading.blind:
                self.blind_reading.close(case)
                standing = self.labels.standing(case)
        return Receipt(reading, standing, mask.frames if case.is_clip else None, case.slices)

    def decide(
        self, case: Case, act: Act, number: int, by: str, comment: str = "", seen: int | None = None
    ) -> Decision:
        """About the reading ``number``. It is refused if a reading or decision has come since revision ``seen``."""
        with self.mirror.changing(case):
            record, reading = self.labels.record(case), self.labels.numbered(case, number, by)
            if not isinstance(reading, Reading):
                raise InputError(f"revision {number} is a proposal, which only a reader can submit")
            self._check_seen(case, seen)
            if act is Act.LIFT and not record.standing.flag:
                raise ConflictError(f"{case.id!r} is not flagged")
            decision = self.labels.add_decision(case, act, reading, by, comment)
        self.handouts.release(case, by)
        return decision

    def _check_seen(self, case: Case, seen: int | None) -> None:
        if seen is not None and self.labels.record(case).last_change > seen:
            raise ConflictError(f"{case.id!r} has changed since you opened it; look at it again")

    def dataset(self, modality: Modality | None = None) -> Dataset:
        """The labels that count, to learn from and score against."""
        self.refresh()
        cases = [
            Labelled(case.id, case.source.patient, partial(self._labelled, case, label), case.source.row.columns)
            for case, label in self.labels.counting()
            if modality in (None, case.modality)
        ]
        return Dataset(self.database.studies.name, cases)

    def _labelled(self, case: Case, label: Reading) -> tuple[Image, Mask]:
        return self.cases.image(case), self.labels.mask(case, label)
