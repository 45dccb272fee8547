"""What an export holds and where each label came from, so that it can be cited and checked."""

import hashlib
import json
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from lungseg_app import __version__
from lungseg_app.formats.result import COLUMNS, Result
from lungseg_app.formats.tables import write_table
from lungseg_app.measurements import RATED, voxels_of
from lungseg_app.models.regions import Patch
from lungseg_app.store.cases import Case
from lungseg_app.store.reader_study import ReaderStudy
from lungseg_app.store.revisions import CARRIED, Reading
from lungseg_app.store.standing import Standing, State

NAME, SUMS, FORMAT = "manifest.json", "SHA256SUMS", 1
_SIDES = {False: "training", True: "held out", None: "neither"}


@dataclass(frozen=True)
class Exported:
    """A case as it stood, under the ``name`` and ``patient`` that the export gives it, with each reader's result."""

    case: Case
    standing: Standing
    name: str
    patient: str | int
    held_out: bool | None
    label: Result
    readings: Sequence[tuple[Reading, Result]]


class Manifest:
    """With new ``names`` for the cases, by id, it holds no id and no free text."""

    def __init__(self, layout: str, study: ReaderStudy, names: Mapping[str, str] | None) -> None:
        self._layout, self._study, self._names = layout, study, names
        self.cases: list[dict[str, Any]] = []
        self._lesions: list[dict[str, object]] = []
        self._readings: list[dict[str, object]] = []

    def add(self, each: Exported) -> None:
        label, approval = each.standing.label, each.standing.approval
        assert label
        self.cases.append(
            {
                **{"id": each.name, "patient": each.patient, "modality": each.case.modality},
                **{"split": _SIDES[each.held_out], "image_digest": each.case.digest, "state": each.standing.state},
                "label": self._origin(label, each.label) | {"approved_by": approval and approval.by},
                "readers": [self._origin(reading, result) for reading, result in each.readings],
            }
        )
        self._lesions += self._rows(each.name, label, each.label)
        for reading, result in each.readings:
            rows = zip(self._rows(each.name, reading, result), _numbers_in(each.label, result), strict=True)
            self._readings += [row | {"label_number": number} for row, number in rows]

    def _origin(self, reading: Reading, result: Result) -> dict[str, Any]:
        return {
            **{"reader": reading.reader, "revision": reading.number, "blind": reading.blind},
            **{"mask_digest": result.mask.digest(), "checked_frames": result.mask.frames},
            "lesions": len(result.lesions),
            "proposed_by": self._proposer(reading),
            "weights": reading.proposal and reading.proposal.maker.weights,
        }

    def _proposer(self, reading: Reading) -> str | None:
        maker = reading.proposal and reading.proposal.maker
        if maker and maker.carried_from and self._names:
            source = self._names.get(maker.carried_from)
            return str(replace(maker, carried_from=source)) if source else CARRIED
        return str(maker) if maker else None

    def _rows(self, name: str, reading: Reading, result: Result) -> list[dict[str, object]]:
        if self._names:
            kept = ({k: v for k, v in each.attributes.items() if result.is_choice(k, v)} for each in result.lesions)
            result = replace(
                result, lesions=[replace(a, attributes=b) for a, b in zip(result.lesions, kept, strict=True)]
            )
        return [row | {"id": name, "proposed_by": self._proposer(reading)} for row in result.rows()]

    def write(self, out: Path, unlabelled: Counter[State]) -> str:
        """Last of all, since it lists every other file. Gives its own digest."""
        rated = [RATED + each.name for each in self._study.attributes if each.values or not self._names]
        rated += sorted(
            {column for row in (*self._lesions, *self._readings) for column in row if column.startswith(RATED)}
        )
        columns = list(dict.fromkeys([*COLUMNS, *rated]))
        write_table(out / "lesions.csv", columns, self._lesions)
        if any(case["readers"] for case in self.cases):
            write_table(out / "readings.csv", [*columns, "label_number"], self._readings)
        files = dict(sorted((p.relative_to(out).as_posix(), _digest(p)) for p in out.rglob("*") if p.is_file()))
        study = asdict(self._study) | {"rule": self._study.rule if self._study.readers > 1 else None}
        content = {
            **{"format": FORMAT, "lungseg": __version__, "layout": self._layout, "study": study},
            **{"without_label": dict(sorted(unlabelled.items())), "cases": self.cases, "files": files},
        }
        (out / NAME).write_bytes(json.dumps(content, indent=1, ensure_ascii=False).encode() + b"\n")
        files[NAME] = _digest(out / NAME)
        (out / SUMS).write_bytes("".join(f"{digest}  {name}\n" for name, digest in files.items()).encode())
        return files[NAME]


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _numbers_in(label: Result, own: Result) -> list[int | None]:
    """For each of a reader's lesions, the number of the label's that overlaps it most."""
    labelled = [Patch(*part) for part in voxels_of(label.lesions, label.mask)]
    numbers = []
    for window, part in voxels_of(own.lesions, own.mask):
        shared = [np.count_nonzero(each.within(window) & part) for each in labelled]
        numbers.append(label.lesions[int(np.argmax(shared))].number if any(shared) else None)
    return numbers
