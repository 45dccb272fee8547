"""Images and labels."""

from pathlib import Path
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Form, UploadFile
from fastapi.responses import FileResponse, JSONResponse

from lungseg_app.imaging.files import split_ending
from lungseg_app.labelling.history import history
from lungseg_app.server.routes import Admin, App, Caller, Reviewer, json_object, require
from lungseg_app.server.uploads import shown_name
from lungseg_app.store.labels import FINAL, is_review
from lungseg_app.store.users import LOCAL, User

router = APIRouter(prefix="/datastore")
Json = Annotated[str, Form()]


@router.get("/")
def listing(app: App, user: Caller, output: Literal["stats", "all", "train"] = "stats") -> Any:
    if output == "train":
        require(user, "admin")
    store = app.datastore()
    store.refresh()
    return JSONResponse({"stats": store.status, "all": store.json, "train": store.datalist}[output]())


@router.put("/")
@router.put("/image")
def add_image(app: App, user: Caller, file: UploadFile, image: str = "") -> dict[str, str]:
    name, cases = shown_name(file), app.workspace.cases
    with app.uploads.saved(file) as path:
        image = app.datastore().add_image(image or split_ending(name)[0], str(path), {"file_name": name})
    cases.note_download(cases.get(image), user.name)
    return {"image": image}


@router.delete("/")
@router.delete("/image")
def hide_image(app: App, _: Admin, id: str) -> dict[str, str]:  # noqa: A002 - the name is MONAI Label's
    app.datastore().remove_image(id)
    return {}


def _given_to(user: User, app: App, image: str) -> Path:
    cases = app.workspace.cases
    case = cases.get(image)
    cases.note_download(case, user.name)
    return cases.canonical_file(case)


@router.get("/image")
@router.head("/image")
def download_image(app: App, user: Caller, image: str) -> FileResponse:
    path = _given_to(user, app, image)
    return FileResponse(path, filename=path.name)


@router.get("/image/info")
def image_info(app: App, user: Caller, image: str) -> dict[str, Any]:
    """On the server's own machine, Slicer opens ``path`` and saves itself the download."""
    info = app.datastore().get_image_info(image)
    return info | {"path": str(_given_to(user, app, image))} if user is LOCAL else info


@router.put("/image/info")
def update_image_info(app: App, _: Reviewer, image: str, info: Json = "{}") -> None:
    app.datastore().update_image_info(image, json_object(info))


@router.put("/label")
def save_label(
    app: App, user: Caller, image: str, label: UploadFile, params: Json = "{}", tag: str = ""
) -> dict[str, Any]:
    info = json_object(params) | {"file_name": shown_name(label)}
    if is_review(tag) or "segmentationMeta" in info:
        require(user, "reviewer")
    with app.uploads.saved(label) as path:
        revision = app.datastore().submit(image, str(path), tag or FINAL, info, user.name)
    app.case_queue.back_to_label(app.workspace.cases.get(image), user.name)
    return {"image": image, "label": image, "tag": revision.tag, "revision": revision.number}


@router.get("/label")
def download_label(app: App, label: str, tag: str = FINAL, revision: int | None = None) -> FileResponse:
    store, workspace = app.datastore(), app.workspace
    if revision is None:
        return FileResponse(store.get_label_uri(label, tag), filename=store.get_label_info(label, tag)["name"])
    case = workspace.cases.get(label)
    file = workspace.labels.file_on_grid(case, workspace.labels.numbered(case, revision))
    return FileResponse(file, filename=f"revision-{revision}.nrrd")


@router.delete("/label")
def withdraw_label(app: App, user: Reviewer, id: str, tag: str) -> dict[str, str]:  # noqa: A002
    app.datastore().remove_label(id, tag, user.name)
    return {}


@router.get("/label/history")
def label_history(app: App, label: str) -> dict[str, Any]:
    return history(app.workspace, app.workspace.cases.get(label))


@router.post("/label/restore")
def restore_label(app: App, user: Reviewer, label: str, revision: int) -> dict[str, int]:
    return {"revision": app.workspace.restore(app.workspace.cases.get(label), revision, user.name or "unknown").number}


@router.get("/label/info")
def label_info(app: App, label: str, tag: str) -> dict[str, Any]:
    return app.datastore().get_label_info(label, tag)


@router.put("/label/info")
@router.put("/updatelabelinfo")
def update_label_info(app: App, user: Reviewer, label: str, tag: str, info: Json = "{}", params: Json = "{}") -> None:
    app.datastore().update_label_info(label, tag, json_object(info) | json_object(params), user.name)
