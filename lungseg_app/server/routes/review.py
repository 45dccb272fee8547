"""Comparing a case's readings in the browser, and deciding on them."""

from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query, Response
from pydantic import BaseModel, Field

from lungseg_app.errors import InputError
from lungseg_app.labelling import comparison
from lungseg_app.labelling.adjudication import MAX_LESIONS, Adjudication, contenders
from lungseg_app.labelling.history import history
from lungseg_app.server.routes import App, Caller, Reviewer, Study, as_picture
from lungseg_app.store.revisions import Act

router = APIRouter(prefix="/review/{study}")


class Decided(BaseModel):
    """``seen`` is the last reading or decision that the reviewer's page showed."""

    act: Literal["approve", "choose", "flag", "lift", "restore", "withdraw"]
    reading: int
    seen: int
    comment: str = Field("", max_length=2000)


class Settled(BaseModel):
    """A choice for each lesion. A ``draft`` is only kept, for the reviewer to edit."""

    choices: list[int] = Field(max_length=MAX_LESIONS)
    seen: int
    draft: bool = False


@router.get("")
def review(app: App, user: Caller, case: Study) -> dict[str, Any]:
    record = app.workspace.labels.record(case, user.name)
    return {
        **{"id": case.id, "clip": case.is_clip, "reviewer": user.has("reviewer"), "seen": record.last_change},
        **{"readers": len(contenders(record.standing)), "locked": app.workspace.labels.study.locked},
        **history(app.workspace, case, user.name),
    }


@router.get("/differences")
def differences(
    app: App, user: Caller, case: Study, revision: Annotated[list[int], Query(min_length=1, max_length=2)]
) -> Any:
    masks = comparison.masks_of(app.workspace, case, revision, user.name)
    return comparison.differences(app.workspace.cases.image(case), masks)


@router.get("/picture")
def picture(
    app: App,
    user: Caller,
    case: Study,
    revision: int,
    section: int | None = None,
    around: Annotated[list[int] | None, Query(max_length=2)] = None,
) -> Response:
    mask, *others = comparison.masks_of(app.workspace, case, [revision, *(around or ())], user.name)
    return as_picture(comparison.picture(app.workspace.cases.image(case), mask, section, others))


@router.get("/lesions")
def lesions(app: App, _: Reviewer, case: Study) -> dict[str, Any]:
    return Adjudication(app.workspace, case).overview()


@router.get("/outlines")
def outlines(app: App, _: Reviewer, case: Study, position: int, section: int, choice: int) -> Response:
    return as_picture(Adjudication(app.workspace, case).picture(position, section, choice))


@router.post("/settle")
def settle(app: App, user: Reviewer, case: Study, settled: Settled) -> dict[str, int]:
    receipt = Adjudication(app.workspace, case).settle(settled.choices, settled.seen, user, settled.draft)
    return {"revision": receipt.reading.number}


@router.post("/decide")
def decide(app: App, user: Reviewer, case: Study, decided: Decided) -> dict[str, int]:
    if decided.act == Act.FLAG and not decided.comment.strip():
        raise InputError("say in a comment what the reader should mend")
    act, comment = Act(decided.act), decided.comment.strip()
    return {"revision": app.workspace.decide(case, act, decided.reading, user.name, comment, decided.seen).number}
