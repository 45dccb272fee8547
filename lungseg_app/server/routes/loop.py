"""Connecting, and asking for the next case."""

from typing import Any

from fastapi import APIRouter

from lungseg_app.server.params import NextParams
from lungseg_app.server.routes import App, Caller
from lungseg_app.server.routes.datastore import image_info

router = APIRouter()


@router.get("/info/")
def info(app: App, user: Caller) -> dict[str, Any]:
    found = app.info()
    if user.has("admin"):
        found["datastore"]["problems"] = app.problems()
    return found


@router.post("/activelearning/{strategy}")
def next_sample(app: App, user: Caller, strategy: str, params: NextParams | None = None) -> dict[str, Any]:
    sample = app.next_sample({"strategy": strategy, "reader": user.name, "only": params and params.only})
    return sample and image_info(app, user, sample["id"])
