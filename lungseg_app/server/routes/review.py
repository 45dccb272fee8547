"""Comparing a case's readings in the browser, and deciding on them."""

from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query, Response
from pydantic import BaseModel, Field

from lungseg_app.errors import InputError
from lungseg_app.formats.report import jpeg
from lungseg_app.labelling import comparison
from lungseg_app.labelling.history import history
from lungseg_app.server.routes import App, Caller, Reviewer, Study
from lungseg_app.store.revisions import Act

router = APIRouter(prefix="/review/{study}")


class Decided(BaseModel):
    """``seen`` is the last reading or decision that the reviewer's page showed."""

    act: Literal["approve", "choose", "flag", "lift", "restore", "withdraw"]
    reading: int
    seen: int
    comment: str = Field("", max_length=2000)


@router.get("")
def review(app: App, user: Caller, case: Study) -> dict[str, Any]:
    facts = {"id": case.id, "clip": case.is_clip, "reviewer": user.has("reviewer")}
    return facts | {"seen": app.workspace.labels.record(case).last_change} | history(app.workspace, case)


@router.get("/differences")
def differences(app: App, case: Study, revision: Annotated[list[int], Query(min_length=1, max_length=2)]) -> Any:
    return comparison.differences(app.workspace, case, revision)


@router.get("/picture")
def picture(
    app: App,
    case: Study,
    revision: int,
    section: int | None = None,
    around: Annotated[list[int] | None, Query(max_length=2)] = None,
) -> Response:
    content = jpeg(comparison.picture(app.workspace, case, revision, section, around or ()))
    return Response(content, media_type="image/jpeg", headers={"Cache-Control": "no-store"})


@router.post("/decide")
def decide(app: App, user: Reviewer, case: Study, decided: Decided) -> dict[str, int]:
    if decided.act == Act.FLAG and not decided.comment.strip():
        raise InputError("say in a comment what the reader should mend")
    act, comment = Act(decided.act), decided.comment.strip()
    return {"revision": app.workspace.decide(case, act, decided.reading, user.name, comment, decided.seen).number}
