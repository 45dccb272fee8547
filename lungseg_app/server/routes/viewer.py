"""What the OHIF mode calls. Masks travel as runs, and the browser always sends the one that it shows."""

from typing import Any

from fastapi import APIRouter
from pydantic import BaseModel

from lungseg_app.formats.report import described
from lungseg_app.imaging import Mask
from lungseg_app.imaging.runs import from_runs, to_runs
from lungseg_app.labelling.strategies import DEFAULT
from lungseg_app.labelling.workspace import Workspace
from lungseg_app.models.correction import correct
from lungseg_app.server.params import ClickParams, InferParams, NextParams
from lungseg_app.server.routes import App, Caller, Study
from lungseg_app.store.cases import Case
from lungseg_app.store.labels import FINAL

router = APIRouter(prefix="/viewer")


class Shown(BaseModel):
    runs: list[int]

    def mask(self, workspace: Workspace, case: Case) -> Mask:
        return from_runs(self.runs, workspace.cases.image(case).geometry)


class Clicked(Shown, ClickParams):
    pass


def _reply(workspace: Workspace, case: Case, mask: Mask) -> dict[str, Any]:
    rows = (lesion.row() for lesion in workspace.proposals.lesions(case, mask))
    return {"runs": to_runs(mask), "lesions": [row | {"described": described(row)} for row in rows]}


@router.post("/{study}/next")
def next_case(app: App, user: Caller, case: Study, params: NextParams) -> dict[str, str | None]:
    following = app.case_queue.next_case(DEFAULT, user.name, other_than=case, modality=params.only)
    return {"study": following.study_uid if following else None}


@router.post("/{study}/open")
def open_case(app: App, case: Study) -> dict[str, Any]:
    """Reserves the case. ``label`` is its submitted mask, if it has one."""
    workspace = app.workspace
    workspace.cases.hand_out(case)
    label, geometry = workspace.submitted(case), workspace.cases.image(case).geometry
    facts = {"id": case.id, "name": case.modality.label, "unit": geometry.unit, "pixel": geometry.voxel_size[2]}
    return facts | {"label": label and _reply(workspace, case, label)}


@router.post("/{study}/segment")
def segment(app: App, case: Study, params: InferParams) -> dict[str, Any]:
    return _reply(app.workspace, case, app.workspace.proposals.make(case, sensitivity=params.sensitivity).mask)


@router.post("/{study}/click")
def click(app: App, case: Study, clicked: Clicked) -> dict[str, Any]:
    """Without clicks this only measures."""
    workspace = app.workspace
    image, model = workspace.cases.image(case), workspace.models.suited_to(case.modality).segmenter
    return _reply(workspace, case, correct(model, image, clicked.mask(workspace, case), clicked.prompt(image.geometry)))


@router.post("/{study}/submit")
def submit(app: App, user: Caller, case: Study, shown: Shown) -> dict[str, int]:
    return {
        "revision": app.workspace.submit(case, shown.mask(app.workspace, case), FINAL, user.name or "OHIF", {}).number
    }


@router.post("/{study}/skip")
def skip(app: App, case: Study) -> None:
    app.workspace.cases.hand_out(case, skipped=True)
