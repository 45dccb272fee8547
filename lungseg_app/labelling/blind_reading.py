"""Running a reader study: its settings, and what becomes of a case once enough people have read it."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from typing import Any, cast

from lungseg_app.errors import ConflictError, InputError
from lungseg_app.labelling.panel import MAJORITY, Answer, Panel, start_of
from lungseg_app.store.cases import Case, Cases
from lungseg_app.store.database import Database
from lungseg_app.store.labels import Labels
from lungseg_app.store.mirror import Mirror
from lungseg_app.store.reader_study import ReaderStudy, add_study
from lungseg_app.store.revisions import CONSENSUS, Act, Reading, Submission
from lungseg_app.store.standing import State

UNFINISHED = (State.UNREAD, State.IN_STUDY, State.DISPUTED, State.FLAGGED)


class BlindReading:
    def __init__(self, database: Database, cases: Cases, labels: Labels, mirror: Mirror) -> None:
        self._database, self._cases, self._labels, self._mirror = database, cases, labels, mirror
        # A reviewer asks for many pictures of one case.
        self._panel = lru_cache(maxsize=1)(self._made_panel)

    def configure(self, by: str, reread: bool = False, **changes: Any) -> ReaderStudy:
        """To ``reread`` is to withdraw the labels that did not come from blind readers, so that those cases join."""
        with self._database.lock:
            before = self._labels.study
            study = replace(before, **changes)
            if study.locked and (reread or replace(study, locked=before.locked) != before):
                raise ConflictError("a locked study cannot change; unlock it first, or lock it afterwards")
            if study.locked and not before.locked:
                self._check_finished()
            if reread and study.readers == 1:
                raise InputError("expected more than one reader for cases to be read again")
            if study != before:
                add_study(self._database, study, by)
        for case, label in self._outside() if reread else ():
            with self._mirror.changing(case):
                self._labels.add_decision(case, Act.WITHDRAW, label, by, "to be read blind")
        self.close_all()
        return study

    def _check_finished(self) -> None:
        states = Counter(record.standing.state for _, record in self._labels.records())
        if left := [f"{states[state]} {state}" for state in UNFINISHED if states[state]]:
            raise ConflictError(f"only a finished study can be locked, and of its cases there are {', '.join(left)}")

    def _outside(self) -> list[tuple[Case, Reading]]:
        """The cases that had a label before blind readers came to them."""
        standings = ((case, record.standing) for case, record in self._labels.records())
        return [(case, each.leading) for case, each in standings if each.leading and each.is_outside_study]

    def panel(self, case: Case, readings: Sequence[Reading]) -> Panel:
        return self._panel(case, tuple(reading.number for reading in readings))

    def _made_panel(self, case: Case, numbers: tuple[int, ...]) -> Panel:
        readings = [cast(Reading, self._labels.revision(number)) for number in numbers]
        masks = (self._labels.mask(case, reading) for reading in readings)
        answers = [
            Answer(
                reading.reader, replace(mask, frames=mask.labelled_frames) if case.is_clip else mask, reading.lesions
            )
            for reading, mask in zip(readings, masks, strict=True)
        ]
        return Panel(self._cases.image(case), answers)

    def close_all(self) -> None:
        """Fewer readers may now be needed, or the server may have stopped just after a case's last reading."""
        needed = self._labels.study.readers
        for case, record in self._labels.records():
            if record.is_blind and len(record.standing.blind) >= needed:
                # A case whose image is out of reach is closed once that is back.
                with suppress(InputError):
                    self.close(case)

    def close(self, case: Case) -> None:
        """If the case has all its readings: with their consensus, or for a reviewer to settle."""
        study, standing = self._labels.study, self._labels.standing(case)
        if not standing.is_open or len(readings := standing.blind) < study.readers:
            return
        panel = self.panel(case, readings)
        least = panel.least_dice if len(readings) > 1 else 0.0
        info = {"readings": [reading.number for reading in readings], "least_dice": least, "rule": study.rule}
        choices, attributes = [MAJORITY] * len(panel.lesions), study.attributes_for(case.modality)
        consensus = panel.merged(choices, attributes) if least >= study.min_dice else None
        info["differing"] = sum(len(readings) > 1 and lesion.least_dice < study.min_dice for lesion in panel.lesions)
        with self._mirror.changing(case):
            if (now := self._labels.standing(case)).blind != readings or not now.is_open:
                return
            if consensus:
                made = Submission(reader=CONSENSUS, role=CONSENSUS, started_from=start_of(readings), info=info)
                self._labels.add_reading(case, consensus[0], replace(made, lesions=consensus[1]))
            else:
                self._labels.add_decision(case, Act.CLOSE, readings[-1], readings[-1].reader, info=info)
