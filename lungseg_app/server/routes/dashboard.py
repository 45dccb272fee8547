"""The dashboard's page and what it calls."""

import threading
from pathlib import Path
from typing import Annotated, Any

from fastapi import APIRouter, Header, Query, Response
from fastapi.responses import FileResponse, JSONResponse

from lungseg_app.errors import NotFoundError
from lungseg_app.imaging import Modality
from lungseg_app.labelling import summary
from lungseg_app.labelling.strategies import DEFAULT
from lungseg_app.labelling.thumbnails import thumbnail_of
from lungseg_app.server.routes import App, Caller
from lungseg_app.server.routes.viewer import next_study

router = APIRouter()
_FILES = {path.name: path for path in (Path(__file__).parents[1] / "dashboard").iterdir()}
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'",
    "Cache-Control": "no-cache",
}
# A page asks for many thumbnails at once, and each may have a whole scan to read.
_drawing = threading.Lock()


@router.get("/")
def home(app: App, accept: Annotated[str, Header()] = "") -> Response:
    if "text/html" in accept:
        return FileResponse(_FILES["index.html"], headers=_HEADERS | {"Vary": "Accept"})
    return JSONResponse({"name": app.name, "version": app.version})


@router.get("/dashboard/files/{name}")
def file(name: str) -> FileResponse:
    if name not in _FILES:
        raise NotFoundError(f"the dashboard has no file {name!r}")
    return FileResponse(_FILES[name], headers=_HEADERS)


@router.get("/dashboard/summary")
def state(app: App, user: Caller) -> Response:
    own = {"user": user.name, "role": user.role, "problems": app.problems() if user.has("admin") else None}
    return JSONResponse(summary.summary(app.workspace) | own)


@router.get("/dashboard/cases")
def cases(
    app: App, search: str = "", offset: Annotated[int, Query(ge=0)] = 0, limit: Annotated[int, Query(ge=1, le=200)] = 18
) -> dict[str, Any]:
    return summary.case_list(app.workspace, search, offset, limit)


@router.get("/dashboard/thumbnail")
def thumbnail(app: App, image: str) -> Response:
    with _drawing:
        picture = thumbnail_of(app.workspace, app.workspace.cases.get(image))
    return Response(picture, media_type="image/jpeg", headers={"Cache-Control": "no-store"})


@router.post("/dashboard/next")
def next_case(app: App, user: Caller, modality: Modality | None = None, review: bool = False) -> dict[str, Any]:
    return next_study(app, "review" if review else DEFAULT, user, modality)
