"""Images and labels."""

from pathlib import Path
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Form, UploadFile
from fastapi.responses import FileResponse

from lungseg_app.imaging.files import split_ending
from lungseg_app.server.routes import App, json_object
from lungseg_app.server.uploads import shown_name
from lungseg_app.store.labels import FINAL

router = APIRouter(prefix="/datastore")
Json = Annotated[str, Form()]


@router.get("/")
def listing(app: App, output: Literal["stats", "all", "train"] = "stats") -> Any:
    store = app.datastore()
    store.refresh()
    return {"stats": store.status, "all": store.json, "train": store.datalist}[output]()


@router.put("/")
@router.put("/image")
def add_image(app: App, file: UploadFile, image: str = "") -> dict[str, str]:
    name = shown_name(file)
    with app.uploads.saved(file) as path:
        return {"image": app.datastore().add_image(image or split_ending(name)[0], str(path), {"file_name": name})}


@router.delete("/")
@router.delete("/image")
def hide_image(app: App, id: str) -> dict[str, str]:  # noqa: A002 - the name is MONAI Label's
    app.datastore().remove_image(id)
    return {}


@router.get("/image")
@router.head("/image")
def download_image(app: App, image: str) -> FileResponse:
    path = Path(app.datastore().get_image_uri(image))
    return FileResponse(path, filename=path.name)


@router.get("/image/info")
def image_info(app: App, image: str) -> dict[str, Any]:
    return app.datastore().get_image_info(image)


@router.put("/image/info")
def update_image_info(app: App, image: str, info: Json = "{}") -> None:
    app.datastore().update_image_info(image, json_object(info))


@router.put("/label")
def save_label(app: App, image: str, label: UploadFile, params: Json = "{}", tag: str = "") -> dict[str, Any]:
    with app.uploads.saved(label) as path:
        info = json_object(params) | {"file_name": shown_name(label)}
        revision = app.datastore().submit(image, str(path), tag or FINAL, info)
    return {"image": image, "label": image, "tag": revision.tag, "revision": revision.number}


@router.get("/label")
def download_label(app: App, label: str, tag: str) -> FileResponse:
    store = app.datastore()
    return FileResponse(store.get_label_uri(label, tag), filename=store.get_label_info(label, tag)["name"])


@router.delete("/label")
def withdraw_label(app: App, id: str, tag: str) -> dict[str, str]:  # noqa: A002
    app.datastore().remove_label(id, tag)
    return {}


@router.get("/label/info")
def label_info(app: App, label: str, tag: str) -> dict[str, Any]:
    return app.datastore().get_label_info(label, tag)


@router.put("/label/info")
@router.put("/updatelabelinfo")
def update_label_info(app: App, label: str, tag: str, info: Json = "{}", params: Json = "{}") -> None:
    app.datastore().update_label_info(label, tag, json_object(info) | json_object(params))
