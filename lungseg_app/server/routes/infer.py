"""Segmenting a case, an uploaded image, or one that was lent for a session."""

import json
from pathlib import Path
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Form, Response, UploadFile
from fastapi.responses import JSONResponse
from urllib3 import encode_multipart_formdata

from lungseg_app.errors import InputError
from lungseg_app.server.routes import App, Caller, json_object

router = APIRouter()
_BINARY = "application/octet-stream"


@router.post("/infer/{model}")
def infer(
    app: App,
    user: Caller,
    model: str,
    image: str = "",
    session_id: str = "",
    params: Annotated[str, Form()] = "{}",
    file: UploadFile | None = None,
    label: UploadFile | None = None,
    output: Literal["all", "image", "json"] = "all",
) -> Response:
    if not (file or session_id or image):
        raise InputError("expected a case as ?image=, a ?session_id=, or an uploaded file")
    subject = app.uploads.lent(file) if file else app.uploads.session(session_id) if session_id else image
    request = {"model": model, "image": subject, "params": json_object(params), "label": label}
    result = app.infer(request | {"reader": user.name, "sends": output != "json"})
    path = Path(result["file"])
    mask = path.read_bytes()
    path.unlink()
    if output == "json":
        return JSONResponse(result["params"])
    if output == "image":
        return Response(
            mask, media_type=_BINARY, headers={"Content-Disposition": f'attachment; filename="{path.name}"'}
        )
    fields = [
        ("params", (None, json.dumps(result["params"]), "application/json")),
        ("image", (path.name, mask, _BINARY)),
    ]
    body, media_type = encode_multipart_formdata(fields)  # type: ignore[arg-type]
    return Response(body, media_type=media_type)


@router.put("/session/")
def open_session(app: App, files: list[UploadFile]) -> dict[str, Any]:
    if len(files) != 1:
        raise InputError(f"expected one file for a session, got {len(files)}")
    return {"session_id": app.uploads.open_session(files[0]), "session_info": {}}


@router.get("/session/{session_id}")
def session(app: App, session_id: str) -> dict[str, Any]:
    return {"name": session_id, "modality": app.uploads.session(session_id).image.modality}


@router.delete("/session/{session_id}")
def close_session(app: App, session_id: str) -> dict[str, Any]:
    app.uploads.close_session(session_id)
    return {}
