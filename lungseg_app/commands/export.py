"""Taking a workspace's labels out."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from tqdm import tqdm

from lungseg_app.errors import InputError, naming
from lungseg_app.formats import training_sets
from lungseg_app.formats.dicom import write_dicom
from lungseg_app.formats.result import COLUMNS
from lungseg_app.formats.tables import write_table
from lungseg_app.imaging import Modality
from lungseg_app.labelling.results import each_result
from lungseg_app.labelling.workspace import Workspace
from lungseg_app.retraining import split
from lungseg_app.retraining.plan import members_of
from lungseg_app.store.cases import Case
from lungseg_app.store.folder import create_empty, file_stem


def export_labels(workspace: Workspace, out: Path, layout: str, key: Path | None) -> tuple[int, list[str]]:
    """Gives the number of cases written, and why others were not."""
    studies, cases = workspace.database.studies, [workspace.cases.get(case.id) for case in workspace.dataset().cases]
    if not cases:
        raise InputError(f"{studies} has no label to export")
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
    """Split as they are here, or would be in the next retraining."""
    cases, assigned = [workspace.cases.get(name) for name in names], workspace.split.all()
    patients: dict[str, int] = {}
    for modality in Modality:
        own = [case for case in cases if case.modality is modality]
        members = members_of(workspace, own)
        assigned |= split.assign(members, assigned, ())
        for case, member in zip(tqdm(own, unit="case", disable=None, leave=False), members, strict=True):
            patient, mask = patients.setdefault(member.patient, len(patients) + 1), workspace.label(case)
            assert mask
            held_out = split.is_held_out(member, assigned) is True
            yield training_sets.Sample(names[case.id], patient, held_out, workspace.cases.image(case), mask)
