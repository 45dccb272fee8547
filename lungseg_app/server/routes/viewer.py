"""What the OHIF mode calls. The browser always sends the mask that it shows, and says what that started from.

Masks travel as runs, and points as [i, j, k], both on the image as the screen lays it out.
"""

from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np
from fastapi import APIRouter
from pydantic import BaseModel, Field

from lungseg_app.formats import report
from lungseg_app.imaging import Mask, Modality
from lungseg_app.imaging.orientation import Axial
from lungseg_app.imaging.runs import from_runs, to_runs
from lungseg_app.labelling.notices import described, names
from lungseg_app.labelling.strategies import DEFAULT
from lungseg_app.labelling.workspace import Workspace
from lungseg_app.measurements import Lesion
from lungseg_app.models.correction import correct, without_lesion
from lungseg_app.models.prompts import Prompt, check_prompt
from lungseg_app.server.params import ClickParams, FrameParams, InferParams, NextParams
from lungseg_app.server.routes import App, Caller, Study, require
from lungseg_app.store.cases import Case
from lungseg_app.store.revisions import Proposed, Reading, Submission
from lungseg_app.store.users import User

router = APIRouter(prefix="/viewer")


class Shown(FrameParams):
    runs: list[int]
    started_from: int | None


class Clicked(Shown, ClickParams):
    pass


class Submitted(Shown):
    approve: bool = False
    seconds: float = Field(ge=0, le=1e9)
    clicks: int = Field(ge=0, le=1e9)


class Opened(BaseModel):
    revision: int | None = None


class _Screen:
    """Between a case's own grid and the browser's."""

    def __init__(self, workspace: Workspace, case: Case) -> None:
        self._workspace, self._case, self.image = workspace, case, workspace.cases.image(case)
        self._layout = Axial.on_screen(self.image)
        self.geometry = self._layout.turn_image(self.image).geometry

    def mask(self, shown: Shown) -> Mask:
        voxels = self._layout.turn_back(from_runs(shown.runs, self.geometry).voxels)
        return Mask(np.ascontiguousarray(voxels), self.image.geometry)

    def prompt(self, clicked: Clicked) -> Prompt:
        check_prompt(prompt := clicked.prompt(self.geometry), self.geometry)
        return prompt.mapped(self._layout.turn_point_back)

    def start(self, number: int | None) -> Proposed | Reading | None:
        return self._workspace.labels.numbered(self._case, number) if number else None

    def reply(self, mask: Mask, start: Proposed | Reading | None) -> dict[str, Any]:
        proposals, runs = self._workspace.proposals, to_runs(Mask(self._layout.turn(mask.voxels), self.geometry))
        return {
            "runs": runs,
            "lesions": list(map(self._listed, proposals.lesions(self._case, replace(mask, frames=None), start))),
            "possible": list(map(self._listed, proposals.possible(self._case, mask, start))),
        }

    def _listed(self, lesion: Lesion) -> dict[str, Any]:
        at, row = self._layout.turn_point(np.array([lesion.k, lesion.j, lesion.i]))[::-1].tolist(), lesion.row()
        return row | {"at": at, "described": report.described(row)}

    def revision(self, revision: Proposed | Reading) -> dict[str, Any]:
        """To start from."""
        mask, is_read = self._workspace.labels.mask(self._case, revision), isinstance(revision, Reading)
        return self.reply(mask, revision) | {
            "revision": revision.number,
            "checked": mask.labelled_frames if is_read and self._case.is_clip else (),
            "origin": f"Reading of {revision.reader}"
            if isinstance(revision, Reading)
            else f"Proposal: {revision.maker}",
            "read": is_read,
        }


def _standing(app: App, case: Case, user: User) -> dict[str, Any]:
    record, holders = app.workspace.labels.record(case), app.workspace.handouts.holders().get(case.id, {})
    standing = record.standing
    return {
        "state": standing.state,
        "described": described(standing),
        "reading": standing.opens_with and standing.opens_with.number,
        "seen": record.last_change,
        "held_by": names(name for name in holders if name != user.name),
    }


def next_study(
    app: App, strategy: str, user: User, modality: Modality | None, other_than: Case | None = None
) -> dict[str, str | None]:
    """Or why there is none."""
    if case := app.case_queue.next_case(strategy, user.name, other_than, modality):
        return {"study": case.study_uid}
    if held := app.case_queue.held_by_others(strategy, user.name, modality):
        return {"study": None, "message": f"Every other case is with {names(sorted(set().union(*held.values())))}."}
    return {"study": None, "message": "No other case is waiting." if other_than else "No case is waiting."}


@router.post("/{study}/next")
def next_case(app: App, user: Caller, case: Study, params: NextParams, review: bool = False) -> dict[str, str | None]:
    return next_study(app, "review" if review else DEFAULT, user, params.only, case)


@router.post("/{study}/open")
def open_case(app: App, user: Caller, case: Study, opened: Opened) -> dict[str, Any]:
    """Holds the case. ``start`` is the revision that was asked for, or else the case's reading if it has one."""
    workspace, screen = app.workspace, _Screen(app.workspace, case)
    standing = _standing(app, case, user)
    start = screen.start(opened.revision or standing["reading"])
    workspace.handouts.hold(case, user.name)
    return {
        **{"id": case.id, "name": case.modality.label, "clip": case.is_clip, "reviewer": user.has("reviewer")},
        **{"unit": screen.geometry.unit, "pixel": screen.geometry.voxel_size[2]},
        **{"standing": standing, "start": start and screen.revision(start)},
    }


@router.post("/{study}/standing")
def standing(app: App, user: Caller, case: Study) -> dict[str, Any]:
    return _standing(app, case, user)


@router.post("/{study}/segment")
def segment(app: App, case: Study, params: InferParams) -> dict[str, Any]:
    return _Screen(app.workspace, case).revision(app.workspace.proposals.make(case, sensitivity=params.sensitivity))


@router.post("/{study}/click")
def click(app: App, case: Study, clicked: Clicked) -> dict[str, Any]:
    """Without clicks this only measures."""
    screen, model = _Screen(app.workspace, case), app.workspace.models.suited_to(case.modality).segmenter
    mask = correct(
        model, screen.image, screen.mask(clicked), screen.prompt(clicked), checked=clicked.frames(case) or ()
    )
    return screen.reply(mask, screen.start(clicked.started_from))


@router.post("/{study}/delete")
def delete(app: App, case: Study, clicked: Clicked) -> dict[str, Any]:
    """The whole lesion at each ``background`` point."""
    screen = _Screen(app.workspace, case)
    mask = reduce(without_lesion, screen.prompt(clicked).outside, screen.mask(clicked))
    return screen.reply(mask, screen.start(clicked.started_from))


@router.post("/{study}/submit")
def submit(app: App, user: Caller, case: Study, shown: Submitted) -> dict[str, Any]:
    """With ``approve``, it is a reviewer's edit."""
    require(user, "reviewer" if shown.approve else "annotator")
    mask = replace(_Screen(app.workspace, case).mask(shown), frames=shown.frames(case))
    effort = shown.model_dump(include={"started_from", "seconds", "clicks"})
    receipt = app.workspace.submit(
        case, mask, Submission(reader=user.name, role=user.role, approves=shown.approve, **effort)
    )
    facts = {"revision": receipt.reading.number, "counts": receipt.counts, "message": receipt.message}
    return facts | {"standing": _standing(app, case, user)}


@router.post("/{study}/skip")
def skip(app: App, user: Caller, case: Study) -> None:
    app.workspace.handouts.release(case, user.name, skipped=True)
