"""What a model version changed, for its admin: the scores, and the cases that gained and lost most."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from lungseg_app.errors import NotFoundError
from lungseg_app.formats.overlay import side_by_side
from lungseg_app.labelling.workspace import Workspace
from lungseg_app.store.cases import Case
from lungseg_app.store.changes import Change


def _changes(workspace: Workspace, model: str, version: int) -> Iterator[tuple[Case, Change]]:
    """Less those of cases that have since been hidden, given another image, or put before blind readers."""
    listed = {case.id: case for case in workspace.cases.listed()}
    for change in workspace.changes.of(model, version):
        case = listed.get(change.case_id)
        if case and workspace.labels.record(case).find(change.label):
            yield case, change


def report(workspace: Workspace, model: str, version: int) -> dict[str, Any]:
    """A version that was not compared case by case has no scores."""
    scores = workspace.versions.card(model, version).scores
    changes = [
        {"id": case.id, "study": case.study_uid, "before": change.dice_before, "after": change.dice_after}
        for case, change in _changes(workspace, model, version)
    ]
    return {"scores": scores if "gain" in scores else None, "changes": changes}


def picture(workspace: Workspace, model: str, version: int, name: str) -> np.ndarray:
    """The proposal before, the proposal after, and the label."""
    for case, change in _changes(workspace, model, version):
        if case.id == name:
            image, labels = workspace.cases.image(case), workspace.labels
            before, after = (labels.files.read(m, image.geometry) for m in (change.mask_before, change.mask_after))
            return side_by_side(image, before, after, labels.mask(case, labels.numbered(case, change.label)))
    raise NotFoundError(f"{name!r} is not among the cases that {model} v{version} changed most")
