"""What the OHIF mode calls. The browser always sends the mask that it shows, and says what that started from."""

from dataclasses import replace
from functools import reduce
from typing import Any

from fastapi import APIRouter, Response
from pydantic import BaseModel, Field

from lungseg_app.errors import NotFoundError
from lungseg_app.formats.overlay import close_up
from lungseg_app.imaging import Modality
from lungseg_app.labelling.notices import described, names
from lungseg_app.labelling.strategies import DEFAULT
from lungseg_app.measurements import MAX_DESCRIBED
from lungseg_app.measurements.records import LesionRecord
from lungseg_app.models.correction import correct_in_place, without_lesion
from lungseg_app.server.params import InferParams, NextParams
from lungseg_app.server.routes import App, Caller, Study, as_picture, require
from lungseg_app.server.screen import Clicked, Screen, Shown
from lungseg_app.store.cases import Case
from lungseg_app.store.revisions import Submission
from lungseg_app.store.users import User

router = APIRouter(prefix="/viewer")


class Submitted(Shown):
    approve: bool = False
    seconds: float = Field(ge=0, le=1e9)
    clicks: int = Field(ge=0, le=1e9)


class Opened(BaseModel):
    revision: int | None = None


class Segmented(InferParams):
    records: list[LesionRecord] = Field([], max_length=MAX_DESCRIBED)


def _standing(app: App, case: Case, user: User) -> dict[str, Any]:
    record = app.workspace.labels.record(case, user.name)
    return {
        "state": record.standing.state,
        "described": described(record.standing),
        "blind": record.is_blind,
        "reading": record.opens_with and record.opens_with.number,
        "seen": record.last_change,
        "held_by": names(app.workspace.other_holders(case, user.name)),
    }


def next_study(
    app: App, strategy: str, user: User, modality: Modality | None, other_than: Case | None = None
) -> dict[str, str | None]:
    """Or why there is none."""
    if case := app.case_queue.next_case(strategy, user.name, other_than, modality):
        return {"study": case.study_uid}
    study, message = app.workspace.labels.study, "No other case is waiting." if other_than else "No case is waiting."
    if held := app.case_queue.held_by_others(strategy, user.name, modality):
        holders = "other readers" if study.readers > 1 else names(sorted(set().union(*held.values())))
        message = f"Every other case is with {holders}."
    return {"study": None, "message": "The study is locked." if study.locked else message}


@router.post("/{study}/next")
def next_case(app: App, user: Caller, case: Study, params: NextParams, review: bool = False) -> dict[str, str | None]:
    return next_study(app, "review" if review else DEFAULT, user, params.only, case)


@router.post("/{study}/open")
def open_case(app: App, user: Caller, case: Study, opened: Opened) -> dict[str, Any]:
    """Holds the case. ``start`` is the revision that was asked for, or else the case's reading if it has one."""
    workspace, screen = app.workspace, Screen(app.workspace, case, user.name)
    standing, study = _standing(app, case, user), workspace.labels.study
    start = screen.start(opened.revision or standing["reading"])
    workspace.handouts.hold(case, user.name)
    return {
        **{"id": case.id, "name": case.modality.label, "clip": case.is_clip, "reviewer": user.has("reviewer")},
        **{"unit": screen.geometry.unit, "pixel": screen.geometry.voxel_size[2], "locked": study.locked},
        **{"attributes": study.attributes_for(case.modality), "without_model": study.without_model},
        **{"standing": standing, "start": start and screen.revision(start)},
    }


@router.post("/{study}/standing")
def standing(app: App, user: Caller, case: Study) -> dict[str, Any]:
    return _standing(app, case, user)


@router.get("/{study}/earlier")
def earlier(app: App, case: Study, lesion: int) -> Response:
    """The lesion in the last of the patient's scans that showed it."""
    baseline = app.workspace.follow_up.baseline(case)
    if not (track := next((each for each in (baseline.tracks if baseline else ()) if each.number == lesion), None)):
        raise NotFoundError(f"no scan before {case.id!r} has a lesion {lesion}")
    return as_picture(close_up(*app.workspace.follow_up.earlier(track))[1])


@router.post("/{study}/segment")
def segment(app: App, user: Caller, case: Study, params: Segmented) -> dict[str, Any]:
    """Lesions that are proposed again keep their ``records``."""
    screen = Screen(app.workspace, case, user.name)
    records = screen.checked(params.records)
    return screen.revision(app.workspace.proposals.make(case, sensitivity=params.sensitivity), records)


@router.post("/{study}/measure")
def measure(app: App, user: Caller, case: Study, shown: Shown) -> dict[str, Any]:
    screen = Screen(app.workspace, case, user.name)
    return screen.edited(screen.mask(shown), shown)


@router.post("/{study}/click")
def click(app: App, user: Caller, case: Study, clicked: Clicked) -> dict[str, Any]:
    app.workspace.proposals.check_allowed()
    screen, model = Screen(app.workspace, case, user.name), app.workspace.models.suited_to(case.modality).segmenter
    mask = screen.mask(clicked)
    correct_in_place(model, screen.image, mask.voxels, screen.prompt(clicked), clicked.frames(case) or ())
    return screen.edited(mask, clicked)


@router.post("/{study}/delete")
def delete(app: App, user: Caller, case: Study, clicked: Clicked) -> dict[str, Any]:
    """The whole lesion at each ``background`` point."""
    screen = Screen(app.workspace, case, user.name)
    return screen.edited(reduce(without_lesion, screen.prompt(clicked).outside, screen.mask(clicked)), clicked)


@router.post("/{study}/submit")
def submit(app: App, user: Caller, case: Study, shown: Submitted) -> dict[str, Any]:
    """With ``approve``, it is a reviewer's edit."""
    require(user, "reviewer" if shown.approve else "annotator")
    screen, effort = (
        Screen(app.workspace, case, user.name),
        shown.model_dump(include={"started_from", "seconds", "clicks"}),
    )
    submission = Submission(
        reader=user.name, role=user.role, approves=shown.approve, lesions=screen.records(shown), **effort
    )
    receipt = app.workspace.submit(case, replace(screen.mask(shown), frames=shown.frames(case)), submission)
    return {
        **{"revision": receipt.reading.number, "counts": receipt.counts, "blind": receipt.reading.blind},
        **{"message": receipt.message, "standing": _standing(app, case, user)},
    }


@router.post("/{study}/skip")
def skip(app: App, user: Caller, case: Study) -> None:
    app.workspace.handouts.release(case, user.name, skipped=True)
