"""Taking a workspace's approved labels out."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from tqdm import tqdm

from lungseg_app import curriculum
from lungseg_app.errors import InputError, naming
from lungseg_app.export import training_sets
from lungseg_app.export.dicom import write_dicom
from lungseg_app.export.result import COLUMNS
from lungseg_app.export.tables import write_table
from lungseg_app.imaging import Modality
from lungseg_app.learning import split
from lungseg_app.results import each_result
from lungseg_app.store.cases import Case
from lungseg_app.store.folder import create_empty, file_stem
from lungseg_app.workspace import Workspace


def export(workspace: Workspace, out: Path, layout: str, key: Path | None) -> tuple[int, list[str]]:
    """Gives the number of cases written, and why others were not."""
    studies, cases = workspace.database.studies, [workspace.cases.get(case.id) for case in workspace.dataset().cases]
    if not cases:
        raise InputError(f"{studies} has no submitted label to export")
    if out.resolve().is_relative_to(studies):
        raise InputError(f"{out} lies in the studies folder, where its files would be taken for new cases")
    if key and (layout == "dicom" or key.exists() or key.resolve().is_relative_to(out.resolve())):
        raise InputError("expected --key as a new file outside --out, with the format monai or nnunet")
    create_empty(out)
    if layout == "dicom":
        problems = _as_dicom(workspace, cases, out)
        return len(cases) - len(problems), problems
    # In the order of their voxels' digests, the numbers say nothing of the names.
    names = {case.id: f"case_{n:05}" for n, case in enumerate(sorted(cases, key=lambda case: case.digest), 1)}
    write = training_sets.write_datalists if layout == "monai" else training_sets.write_nnunet
    write(_samples(workspace, names), out)
    if key:
        write_table(key, ("name", "id"), ({"name": name, "id": case} for case, name in names.items()))
    return len(cases), []


def _as_dicom(workspace: Workspace, cases: Sequence[Case], out: Path) -> list[str]:
    problems: list[str] = []
    rows = []
    for result in each_result(workspace, cases, problems):
        try:
            with naming(result.source.id):
                write_dicom(result, out / "dicom" / file_stem(result.source.id))
            rows += result.rows()
        except InputError as error:
            problems.append(str(error))
    write_table(out / "lesions.csv", COLUMNS, rows)
    return problems


def _samples(workspace: Workspace, names: dict[str, str]) -> Iterator[training_sets.Sample]:
    """On the sides that they have here, or would get in the next retraining."""
    cases, sides = [workspace.cases.get(name) for name in names], workspace.sides.all()
    patients: dict[str, int] = {}
    for modality in Modality:
        own = [case for case in cases if case.modality is modality]
        members = curriculum.members(workspace, own)
        sides |= split.settle(members, sides, ())
        for case, member in zip(tqdm(own, unit="case", disable=None, leave=False), members, strict=True):
            patient, mask = patients.setdefault(member.patient, len(patients) + 1), workspace.submitted(case)
            assert mask
            held_out = split.side_of(member, sides) is True
            yield training_sets.Sample(names[case.id], patient, held_out, workspace.cases.image(case), mask)
