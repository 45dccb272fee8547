"""A case as the browser has it. Masks travel as runs, and points as [i, j, k], as the screen lays the image out."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from pydantic import Field

from lungseg_app.errors import InputError
from lungseg_app.formats import report
from lungseg_app.imaging import Mask
from lungseg_app.imaging.orientation import Axial
from lungseg_app.imaging.runs import from_runs, to_runs
from lungseg_app.labelling.adjudication import DRAFT
from lungseg_app.labelling.courses import change_of, missing_from
from lungseg_app.labelling.follow_up import Baseline
from lungseg_app.labelling.lesions import warning_on
from lungseg_app.labelling.workspace import Workspace
from lungseg_app.measurements import MAX_DESCRIBED, Lesion, records_of
from lungseg_app.measurements.records import LesionRecord
from lungseg_app.models.prompts import Point, Prompt, check_prompt
from lungseg_app.server.params import ClickParams, FrameParams
from lungseg_app.store.cases import Case
from lungseg_app.store.revisions import Proposed, Reading


class Shown(FrameParams):
    """``records`` are those of the last reply, with the attributes and pairings that the reader has set in them."""

    runs: list[int]
    started_from: int | None
    records: list[LesionRecord] = Field([], max_length=MAX_DESCRIBED)


class Clicked(Shown, ClickParams):
    pass


def _origin(revision: Proposed | Reading) -> str:
    if isinstance(revision, Proposed):
        return f"Proposal: {revision.maker}"
    return f"{'Unapproved choices' if revision.tag == DRAFT else 'Reading'} of {revision.reader}"


class Screen:
    def __init__(self, workspace: Workspace, case: Case, reader: str) -> None:
        self._workspace, self._case, self._reader = workspace, case, reader
        self.image = workspace.cases.image(case)
        self._layout = Axial.on_screen(self.image)
        self.geometry = self._layout.turn_image(self.image).geometry

    def mask(self, shown: Shown) -> Mask:
        voxels = self._layout.turn_back(from_runs(shown.runs, self.geometry).voxels)
        return Mask(np.ascontiguousarray(voxels), self.image.geometry)

    def prompt(self, clicked: Clicked) -> Prompt:
        check_prompt(prompt := clicked.prompt(self.geometry), self.geometry)
        return prompt.mapped(self._layout.turn_point_back)

    def start(self, number: int | None) -> Proposed | Reading | None:
        return self._workspace.labels.numbered(self._case, number, self._reader) if number else None

    def checked(self, records: Sequence[LesionRecord]) -> tuple[LesionRecord, ...]:
        if not all(record.fits(self.image.voxels.shape) for record in records):
            raise InputError("a lesion's record is not of this image; open the case again")
        return tuple(records)

    def records(self, shown: Shown) -> tuple[LesionRecord, ...]:
        return self.checked(shown.records) or self._workspace.lesions.records(
            self._case, self.start(shown.started_from)
        )

    def edited(self, mask: Mask, shown: Shown) -> dict[str, Any]:
        """For a mask that was made from the one that is ``shown``."""
        return self._reply(mask, self.start(shown.started_from), self.records(shown))

    def revision(self, revision: Proposed | Reading, records: Sequence[LesionRecord] = ()) -> dict[str, Any]:
        """To start from, with its own records unless the reader brings some."""
        mask, reading = self._workspace.labels.mask(self._case, revision), isinstance(revision, Reading) and revision
        return self._reply(mask, revision, records or self._workspace.lesions.records(self._case, revision)) | {
            "revision": revision.number,
            "checked": mask.labelled_frames if reading and self._case.is_clip else (),
            "origin": _origin(revision),
            "read": bool(reading and reading.tag != DRAFT),
        }

    def _reply(self, mask: Mask, start: Proposed | Reading | None, records: Sequence[LesionRecord]) -> dict[str, Any]:
        workspace, case = self._workspace, self._case
        lesions = workspace.lesions.measured(case, replace(mask, frames=None), start, records)
        baseline = workspace.follow_up.baseline(case)
        return {
            "runs": to_runs(Mask(self._layout.turn(mask.voxels), self.geometry)),
            "lesions": [
                self._listed(each) | {"change": str(change_of(workspace, case, baseline, each))} for each in lesions
            ],
            "records": records_of(lesions, mask, records),
            "possible": list(map(self._listed, workspace.lesions.possible(case, mask, start))),
            "warning": warning_on(start),
            "baseline": baseline and self._earlier(baseline, lesions),
        }

    def _point(self, index: Point) -> list[int]:
        return self._layout.turn_point(np.array(index))[::-1].tolist()

    def _listed(self, lesion: Lesion) -> dict[str, Any]:
        return (row := lesion.row()) | {"at": self._point(lesion.at), "described": report.described(row)}

    def _earlier(self, baseline: Baseline, lesions: list[Lesion]) -> dict[str, Any]:
        dates, missing = self._workspace.cases.timelines.dates, dict(missing_from(baseline, lesions))
        return {
            **{"case": baseline.case, "date": dates[baseline.case], "problem": baseline.problem},
            "lesions": [
                {
                    **{"number": track.number, "case": track.case, "date": dates[track.case], "centre": track.centre},
                    **{"diameter": track.diameter, "at": track.place and self._point(track.place)},
                    "missing": missing[track].words if track in missing else None,
                }
                for track in baseline.tracks
            ],
        }
