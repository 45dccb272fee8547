"""Each case's proposals, readings and decisions, which are only ever added."""

import threading
from collections import defaultdict
from dataclasses import asdict
from pathlib import Path
from typing import Any

from lungseg_app.errors import ConflictError, NotFoundError
from lungseg_app.imaging import Mask
from lungseg_app.imaging.components import dice
from lungseg_app.imaging.labels import read_own_mask
from lungseg_app.models.model import Proposal
from lungseg_app.store.cases import Case, Cases
from lungseg_app.store.database import Database
from lungseg_app.store.mask_files import MaskFiles
from lungseg_app.store.reader_study import ReaderStudy, current_study
from lungseg_app.store.record import Record
from lungseg_app.store.revision_rows import EDIT, PROPOSE, READ, from_row, insertion
from lungseg_app.store.revisions import FILE, PROPOSAL, Act, Decision, Maker, Proposed, Reading, Revision, Submission
from lungseg_app.store.standing import Standing, standing_of

_BLANK = Record()


def proposal_behind(revision: Proposed | Reading | None) -> Proposed | None:
    return revision.proposal if isinstance(revision, Reading) else revision


def _found(record: Record, case: Case, number: int) -> Proposed | Reading:
    if found := record.find(number):
        return found
    raise NotFoundError(f"case {case.id!r} has no revision {number} with a mask for its image")


class Labels:
    def __init__(self, database: Database, cases: Cases) -> None:
        self._database, self._cases = database, cases
        self.files = MaskFiles(database.folder / "labels")
        # Revisions are only ever added, so reading those that are new keeps these true, whoever wrote them.
        self._revisions: dict[int, Any] = {}
        self._records: dict[tuple[str, str], Record] = {}
        self._histories: dict[str, list[Revision]] = defaultdict(list)
        self._seen, self._catching_up = 0, threading.Lock()

    def _catch_up(self) -> None:
        with self._catching_up:
            for row in self._database.run("SELECT * FROM revisions WHERE number > ? ORDER BY number", self._seen):
                revision = self._revisions[row["number"]] = from_row(row, self._revisions)
                known = self._records.get(key := (revision.case_id, revision.image_digest), _BLANK)
                self._records[key] = Record((*known.revisions, revision), standing_of([revision], known.standing))
                self._histories[revision.case_id].append(revision)
                self._seen = revision.number

    @property
    def study(self) -> ReaderStudy:
        return current_study(self._database)

    def _whole(self, case: Case) -> Record:
        self._catch_up()
        return self._records.get((case.id, case.digest), _BLANK)

    def record(self, case: Case, reader: str | None = None) -> Record:
        return self._whole(case).seen_by(reader, self.study)

    def standing(self, case: Case) -> Standing:
        return self._whole(case).standing

    def records(self) -> list[tuple[Case, Record]]:
        """Of every case that is listed, as anyone may see them."""
        self._catch_up()
        study = self.study
        blank = _BLANK.seen_by(None, study)
        known = ((case, self._records.get((case.id, case.digest))) for case in self._cases.listed())
        return [(case, record.seen_by(None, study) if record else blank) for case, record in known]

    def counting(self) -> list[tuple[Case, Reading]]:
        """The cases that have a label that counts, each with that label."""
        self._catch_up()
        known = ((case, self._records.get((case.id, case.digest), _BLANK)) for case in self._cases.listed())
        return [(case, label) for case, record in known if (label := record.standing.label)]

    def history(self, case: Case) -> list[Revision]:
        """With the revisions of any image that the case had before, and with all that a study withholds."""
        self._catch_up()
        return list(self._histories.get(case.id, ()))

    def revision(self, number: int | None) -> Revision | None:
        self._catch_up()
        return self._revisions.get(number) if number else None

    def numbered(self, case: Case, number: int, reader: str | None = None) -> Proposed | Reading:
        """A proposal or reading of the image as it is now, if the reader may see it."""
        return _found(self.record(case, reader), case, number)

    def mask(self, case: Case, revision: Proposed | Reading) -> Mask:
        """On the image's grid as it is now: its voxels are the same, but its header or pixel size may have changed."""
        return self.files.read(revision.mask, self._cases.image(case).geometry)

    def file_on_grid(self, case: Case, revision: Proposed | Reading) -> Path:
        """The revision as a file that a viewer places right."""
        return self.files.folder / self.files.keep(self.mask(case, revision))

    def agreements(self) -> dict[int, float]:
        """By reading, those that have been worked out."""
        return {row[0]: row[1] for row in self._database.run("SELECT * FROM agreements")}

    def agreement(self, reading: Reading) -> float | None:
        """The Dice between a reading and the proposal that it grew from, if any, on the frames that were checked."""
        if not reading.proposal:
            return None
        if known := self._database.run("SELECT dice FROM agreements WHERE revision = ?", reading.number):
            return known[0][0]
        own, proposed = (read_own_mask(self.files.folder / each.mask) for each in (reading, reading.proposal))
        frames = list(own.frames) if own.frames else slice(None)
        value = dice(own.voxels[frames], proposed.voxels[frames])
        self._database.run("INSERT OR IGNORE INTO agreements VALUES (?, ?)", reading.number, value)
        return value

    def add_proposal(self, case: Case, proposal: Proposal, maker: Maker) -> Proposed:
        name = self.files.keep(proposal.mask)
        self.files.remember(name, proposal.mask.geometry, proposal.mask)
        info = asdict(maker) | {"findings": list(proposal.confidences.items()), "uncertainty": proposal.uncertainty}
        info |= {"near_misses": proposal.near_misses, "warning": proposal.warning}
        return self._add(case, act=PROPOSE, tag=PROPOSAL, mask=name, author=maker.model, info=info)

    def add_reading(self, case: Case, mask: Mask, submission: Submission, received: Path | None = None) -> Reading:
        """Safe on disk when this returns."""
        self.check_unlocked()
        record = self._whole(case)
        if submission.role == FILE and record.standing.is_open and record.standing.blind:
            raise ConflictError(f"{case.id!r} is being read blind, so no file can be its label")
        start = _found(record, case, submission.started_from) if submission.started_from else None
        cells, proposal = asdict(submission), proposal_behind(start)
        cells["act"], cells["author"] = EDIT if cells.pop("approves") else READ, cells.pop("reader")
        cells |= {"started_from": start and start.number, "proposal": proposal and proposal.number}
        return self._add(
            case, **cells, mask=self.files.keep(mask), received=received and self.files.keep_file(received)
        )

    def add_decision(
        self, case: Case, act: Act, reading: Reading, by: str, comment: str = "", info: dict[str, Any] | None = None
    ) -> Decision:
        self.check_unlocked()
        if act is not Act.CLOSE and self.record(case).is_blind:
            raise ConflictError(f"{case.id!r} is being read blind; decide on it once all its readers have submitted")
        return self._add(case, act=act, reading=reading.number, author=by, comment=comment, info=info or {})

    def check_unlocked(self) -> None:
        if self.study.locked:
            raise ConflictError("the study is locked, so its labels cannot change; an admin can unlock it")

    def _add(self, case: Case, **cells: Any) -> Any:
        statement, values = insertion(case.id, case.digest, **cells)
        return self.revision(self._database.run(statement, *values)[0]["number"])
