"""Connecting, and asking for the next case."""

from typing import Any

from fastapi import APIRouter

from lungseg_app.labelling.notices import described
from lungseg_app.server.params import NextParams
from lungseg_app.server.routes import App, Caller
from lungseg_app.server.routes.datastore import image_info
from lungseg_app.store.reader_study import ReaderStudy
from lungseg_app.store.record import Record

router = APIRouter()


@router.get("/info/")
def info(app: App, user: Caller) -> dict[str, Any]:
    found = app.info()
    if user.has("admin"):
        found["datastore"]["problems"] = app.problems()
    return found


@router.post("/activelearning/{strategy}")
def next_sample(app: App, user: Caller, strategy: str, params: NextParams | None = None) -> dict[str, Any]:
    if not (sample := app.next_sample({"strategy": strategy, "reader": user.name, "only": params and params.only})):
        return {}
    info, case = image_info(app, user, sample["id"]), app.workspace.cases.get(sample["id"])
    if info["path"]:
        app.workspace.handouts.note_image(case, user.name)
    # Slicer shows nothing of this reply but the name that it gives the volume, which it takes from PatientID.
    if notice := _notice(app.workspace.labels.record(case), app.workspace.labels.study):
        info["PatientID"] = f"{case.id} ({notice})"
    return info


def _notice(record: Record, study: ReaderStudy) -> str | None:
    if not record.standing.is_open:
        return described(record.standing)
    if words := ["blind reading"] * record.is_blind + ["without the model"] * study.without_model:
        return ", ".join(words)
    if record.proposal and record.proposal.warning:
        return "does not look like lung ultrasound"
    return str(record.proposal.maker) if record.proposal and record.proposal.maker.carried_from else None
