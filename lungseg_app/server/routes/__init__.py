"""MONAI Label's HTTP interface. Handlers are plain functions, so each runs in a thread of its own."""

from typing import Annotated, Any

import numpy as np
from fastapi import Depends, Request, Response
from pydantic import TypeAdapter

from lungseg_app.errors import ForbiddenError
from lungseg_app.formats.report import jpeg
from lungseg_app.server.services import Services
from lungseg_app.store.cases import Case
from lungseg_app.store.users import User


def _app(request: Request) -> Services:
    return request.app.state.lungseg


App = Annotated[Services, Depends(_app)]


def _user(request: Request) -> User:
    return request.scope["user"]


Caller = Annotated[User, Depends(_user)]


def require(user: User, role: str) -> User:
    if not user.has(role):
        raise ForbiddenError(f"this needs the role {role}, and {user.name} has the role {user.role}")
    return user


def _reviewer(user: Caller) -> User:
    return require(user, "reviewer")


def _admin(user: Caller) -> User:
    return require(user, "admin")


Reviewer = Annotated[User, Depends(_reviewer)]
Admin = Annotated[User, Depends(_admin)]


def _study(app: App, study: str) -> Case:
    return app.workspace.cases.of_study(study)


Study = Annotated[Case, Depends(_study)]
_OBJECT = TypeAdapter(dict[str, Any])


def as_picture(pixels: np.ndarray) -> Response:
    return Response(jpeg(pixels), media_type="image/jpeg", headers={"Cache-Control": "no-store"})


def json_object(text: str) -> dict[str, Any]:
    """Clients send their parameters as JSON in a form field."""
    return _OBJECT.validate_json(text or "{}")
