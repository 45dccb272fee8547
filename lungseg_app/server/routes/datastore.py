"""Images and labels."""

from pathlib import Path
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Form, Request, UploadFile
from fastapi.responses import FileResponse, JSONResponse

from lungseg_app.errors import NotFoundError
from lungseg_app.imaging.files import split_ending
from lungseg_app.labelling.history import history
from lungseg_app.labelling.notices import described
from lungseg_app.server.routes import Admin, App, Caller, Reviewer, json_object, require
from lungseg_app.server.tags import NOTES, is_edit, tagged
from lungseg_app.server.uploads import shown_name
from lungseg_app.store.revisions import FINAL, Act
from lungseg_app.store.users import LOCAL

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
    name = shown_name(file)
    with app.uploads.saved(file) as path:
        image = app.datastore().add_image(image or split_ending(name)[0], str(path), {"file_name": name})
    app.workspace.handouts.note_image(app.workspace.cases.get(image), user.name)
    return {"image": image}


@router.delete("/")
@router.delete("/image")
def hide_image(app: App, _: Admin, id: str) -> dict[str, str]:  # noqa: A002 - the name is MONAI Label's
    app.datastore().remove_image(id)
    return {}


@router.get("/image")
@router.head("/image")
def download_image(app: App, user: Caller, request: Request, image: str) -> FileResponse:
    case = app.workspace.cases.get(image)
    path = app.workspace.cases.canonical_file(case)
    if request.method == "GET":
        app.workspace.handouts.note_image(case, user.name)
    return FileResponse(path, filename=path.name)


@router.get("/image/info")
def image_info(app: App, user: Caller, image: str) -> dict[str, Any]:
    """On the server's own machine, Slicer opens ``path`` and saves itself the download."""
    workspace, info = app.workspace, app.datastore().get_image_info(image)
    case = workspace.cases.get(image)
    standing, holders = workspace.labels.standing(case), workspace.other_holders(case, user.name)
    info |= {"state": standing.state, "described": described(standing), "held_by": holders}
    return info | {"path": str(workspace.cases.canonical_file(case))} if user is LOCAL else info


@router.put("/image/info")
def update_image_info(app: App, _: Reviewer, image: str, info: Json = "{}") -> None:
    app.datastore().update_image_info(image, json_object(info))


@router.put("/label")
def save_label(
    app: App, user: Caller, image: str, label: UploadFile, params: Json = "{}", tag: str = ""
) -> dict[str, Any]:
    info = json_object(params) | {"file_name": shown_name(label)}
    if is_edit(tag) or NOTES in info:
        require(user, "reviewer")
    with app.uploads.saved(label) as path:
        receipt = app.datastore().submit(image, path, tag or FINAL, info, user)
    # Slicer shows this reply as it is, so what the reader must know comes first.
    return {
        "message": receipt.message,
        "state": receipt.standing.state,
        **({"checked_frames": receipt.checked} if receipt.checked else {}),
        **{"image": image, "label": image, "tag": receipt.reading.tag, "revision": receipt.reading.number},
    }


@router.get("/label")
def download_label(app: App, user: Caller, label: str, tag: str = FINAL, revision: int | None = None) -> FileResponse:
    """Slicer's Reviewer opens a flagged label as ``final``, so a reviewer gets one, though it does not count."""
    workspace, case = app.workspace, app.workspace.cases.get(label)
    record = workspace.labels.record(case)
    if revision is None and tag == FINAL and record.standing.flag and not user.has("reviewer"):
        raise NotFoundError(f"case {case.id!r} has no label that counts: {described(record.standing)}")
    sent = tagged(record, case, tag) if revision is None else workspace.labels.numbered(case, revision, user.name)
    file = workspace.labels.file_on_grid(case, sent)
    workspace.handouts.note_mask(case, user.name, sent.number)
    return FileResponse(file, filename=f"{Path(case.download_name).stem}-{sent.number}.nrrd")


@router.delete("/label")
def withdraw_label(app: App, user: Reviewer, id: str, tag: str) -> dict[str, str]:  # noqa: A002
    app.datastore().remove_label(id, tag, user.name)
    return {}


@router.get("/label/history")
def label_history(app: App, user: Caller, label: str) -> dict[str, Any]:
    return history(app.workspace, app.workspace.cases.get(label), user.name)


@router.post("/label/restore")
def restore_label(app: App, user: Reviewer, label: str, revision: int) -> dict[str, int]:
    return {"revision": app.workspace.decide(app.workspace.cases.get(label), Act.RESTORE, revision, user.name).number}


@router.get("/label/info")
def label_info(app: App, label: str, tag: str) -> dict[str, Any]:
    return app.datastore().get_label_info(label, tag)


@router.put("/label/info")
@router.put("/updatelabelinfo")
def update_label_info(app: App, user: Reviewer, label: str, tag: str, info: Json = "{}", params: Json = "{}") -> None:
    app.datastore().update_label_info(label, tag, json_object(info) | json_object(params), user.name)
