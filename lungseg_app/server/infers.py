"""MONAI Label's infer tasks: propose, fetch the submitted label, click and scribble."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any

from monailabel.interfaces.tasks.infer_v2 import InferTask, InferType

from lungseg_app.errors import InputError, NotFoundError
from lungseg_app.imaging import Image, Mask, Modality
from lungseg_app.imaging.labels import STROKES, read_mask, read_segments, write_mask
from lungseg_app.labelling.queue import CaseQueue
from lungseg_app.labelling.workspace import Workspace
from lungseg_app.measurements import measure
from lungseg_app.models import catalogue
from lungseg_app.models.catalogue import AUTO
from lungseg_app.models.correction import correct, follow_strokes
from lungseg_app.models.model import DEFAULT_SENSITIVITY, Segmenter
from lungseg_app.server.params import ClickParams, InferParams, LabelParams
from lungseg_app.server.uploads import Lent, Uploads, shown_name
from lungseg_app.store.cases import Case

LABELS = [Modality.ULTRASOUND.label, Modality.CT.label]
DESCRIPTIONS = {
    AUTO: "Picks the model that suits the image",
    "brn": "Subpleural lesions in ultrasound (dual-stage BRN)",
    "wi_unetpp": "Nodules in CT (finder and WI-U-Net++)",
}


@dataclass(frozen=True)
class Job:
    """``subject`` is a case, or an image that was only lent."""

    subject: Case | Lent
    image: Image
    model: Segmenter
    params: dict[str, Any]
    label: Any
    reader: str


class Infer(InferTask):
    """A request holds ``image`` (a case's id, or a ``Lent`` image), the client's ``params``, and any ``label`` file."""

    def __init__(
        self,
        workspace: Workspace,
        case_queue: CaseQueue,
        uploads: Uploads,
        kind: InferType,
        description: str,
        model: str = AUTO,
    ) -> None:
        labels = LABELS if model == AUTO else [catalogue.MODELS[model].modality.label]
        super().__init__(kind, labels, 3, description)
        self._workspace, self._case_queue, self._uploads, self._model = workspace, case_queue, uploads, model

    def is_valid(self) -> bool:
        return True

    def __call__(self, request: dict[str, Any]) -> tuple[str, dict[str, Any]]:
        workspace, params, subject = self._workspace, request.get("params", {}), request["image"]
        reader = request.get("reader", "")
        ending = InferParams.model_validate(params).result_extension.removeprefix(".seg")
        subject = subject if isinstance(subject, Lent) else workspace.cases.as_seen_by(subject, reader)
        image = subject.image if isinstance(subject, Lent) else workspace.cases.image(subject)
        if ending == ".png" and len(image.voxels) > 1:
            raise InputError(f"a PNG cannot hold a mask of {image.geometry.size_text}")
        live = workspace.models.suited_to(image.modality, self._model)
        mask = self.answer(Job(subject, image, live.segmenter, params, request.get("label"), reader))
        path = self._uploads.new_path(ending)
        write_mask(mask, path)
        lesions = (
            measure(image, mask, subject.confidences)
            if isinstance(subject, Lent)
            else workspace.proposals.lesions(subject, mask)
        )
        # Slicer gives value n to the n-th name, so there is one value and one name.
        return str(path), {
            "label_names": {image.modality.label: 1},
            "model": live.segmenter.name,
            "version": live.version,
            "lesions": [lesion.row() for lesion in lesions],
        }

    @abstractmethod
    def answer(self, job: Job) -> Mask: ...


class Segment(Infer):
    def __init__(self, workspace: Workspace, case_queue: CaseQueue, uploads: Uploads, model: str) -> None:
        super().__init__(workspace, case_queue, uploads, InferType.SEGMENTATION, DESCRIPTIONS[model], model)
        self.config()["sensitivity"] = DEFAULT_SENSITIVITY

    def answer(self, job: Job) -> Mask:
        sensitivity = InferParams.model_validate(job.params).sensitivity
        if isinstance(job.subject, Lent):
            job.subject.proposal = job.model.segment(job.image, sensitivity)
            return job.subject.proposal.mask
        return self._case_queue.first_look(job.subject, job.reader, self._model, sensitivity)


class Submitted(Infer):
    def __init__(self, workspace: Workspace, case_queue: CaseQueue, uploads: Uploads) -> None:
        super().__init__(
            workspace, case_queue, uploads, InferType.SEGMENTATION, "The label that was submitted for this case"
        )

    def answer(self, job: Job) -> Mask:
        if isinstance(job.subject, Case) and (label := self._case_queue.label(job.subject, job.reader)):
            return label
        raise NotFoundError("no label has been submitted for this image")


class Click(Infer):
    """Slicer sends no mask, so clicks apply to the case's latest proposal or label unless one is sent along."""

    def __init__(self, workspace: Workspace, case_queue: CaseQueue, uploads: Uploads) -> None:
        super().__init__(
            workspace, case_queue, uploads, InferType.DEEPGROW, "Add, grow, trim or remove lesions by clicks or a box"
        )

    def answer(self, job: Job) -> Mask:
        _check_segment(job.params.get("label"), job.image)
        prompt = ClickParams.model_validate(job.params).prompt(job.image.geometry)
        if job.label:
            with self._uploads.saved(job.label) as path:
                mask = read_mask(
                    path, job.image, LabelParams.model_validate(job.params).segments, shown_name(job.label)
                )
        elif isinstance(job.subject, Lent):
            job.subject.proposal = job.subject.proposal or job.model.segment(job.image)
            mask = job.subject.proposal.mask
        else:
            mask = self._case_queue.shown(job.subject, job.reader)
        return correct(job.model, job.image, mask, prompt)


class Scribble(Infer):
    def __init__(self, workspace: Workspace, case_queue: CaseQueue, uploads: Uploads) -> None:
        super().__init__(workspace, case_queue, uploads, InferType.SCRIBBLES, "Refine the segment near the strokes")

    def answer(self, job: Job) -> Mask:
        segments = LabelParams.model_validate(job.params).segments
        selected = job.params.get("selected_label_name", job.image.modality.label)
        _check_segment(selected, job.image)
        if not job.label or not set(STROKES) & set(segments):
            raise InputError(f"expected a file 'label', and 'label_info' that names {' or '.join(STROKES)}")
        with self._uploads.saved(job.label) as path:
            mask, inside, outside = read_segments(
                path, job.image, segments, (selected, *STROKES), shown_name(job.label)
            )
        roi = ClickParams.model_validate(job.params).window(job.image.geometry)
        return follow_strokes(job.model, job.image, mask, inside.voxels, outside.voxels, roi)


def _check_segment(selected: object, image: Image) -> None:
    """Slicer puts the answer into the selected segment, and Submit would then refuse it."""
    if selected in LABELS and selected != image.modality.label:
        raise InputError(
            f"segment {selected} is selected, but this image is {image.modality}: select {image.modality.label}"
        )
