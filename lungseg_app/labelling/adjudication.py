"""Settling a case that its readers differ on, lesion by lesion."""

from collections.abc import Sequence
from itertools import cycle
from typing import Any

import numpy as np

from lungseg_app.errors import ConflictError, InputError, NotFoundError
from lungseg_app.evaluation.consensus import SharedLesion
from lungseg_app.formats.overlay import READER_COLOURS, outlines_picture
from lungseg_app.imaging import Mask
from lungseg_app.imaging.orientation import Axial, slice_numbers
from lungseg_app.labelling.comparison import close_to
from lungseg_app.labelling.notices import Receipt
from lungseg_app.labelling.panel import MAJORITY, NOBODY, start_of
from lungseg_app.labelling.workspace import Workspace
from lungseg_app.store.cases import Case
from lungseg_app.store.revisions import FINAL, Reading, Submission
from lungseg_app.store.standing import Standing
from lungseg_app.store.users import User

# The tag of a reviewer's choices that they go on to edit.
DRAFT = "adjudication"
MAX_LESIONS = 300


def contenders(standing: Standing) -> list[Reading]:
    """Each reader's latest, of the blind readings or the label, and of those that dispute it."""
    if standing.is_open:
        return []
    first = standing.blind if len(standing.blind) > 1 else standing.succession[-1:]
    return list({reading.reader: reading for reading in (*first, *standing.rivals)}.values())


class Adjudication:
    def __init__(self, workspace: Workspace, case: Case) -> None:
        self._workspace, self._case, self._record = workspace, case, workspace.labels.record(case)
        self._readings = contenders(self._record.standing)
        if len(self._readings) < 2:
            raise ConflictError(f"{case.id!r} has no readings to be set side by side")
        self._panel = workspace.blind_reading.panel(case, self._readings)
        self._layout = Axial.on_screen(self._panel.image)
        if self._panel.frames == ():
            raise ConflictError("the readers checked no frame in common, so choose or edit one whole reading")
        if len(self._panel.lesions) > MAX_LESIONS:
            raise ConflictError(f"there are over {MAX_LESIONS} lesions, so choose or edit one whole reading")

    def overview(self) -> dict[str, Any]:
        """A choice is a reader's position, or one of ``MAJORITY`` and ``NOBODY``."""
        study, colours = self._workspace.labels.study, ("#{:02x}{:02x}{:02x}".format(*rgb) for rgb in READER_COLOURS)
        return {
            **{"id": self._case.id, "clip": self._case.is_clip, "seen": self._record.last_change, "rule": study.rule},
            "readers": [{"name": r.reader, "colour": colour} for r, colour in zip(self._readings, cycle(colours))],
            "slices": list(slice_numbers(self._panel.image)),
            "lesions": [
                {"number": number, "dice": lesion.least_dice, "agreed": lesion.least_dice >= study.min_dice}
                | self._described(lesion)
                for lesion, number in zip(self._panel.lesions, self._panel.numbers, strict=True)
            ],
        }

    def _described(self, lesion: SharedLesion) -> dict[str, Any]:
        areas = self._layout.turn(np.sum(lesion.outlines, axis=0)).sum(axis=(1, 2))
        first, pieces = self._layout.turn_window(lesion.window)[0].start, self._panel.pieces
        largest = (next(iter(pieces(lesion, position)), None) for position in range(len(self._readings)))
        return {
            **{"first": first, "last": first + len(areas) - 1, "section": first + int(areas.argmax())},
            "has_majority": bool(self._panel.outline(lesion, MAJORITY).any()),
            "marks": [e and {"diameter": e.diameter, "unit": e.unit, "attributes": e.attributes} for e in largest],
        }

    def picture(self, position: int, section: int, choice: int) -> np.ndarray:
        """All readers' outlines, and the chosen one filled in."""
        panel = self._panel
        if not (0 <= position < len(panel.lesions) and 0 <= section < self._layout.shape[0]):
            raise NotFoundError(f"{self._case.id!r} has no such lesion, slice or frame")
        lesion, chosen = panel.lesions[position], Mask.empty(panel.image.geometry)
        chosen.voxels[lesion.window] = panel.outline(lesion, self._checked(choice))
        window = close_to(self._layout.turn_window(lesion.window)[1:], self._layout.shape[1:])
        return outlines_picture(panel.image, panel.masks, chosen, section, window)

    def _checked(self, choice: int) -> int:
        if choice not in (MAJORITY, NOBODY, *range(len(self._readings))):
            raise InputError(f"expected a choice from {NOBODY} to {len(self._readings) - 1}, got {choice}")
        return choice

    def settle(self, choices: Sequence[int], seen: int, reviewer: User, as_draft: bool) -> Receipt:
        """A draft counts for nothing, and is what the reviewer then edits in the viewer."""
        panel, workspace = self._panel, self._workspace
        if len(choices) != len(panel.lesions):
            raise ConflictError(f"expected a choice for each of {len(panel.lesions)} lesions; look at the case again")
        attributes = workspace.labels.study.attributes_for(self._case.modality)
        mask, records = panel.merged(list(map(self._checked, choices)), attributes)
        names = {MAJORITY: "the majority", NOBODY: "nobody", **dict(enumerate(r.reader for r in self._readings))}
        submission = Submission(
            reader=reviewer.name,
            role=reviewer.role,
            started_from=start_of(self._readings),
            tag=DRAFT if as_draft else FINAL,
            approves=not as_draft,
            lesions=records,
            info={
                "outlines": {str(number): names[choice] for number, choice in zip(panel.numbers, choices, strict=True)}
            },
        )
        return workspace.add(self._case, mask, submission, seen=seen)
