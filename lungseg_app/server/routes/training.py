"""Training runs, and the versions that they make."""

from dataclasses import asdict
from datetime import datetime
from typing import Annotated, Any

from fastapi import APIRouter, Query, Response

from lungseg_app.errors import NotFoundError
from lungseg_app.labelling import proof
from lungseg_app.labelling.new_labels import AUTOMATIC
from lungseg_app.models import catalogue
from lungseg_app.server.params import TrainParams
from lungseg_app.server.routes import Admin, App, as_picture
from lungseg_app.store import training_status
from lungseg_app.store.training_status import Status

router = APIRouter()


def as_task(status: Status) -> dict[str, Any]:
    """As MONAI Label describes a run. Slicer reads the last of ``details``, so there must be one."""
    times = {"start_ts": status.started, "end_ts": status.ended}
    return {
        "id": f"{status.started:.3f}",
        "status": status.state,
        "request": {"model": status.model},
        **{key: when and f"{datetime.fromtimestamp(when):%Y-%m-%d %H:%M:%S}" for key, when in times.items()},
        "details": [status.outcome or status.doing],
        "outcome": status.outcome,
    }


@router.post("/train/{model}")
def train(app: App, _: Admin, model: str, params: TrainParams | None = None) -> dict[str, Any]:
    return as_task(
        app.train({"model": catalogue.kind_named(model).name, **(params or TrainParams()).model_dump()})["run"]
    )


@router.get("/train/")
def status(app: App, check_if_running: bool = False) -> dict[str, Any]:
    if found := (training_status.running if check_if_running else training_status.latest)(app.workspace.database):
        return as_task(found)
    raise NotFoundError("no training is going on")


@router.delete("/train/")
def stop(app: App, _: Admin) -> dict[str, Any]:
    stopped = training_status.stop(app.workspace.database)
    return as_task(stopped) if stopped else {}


@router.put("/train/automatic")
def automatic(app: App, _: Admin, after: Annotated[int, Query(ge=0, le=1_000_000)]) -> dict[str, int]:
    app.workspace.database.set_setting(AUTOMATIC, after)
    return {"after": after}


@router.get("/versions/{model}")
def versions(app: App, model: str) -> list[dict[str, Any]]:
    return list(map(asdict, app.workspace.versions.all(catalogue.kind_named(model).name)))


@router.post("/versions/{model}/promote")
def promote(app: App, _: Admin, model: str, version: int) -> dict[str, int]:
    app.workspace.versions.promote(catalogue.kind_named(model).name, version)
    return {"live": version}


@router.post("/versions/{model}/roll-back")
def roll_back(app: App, _: Admin, model: str, live: int | None = None) -> dict[str, int]:
    return {"live": app.workspace.versions.roll_back(catalogue.kind_named(model).name, live)}


@router.get("/versions/{model}/{version}/changes")
def changes(app: App, model: str, version: int) -> dict[str, Any]:
    return proof.report(app.workspace, catalogue.kind_named(model).name, version)


@router.get("/versions/{model}/{version}/picture")
def change_picture(app: App, model: str, version: int, image: str) -> Response:
    return as_picture(proof.picture(app.workspace, catalogue.kind_named(model).name, version, image))
