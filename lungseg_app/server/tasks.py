"""MONAI Label's task interfaces, each a thin layer over the workspace."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any, Literal

from monailabel.interfaces.datastore import Datastore
from monailabel.interfaces.tasks.infer_v2 import InferTask, InferType
from monailabel.interfaces.tasks.strategy import Strategy
from monailabel.interfaces.tasks.train import TrainTask
from pydantic import BaseModel, Field

from lungseg_app import retraining
from lungseg_app.errors import InputError
from lungseg_app.imaging import Image, Mask, Modality
from lungseg_app.imaging.labels import write_mask
from lungseg_app.learning.selection import STRATEGIES
from lungseg_app.learning.training import DEFAULT_MINUTES, Recipe
from lungseg_app.lesions import measure
from lungseg_app.models import catalogue
from lungseg_app.models.catalogue import AUTO
from lungseg_app.models.model import DEFAULT_SENSITIVITY, Finding
from lungseg_app.server.uploads import Uploads
from lungseg_app.store.cases import Case
from lungseg_app.workspace import Workspace

_DESCRIPTIONS = {
    AUTO: "Picks the model that suits the image",
    "brn": "Subpleural lesions in ultrasound (dual-stage BRN)",
    "wi_unetpp": "Nodules in CT (finder and WI-U-Net++)",
}


class InferParams(BaseModel):
    sensitivity: float = Field(DEFAULT_SENSITIVITY, ge=0, le=1)
    result_extension: Literal[".nrrd", ".seg.nrrd", ".nii.gz", ".nii", ".png"] = ".nrrd"
    label_tag: Literal["original"] = "original"


class TrainParams(BaseModel):
    minutes: float = Field(DEFAULT_MINUTES, gt=0, le=7 * 24 * 60)
    steps: int = Field(0, ge=0)


class Infer(InferTask):
    """A request holds ``image``, a case's id or an ``Image`` that was sent along, and the client's ``params``."""

    def __init__(
        self, workspace: Workspace, uploads: Uploads, kind: InferType, labels: list[str], description: str
    ) -> None:
        super().__init__(kind, labels, 3, description, {"sensitivity": DEFAULT_SENSITIVITY})
        self._workspace, self._uploads = workspace, uploads

    def is_valid(self) -> bool:
        return True

    def __call__(self, request: dict[str, Any]) -> tuple[str, dict[str, Any]]:
        params = InferParams.model_validate(request.get("params", {}))
        case = None if isinstance(request["image"], Image) else self._workspace.cases.get(request["image"])
        image = self._workspace.cases.image(case) if case else request["image"]
        if params.result_extension == ".png" and len(image.voxels) > 1:
            raise InputError(f"a PNG cannot hold a mask of {image.geometry.size_text}")
        mask, findings, facts = self.answer(request, case, image, params)
        path = self._uploads.new_path(params.result_extension.removeprefix(".seg"))
        write_mask(mask, path)
        lesions = measure(mask, image.modality, {finding.point: finding.confidence for finding in findings})
        # Slicer gives value n to the n-th name, so there is one value and one name.
        return str(path), {"label_names": {image.modality.label: 1}, "lesions": list(map(asdict, lesions)), **facts}

    @abstractmethod
    def answer(
        self, request: dict[str, Any], case: Case | None, image: Image, params: InferParams
    ) -> tuple[Mask, Sequence[Finding], dict[str, Any]]: ...


class Segment(Infer):
    def __init__(self, workspace: Workspace, uploads: Uploads, model: str) -> None:
        modalities = [Modality.ULTRASOUND, Modality.CT] if model == AUTO else [catalogue.MODELS[model].modality]
        labels = [modality.label for modality in modalities]
        super().__init__(workspace, uploads, InferType.SEGMENTATION, labels, _DESCRIPTIONS[model])
        self._model = model

    def answer(
        self, request: dict[str, Any], case: Case | None, image: Image, params: InferParams
    ) -> tuple[Mask, Sequence[Finding], dict[str, Any]]:
        version, model = self._workspace.model(self._model, image.modality)
        if case:
            version, proposal = self._workspace.propose(case, self._model, params.sensitivity)
        else:
            proposal = model.segment(image, params.sensitivity)
        facts = {"model": model.name, "version": version, "uncertainty": proposal.uncertainty}
        return proposal.mask, proposal.findings, facts


class Retrain(TrainTask):
    def __init__(self, workspace: Workspace, model: str) -> None:
        super().__init__(f"Retrain on the submitted labels: {_DESCRIPTIONS[model]}")
        self._workspace, self._model = workspace, model

    def config(self) -> dict[str, Any]:
        return TrainParams().model_dump()

    def stats(self) -> dict[str, Any]:
        """Slicer knows only epochs, so it is given percentages as such."""
        status = retraining.status(self._workspace)
        if status is None or status.model != self._model:
            return {}
        message = status.outcome or status.doing
        return {
            "epoch": int(100 * status.done),
            "total_epochs": 100,
            "best_metric": status.dice or 0,
            "message": message,
        }

    def __call__(self, request: dict[str, Any], datastore: Datastore) -> dict[str, Any]:
        params = TrainParams.model_validate(request)
        recipe = Recipe(self._model, params.minutes, params.steps or None, command=f"POST /train/{self._model}")
        return {"outcome": retraining.retrain(self._workspace, recipe)}


class NextCase(Strategy):
    def __init__(self, workspace: Workspace, strategy: str) -> None:
        super().__init__(STRATEGIES[strategy])
        self._workspace, self._strategy = workspace, strategy

    def __call__(self, request: dict[str, Any], datastore: Datastore) -> dict[str, Any]:
        case = self._workspace.next_case(self._strategy)
        return {"id": case.id} if case else {}
