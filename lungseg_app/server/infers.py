"""MONAI Label's infer tasks: propose, fetch the submitted label, click and scribble."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np
from monailabel.interfaces.tasks.infer_v2 import InferTask, InferType

from lungseg_app.errors import InputError, NotFoundError
from lungseg_app.imaging import Image, Mask, Modality
from lungseg_app.imaging.labels import STROKES, read_mask, read_segments, write_mask
from lungseg_app.labelling.lesions import warning_on
from lungseg_app.labelling.reader_session import ReaderSession
from lungseg_app.labelling.workspace import Workspace
from lungseg_app.measurements import measure, possible_lesions
from lungseg_app.models import catalogue
from lungseg_app.models.catalogue import AUTO
from lungseg_app.models.correction import correct, follow_strokes, prompted_frames
from lungseg_app.models.model import DEFAULT_SENSITIVITY, Segmenter
from lungseg_app.models.prompts import check_prompt
from lungseg_app.server.params import ClickParams, InferParams, LabelParams
from lungseg_app.server.uploads import Lent, Uploads, shown_name
from lungseg_app.store.revisions import Reading
from lungseg_app.store.users import LOCAL

LABELS = [Modality.ULTRASOUND.label, Modality.CT.label]
DESCRIPTIONS = {
    AUTO: "Picks the model that suits the image",
    "brn": "Subpleural lesions in ultrasound (dual-stage BRN)",
    "wi_unetpp": "Nodules in CT (finder and WI-U-Net++)",
}


@dataclass(frozen=True)
class Job:
    """``subject`` is a reader's session at a case, or an image that was only lent."""

    subject: ReaderSession | Lent
    image: Image
    model: Segmenter
    params: dict[str, Any]
    label: Any


class Infer(InferTask):
    """A request holds ``image`` (a case's id, or a ``Lent`` image), the client's ``params``, and any ``label`` file."""

    needs_model = False

    def __init__(
        self, workspace: Workspace, uploads: Uploads, kind: InferType, description: str, model: str = AUTO
    ) -> None:
        labels = LABELS if model == AUTO else [catalogue.MODELS[model].modality.label]
        super().__init__(kind, labels, 3, description)
        self._workspace, self._uploads, self._model = workspace, uploads, model

    def is_valid(self) -> bool:
        return True

    def __call__(self, request: dict[str, Any]) -> tuple[str, dict[str, Any]]:
        workspace, params, subject = self._workspace, request.get("params", {}), request["image"]
        ending = InferParams.model_validate(params).result_extension.removeprefix(".seg")
        if not isinstance(subject, Lent):
            subject = ReaderSession(workspace, subject, request.get("reader", LOCAL.name), request.get("sends", True))
            subject.check_image()
        image = subject.image if isinstance(subject, Lent) else workspace.cases.image(subject.case)
        if ending == ".png" and len(image.voxels) > 1:
            raise InputError(f"a PNG cannot hold a mask of {image.geometry.size_text}")
        if self.needs_model or isinstance(subject, Lent):
            workspace.proposals.check_allowed()
        live = workspace.models.suited_to(image.modality, self._model)
        mask = self.answer(Job(subject, image, live.segmenter, params, request.get("label")))
        path = self._uploads.new_path(ending)
        write_mask(mask, path)
        facts: dict[str, Any] = {"model": live.segmenter.name, "version": live.version}
        if isinstance(subject, Lent):
            lesions = measure(image, mask, subject.confidences)
            possible = possible_lesions(image, mask, subject.proposal.near_misses if subject.proposal else ())
        else:
            lesions = workspace.lesions.edited(subject.case, mask, subject.start)
            possible = workspace.lesions.possible(subject.case, mask, subject.start)
            facts |= self._origin(subject)
            facts |= {"model": None, "version": None} if workspace.labels.study.without_model else {}
        # Slicer gives value n to the n-th name, so there is one value and one name.
        return str(path), {
            "label_names": {image.modality.label: 1},
            **facts,
            "warning": warning_on(subject.proposal if isinstance(subject, Lent) else subject.start),
            "lesions": [each.row() for each in lesions],
            "possible_lesions": [each.row() for each in possible],
        }

    @staticmethod
    def _origin(session: ReaderSession) -> dict[str, Any]:
        """The revision that the mask is or started from. A proposal's own maker is named in place of the live model."""
        start = session.start
        facts: dict[str, Any] = {"revision": start and start.number}
        if isinstance(start, Reading):
            facts["read_by"] = start.reader
        elif start and start.maker.carried_from:
            facts |= {"model": start.maker.model, "version": None, "carried_from": start.maker.carried_from}
        return facts

    @abstractmethod
    def answer(self, job: Job) -> Mask: ...


class Segment(Infer):
    def __init__(self, workspace: Workspace, uploads: Uploads, model: str) -> None:
        super().__init__(workspace, uploads, InferType.SEGMENTATION, DESCRIPTIONS[model], model)
        self.config()["sensitivity"] = DEFAULT_SENSITIVITY

    def answer(self, job: Job) -> Mask:
        sensitivity = InferParams.model_validate(job.params).sensitivity
        if isinstance(job.subject, Lent):
            job.subject.proposal = job.model.segment(job.image, sensitivity)
            return job.subject.proposal.mask
        return job.subject.first_look(self._model, sensitivity)


class Submitted(Infer):
    def __init__(self, workspace: Workspace, uploads: Uploads) -> None:
        super().__init__(workspace, uploads, InferType.SEGMENTATION, "The label that was submitted for this case")

    def answer(self, job: Job) -> Mask:
        if isinstance(job.subject, Lent):
            raise NotFoundError("no label has been submitted for this image")
        return job.subject.send_reading()


class Click(Infer):
    """Slicer sends no mask, so clicks apply to the one that the reader started from, unless one is sent along."""

    needs_model = True

    def __init__(self, workspace: Workspace, uploads: Uploads) -> None:
        super().__init__(workspace, uploads, InferType.DEEPGROW, "Add, grow, trim or remove lesions by clicks or a box")

    def answer(self, job: Job) -> Mask:
        _check_segment(job.params.get("label"), job.image)
        prompt, subject, uploaded = ClickParams.model_validate(job.params).prompt(job.image.geometry), job.subject, None
        if job.label:
            with self._uploads.saved(job.label) as path:
                segments = LabelParams.model_validate(job.params).segments
                uploaded = read_mask(path, job.image, segments, shown_name(job.label))
        if isinstance(subject, Lent):
            if not uploaded:
                subject.proposal = subject.proposal or job.model.segment(job.image)
                uploaded = subject.proposal.mask
            return correct(job.model, job.image, uploaded, prompt)
        check_prompt(prompt, job.image.geometry)
        start = uploaded or subject.starting_mask()
        result = correct(job.model, job.image, start, prompt, checked=subject.protected(uploaded))
        clicks = len(prompt.inside) + len(prompt.outside) + bool(prompt.box)
        subject.sent_correction(result, subject.touched(uploaded) | prompted_frames(prompt), clicks)
        return result


class Scribble(Infer):
    needs_model = True

    def __init__(self, workspace: Workspace, uploads: Uploads) -> None:
        super().__init__(workspace, uploads, InferType.SCRIBBLES, "Refine the segment near the strokes")

    def answer(self, job: Job) -> Mask:
        segments, subject = LabelParams.model_validate(job.params).segments, job.subject
        selected = job.params.get("selected_label_name", job.image.modality.label)
        _check_segment(selected, job.image)
        if not job.label or not set(STROKES) & set(segments):
            raise InputError(f"expected a file 'label', and 'label_info' that names {' or '.join(STROKES)}")
        with self._uploads.saved(job.label) as path:
            mask, inside, outside = read_segments(
                path, job.image, segments, (selected, *STROKES), shown_name(job.label)
            )
        roi = ClickParams.model_validate(job.params).window(job.image.geometry)
        checked = () if isinstance(subject, Lent) else subject.protected(mask)
        result = follow_strokes(job.model, job.image, mask, inside.voxels, outside.voxels, roi, checked=checked)
        if not isinstance(subject, Lent):
            stroked = np.flatnonzero((inside.voxels | outside.voxels).any(axis=(1, 2))).tolist()
            subject.sent_correction(result, subject.touched(mask).union(stroked))
        return result


def _check_segment(selected: object, image: Image) -> None:
    """Slicer puts the answer into the selected segment, and Submit would then refuse it."""
    if selected in LABELS and selected != image.modality.label:
        raise InputError(
            f"segment {selected} is selected, but this image is {image.modality}: select {image.modality.label}"
        )
