"""MONAI Label's HTTP interface. Handlers are plain functions, so each runs in a thread of its own."""

from typing import Annotated, Any

from fastapi import Depends, Request
from pydantic import TypeAdapter

from lungseg_app.store.cases import Case


def _app(request: Request) -> Any:
    return request.app.state.lungseg


App = Annotated[Any, Depends(_app)]


def _study(app: App, study: str) -> Case:
    return app.workspace.cases.of_study(study)


Study = Annotated[Case, Depends(_study)]
_OBJECT = TypeAdapter(dict[str, Any])


def json_object(text: str) -> dict[str, Any]:
    """Clients send their parameters as JSON in a form field."""
    return _OBJECT.validate_json(text or "{}")
