"""An admin's settings for a reader study."""

from dataclasses import asdict
from typing import Any

from fastapi import APIRouter, UploadFile
from pydantic import BaseModel

from lungseg_app.errors import InputError
from lungseg_app.server.routes import Admin, App
from lungseg_app.server.uploads import shown_name
from lungseg_app.store.attributes import DEFAULT_ATTRIBUTES, read_attributes

router = APIRouter(prefix="/study")
MAX_TABLE_BYTES = 1 << 20


class Settings(BaseModel, extra="forbid"):
    """What is left out stays as it is."""

    readers: int | None = None
    without_model: bool | None = None
    min_dice: float | None = None
    locked: bool | None = None
    reread: bool = False


@router.put("")
def configure(app: App, user: Admin, settings: Settings) -> dict[str, Any]:
    app.workspace.refresh()
    return asdict(app.workspace.blind_reading.configure(user.name, **settings.model_dump(exclude_none=True)))


@router.put("/attributes")
def define_attributes(app: App, user: Admin, file: UploadFile | None = None) -> dict[str, Any]:
    """Without a table, the defaults come back."""
    if file and (file.size or 0) > MAX_TABLE_BYTES:
        raise InputError(f"{shown_name(file)}: expected a table of at most {MAX_TABLE_BYTES >> 20} MB")
    attributes = read_attributes(file.file.read(), shown_name(file)) if file else DEFAULT_ATTRIBUTES
    return asdict(app.workspace.blind_reading.configure(user.name, attributes=attributes))
