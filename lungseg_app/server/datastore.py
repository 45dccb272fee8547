"""MONAI Label's Datastore interface over the workspace. A label's id is its image's id."""

import re
from collections import Counter
from dataclasses import asdict, replace
from itertools import chain
from pathlib import Path
from typing import Any

from monailabel.interfaces.datastore import Datastore

from lungseg_app.errors import InputError
from lungseg_app.imaging.labels import read_mask
from lungseg_app.labelling.notices import Receipt
from lungseg_app.labelling.reader_session import ReaderSession
from lungseg_app.labelling.workspace import Workspace
from lungseg_app.server.params import LabelParams
from lungseg_app.server.tags import NOTES, annotate, has_status, is_edit, notes_on, tagged
from lungseg_app.store.cases import Case
from lungseg_app.store.record import Record
from lungseg_app.store.revisions import FINAL, PROPOSAL, Act, Proposed, Reading, Submission
from lungseg_app.store.users import LOCAL, User


class WorkspaceDatastore(Datastore):
    def __init__(self, workspace: Workspace) -> None:
        self._workspace, self._cases, self._labels = workspace, workspace.cases, workspace.labels
        self._name, self._description = workspace.database.studies.name, "Lungseg studies"

    def name(self) -> str:
        return self._name

    def set_name(self, name: str) -> None:
        self._name = name

    def description(self) -> str:
        return self._description

    def set_description(self, description: str) -> None:
        self._description = description

    def refresh(self) -> None:
        self._workspace.keep_fresh()

    def list_images(self) -> list[str]:
        return [case.id for case in self._cases.listed()]

    def get_labeled_images(self, label_tag: str | None = None, labels: list[str] | None = None) -> list[str]:
        if (label_tag or FINAL) == FINAL:
            return [case.id for case, _ in self._labels.counting()]
        return [case.id for case, record in self._labels.records() if label_tag in record.tags]

    def get_unlabeled_images(self, label_tag: str | None = None, labels: list[str] | None = None) -> list[str]:
        labelled = set(self.get_labeled_images(label_tag))
        return [name for name in self.list_images() if name not in labelled]

    def datalist(self) -> list[dict[str, Any]]:
        """The users' own files, since canonical copies are only kept for a while."""
        sources = {name: self._cases.get(name).source for name in self.get_labeled_images()}
        return [
            {"image": str(s.files[0].parent if s.series else s.files[0]), "label": self.get_label_uri(name, FINAL)}
            for name, s in sources.items()
        ]

    def status(self) -> dict[str, Any]:
        records = [record for _, record in self._labels.records() if record.revisions]
        return {
            "total": len(self._cases.listed()),
            "completed": sum(bool(record.standing.label) for record in records),
            "label_tags": dict(Counter(chain.from_iterable(record.tags for record in records))),
        }

    def json(self) -> dict[str, Any]:
        infos = self._cases.infos()
        objects = {
            case.id: {
                "image": {"ext": ".nrrd", "info": self._image_info(case, infos.get(case.id, {}))},
                "labels": {
                    tag: {"ext": ".nrrd", "info": _label_info(case, record, tag, revision)}
                    for tag, revision in record.tags.items()
                },
            }
            for case, record in self._labels.records()
        }
        return {"name": self._name, "description": self._description, "objects": objects}

    def get_image(self, image_id: str, params: Any = None) -> bytes:
        return Path(self.get_image_uri(image_id)).read_bytes()

    def get_image_uri(self, image_id: str) -> str:
        return str(self._cases.canonical_file(self._cases.get(image_id)))

    def get_image_info(self, image_id: str) -> dict[str, Any]:
        case = self._cases.get(image_id)
        return self._image_info(case, self._cases.infos(case)[case.id])

    def _image_info(self, case: Case, stored: dict[str, Any]) -> dict[str, Any]:
        """What clients stored never overrides the keys by which a viewer picks its file."""
        facts = {"id": case.id, "name": case.download_name, "modality": case.modality, "checksum": None, "path": None}
        return {"ts": int(case.modified)} | stored | facts

    def update_image_info(self, image_id: str, info: dict[str, Any]) -> None:
        self._cases.update_info(self._cases.get(image_id), info)

    def add_image(self, image_id: str, image_filename: str, image_info: dict[str, Any]) -> str:
        self._labels.check_unlocked()
        return self._cases.add(image_id, Path(image_filename), image_info.get("file_name", image_id)).id

    def remove_image(self, image_id: str) -> None:
        self._labels.check_unlocked()
        self._cases.hide(self._cases.get(image_id))

    def get_labels_by_image_id(self, image_id: str) -> dict[str, str]:
        return dict.fromkeys(self._labels.record(self._cases.get(image_id)).tags, image_id)

    def get_label_by_image_id(self, image_id: str, tag: str) -> str:
        return self.get_labels_by_image_id(image_id).get(tag, "")

    def get_label(self, label_id: str, label_tag: str, params: Any = None) -> bytes:
        return Path(self.get_label_uri(label_id, label_tag)).read_bytes()

    def get_label_uri(self, label_id: str, label_tag: str) -> str:
        case = self._cases.get(label_id)
        return str(self._labels.file_on_grid(case, tagged(self._labels.record(case), case, label_tag)))

    def get_label_info(self, label_id: str, label_tag: str) -> dict[str, Any]:
        case = self._cases.get(label_id)
        record = self._labels.record(case)
        return _label_info(case, record, label_tag, tagged(record, case, label_tag))

    def save_label(self, image_id: str, label_filename: str, label_tag: str, label_info: dict[str, Any]) -> str:
        return self.submit(image_id, Path(label_filename), label_tag, label_info, LOCAL).reading.case_id

    def submit(self, image_id: str, file: Path, tag: str, info: dict[str, Any], user: User) -> Receipt:
        if not re.fullmatch(r"\w[\w.-]{0,63}", tag) or tag == PROPOSAL:
            raise InputError(f"expected a tag of letters, digits and _ . -, other than {PROPOSAL!r}, got {tag!r}")
        params, session = LabelParams.model_validate(info), ReaderSession(self._workspace, image_id, user.name)
        session.check_image(for_a_label=True)
        case, shown_as = session.case, f"{info.get('file_name', file.name)}, sent for {session.case.id}"
        mask = read_mask(file, self._cases.image(case), params.segments, shown_as)
        submission = Submission(
            reader=user.name,
            role=user.role,
            started_from=params.started_from,
            tag=tag,
            approves=is_edit(tag),
            info=info,
        )
        receipt = session.submit(mask, submission, file, params.frames(case), params.ratings)
        if has_status(info) and receipt.counts:
            annotate(self._workspace, case, tag, {NOTES: info[NOTES]}, user.name)
            receipt = replace(receipt, standing=self._labels.standing(case))
        return receipt

    def update_label_info(self, label_id: str, label_tag: str, info: dict[str, Any], by: str = LOCAL.name) -> None:
        if label_tag == PROPOSAL:
            raise InputError("a proposal cannot be annotated; submit it first")
        annotate(self._workspace, self._cases.get(label_id), label_tag, info, by)

    def remove_label(self, label_id: str, label_tag: str, by: str = LOCAL.name) -> None:
        case = self._cases.get(label_id)
        number = tagged(self._labels.record(case), case, label_tag).number
        self._workspace.decide(case, Act.WITHDRAW if label_tag == FINAL else Act.DISCARD, number, by)

    def get_dataset_archive(self, limit_cases: int | None) -> str:
        raise InputError("Lungseg makes no archive: the current labels are in labels/final, beside the images")


def _label_info(case: Case, record: Record, tag: str, revision: Proposed | Reading) -> dict[str, Any]:
    if isinstance(revision, Reading):
        author, info = revision.reader, notes_on(record, tag, revision) | {"state": record.standing.state}
    else:
        author, info = revision.maker.model, asdict(revision.maker) | {"uncertainty": revision.uncertainty}
    return info | {
        "name": f"{Path(case.download_name).stem}-{revision.number}.nrrd",
        "ts": int(revision.created),
        "revision": revision.number,
        "author": author,
        "client_id": author,
        "label_info": [{"name": case.modality.label, "idx": 1}],
        "params": {"label_names": {case.modality.label: 1}},
    }
