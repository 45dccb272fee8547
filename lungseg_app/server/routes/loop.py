"""Connecting, asking for the next case, and training."""

import threading
from typing import Annotated, Any

from fastapi import APIRouter, Header, Response
from fastapi.responses import JSONResponse, RedirectResponse
from monailabel.utils.async_tasks import utils as background

from lungseg_app import retraining
from lungseg_app.errors import ConflictError, NotFoundError
from lungseg_app.server.params import TrainParams
from lungseg_app.server.routes import Admin, App, Caller
from lungseg_app.server.routes.datastore import image_info

router = APIRouter()
_starting = threading.Lock()


@router.get("/")
def home(app: App, accept: Annotated[str, Header()] = "") -> Response:
    return (
        RedirectResponse("/ohif/")
        if "text/html" in accept
        else JSONResponse({"name": app.name, "version": app.version})
    )


@router.get("/info/")
def info(app: App, user: Caller) -> dict[str, Any]:
    found = app.info()
    if user.has("admin"):
        found["datastore"]["problems"] = app.workspace.problems()
    return found


@router.post("/activelearning/{strategy}")
def next_sample(app: App, user: Caller, strategy: str) -> dict[str, Any]:
    sample = app.next_sample({"strategy": strategy, "reader": user.name})
    return sample and image_info(app, user, sample["id"])


def _running() -> dict[str, Any] | None:
    return next((task for task in background.tasks("train") if task["status"] in ("SUBMITTED", "RUNNING")), None)


@router.post("/train/{model}")
def train(app: App, _: Admin, model: str, params: TrainParams | None = None) -> dict[str, Any]:
    """The run gets a process of its own, which builds the app again and calls the train task."""
    retraining.labelled(app.workspace, model)
    with _starting:
        if _running():
            raise ConflictError("a training run is going on; wait for it or stop it")
        retraining.publish(app.workspace, retraining.Status(model))
        return background.run_background_task({"model": model, **(params or TrainParams()).model_dump()}, "train")


@router.get("/train/")
def training_status(app: App, check_if_running: bool = False) -> dict[str, Any]:
    task = _running() if check_if_running else next(reversed(background.tasks("train")), None)
    if task is None:
        raise NotFoundError("no training is going on")
    status = retraining.status(app.workspace)
    return task | {"details": list(task.get("details", ())), "outcome": status and status.outcome}


@router.delete("/train/")
def stop_training(app: App, _: Admin) -> dict[str, Any]:
    if task := background.stop_background_task("train"):
        outcome = "Training was stopped, and the live version is unchanged"
        retraining.publish(app.workspace, retraining.Status(task["request"]["model"], outcome=outcome))
    return task or {}
