"""A reader at a case through Slicer or a script. These do not say what a mask started from, so the handout does."""

import sqlite3
import time
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from lungseg_app.errors import ConflictError, InputError, NotFoundError
from lungseg_app.imaging import Mask
from lungseg_app.labelling.notices import Receipt
from lungseg_app.labelling.workspace import Workspace
from lungseg_app.measurements.records import Point
from lungseg_app.models.catalogue import AUTO
from lungseg_app.models.model import DEFAULT_SENSITIVITY
from lungseg_app.store.checked_frames import frame_digests, from_file, repainted, with_checked_frames
from lungseg_app.store.handouts import Handout
from lungseg_app.store.revisions import Proposed, Reading, Submission


class ReaderSession:
    """``start`` is the revision that the reader was last sent, if any. A reply that ``sends`` no mask leaves it."""

    def __init__(self, workspace: Workspace, name: str, reader: str, sends: bool = True) -> None:
        self._workspace, self._reader, self._sends = workspace, reader, sends
        self.case = workspace.cases.get(name)
        self._handout = handout = workspace.handouts.get(self.case, reader)
        sent = workspace.labels.revision(handout.revision)
        self._mask_is_stale = bool(sent and sent.image_digest != self.case.digest)
        if self._mask_is_stale:
            self._handout = replace(handout, revision=None, frame_digests=(), touched=(), clicks=0)
        self.record = workspace.labels.record(self.case, reader)
        self.start = self.record.find(self._handout.revision)

    def check_image(self, for_a_label: bool = False) -> None:
        """Clients name a case by its id alone. If its file was replaced after they got it, they mean another image.

        One that reads the images from the folder itself is known only by the last mask that it was sent.
        """
        given = self._handout.image_digest
        if given != self.case.digest if given else for_a_label and self._mask_is_stale:
            raise ConflictError(f"the image of {self.case.id!r} was replaced after you opened it; open the case again")

    def send(self, revision: Proposed | Reading) -> Mask:
        if self._sends:
            self._workspace.handouts.note_mask(self.case, self._reader, revision.number)
        self.start, self._handout = revision, Handout(revision=revision.number)
        return self._workspace.labels.mask(self.case, revision)

    def send_reading(self) -> Mask:
        if not (reading := self.record.opens_with):
            raise NotFoundError("no label has been submitted for this image")
        return self.send(reading)

    def first_look(self, model: str, sensitivity: float) -> Mask:
        """A proposal. Slicer asks for one on whatever it opens, so a case that came for its reading gives that."""
        wanted = self._handout.wants_reading and self._handout.is_held
        if self._workspace.labels.study.without_model and not (wanted and self.record.opens_with):
            return self._send_blank()
        reading = self.record.opens_with if wanted else None
        return self.send(reading or self._workspace.proposals.make(self.case, model, sensitivity))

    def _send_blank(self) -> Mask:
        self.start, self._handout = None, Handout()
        self.sent_correction(mask := Mask.empty(self._workspace.cases.image(self.case).geometry), ())
        return mask

    def starting_mask(self) -> Mask:
        """What clicks without a mask apply to. A reader who has been sent none is sent the label or latest proposal."""
        if self.start:
            return self._workspace.labels.mask(self.case, self.start)
        record = self.record
        asked = record.proposal.maker.sensitivity if record.proposal else None
        sensitivity = DEFAULT_SENSITIVITY if asked is None else asked
        try:
            return self.send(record.opens_with or self._workspace.proposals.make(self.case, AUTO, sensitivity))
        except InputError:
            # A reader may see a lesion where no lung was found.
            return Mask.empty(self._workspace.cases.image(self.case).geometry)

    def _start_with_frames(self) -> Mask | None:
        if not self.start:
            return None
        mask = self._workspace.labels.mask(self.case, self.start)
        return replace(mask, frames=mask.labelled_frames) if isinstance(self.start, Reading) else mask

    def touched(self, uploaded: Mask | None) -> set[int]:
        """The frames of a clip that the reader has worked in. Slicer's clicks come without a mask, and undo that."""
        if not (self.case.is_clip and uploaded):
            return set()
        start = self._start_with_frames() or Mask.empty(uploaded.geometry)
        return repainted(uploaded, self._handout.frame_digests or frame_digests(start)).union(self._handout.touched)

    def protected(self, uploaded: Mask | None) -> set[int]:
        """The frames that only a click in them may change."""
        start = self._start_with_frames() if self.case.is_clip else None
        return self.touched(uploaded).union(start.frames or () if start else ())

    def sent_correction(self, mask: Mask, touched: Collection[int], clicks: int = 0) -> None:
        digests, touched = (frame_digests(mask), touched) if self.case.is_clip else ([], ())
        number = self._handout.revision
        if self._sends:
            self._workspace.handouts.note_mask(
                self.case, self._reader, number, digests, touched, clicks or self._handout.clicks
            )

    def submit(
        self,
        mask: Mask,
        submission: Submission,
        received: Path,
        checked: tuple[int, ...] | None,
        ratings: Mapping[Point, Mapping[str, str]],
    ) -> Receipt:
        """The handout fills in what the ``submission`` and the ``checked`` frames leave out."""
        handout, labels, lesions = self._handout, self._workspace.labels, self._workspace.lesions
        if submission.started_from and (not self.start or submission.started_from != self.start.number):
            self.start = labels.numbered(self.case, submission.started_from, self._reader)
            self._handout = Handout(revision=self.start.number)
        submission = replace(
            submission,
            started_from=self._handout.revision,
            seconds=time.time() - handout.opened if handout.is_held else None,
            clicks=handout.clicks,
            lesions=lesions.rated(self.case, mask, lesions.records(self.case, self.start), ratings) if ratings else (),
        )
        frames = self._checked(mask) if self.case.is_clip and checked is None else checked
        receipt = self._workspace.submit(self.case, replace(mask, frames=frames), submission, received)
        # What the reader has before them now is their own reading.
        with suppress(sqlite3.OperationalError):
            self._workspace.handouts.note_mask(self.case, self._reader, receipt.reading.number)
        return receipt

    def _checked(self, mask: Mask) -> tuple[int, ...] | None:
        if mask.frames and not isinstance(self.start, Reading):
            return from_file(mask, self._workspace.label(self.case)).frames
        start = self._start_with_frames() or (Mask.empty(mask.geometry) if self._handout.frame_digests else None)
        return with_checked_frames(mask, start, self._handout.frame_digests, self._handout.touched).frames
