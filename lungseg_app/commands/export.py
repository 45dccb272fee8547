"""Taking a workspace's labels out, as they stand at one moment."""

import shutil
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from lungseg_app.commands.manifest import NAME, Exported, Manifest
from lungseg_app.errors import InputError, naming
from lungseg_app.formats.dicom import write_dicom
from lungseg_app.formats.tables import write_table
from lungseg_app.formats.training_sets import Datalists, Nnunet, Sample, TrainingSet
from lungseg_app.imaging import Modality
from lungseg_app.labelling.agreement import independent_readings
from lungseg_app.labelling.notices import counted
from lungseg_app.labelling.results import result_of, result_of_reading
from lungseg_app.labelling.workspace import Workspace
from lungseg_app.models import catalogue
from lungseg_app.progress import progress
from lungseg_app.retraining.plan import members_of, split_for_good
from lungseg_app.retraining.split import is_held_out
from lungseg_app.store.cases import Case
from lungseg_app.store.folder import create_empty, file_stem
from lungseg_app.store.record import Record

TRAINING_SETS: dict[str, type[TrainingSet]] = {"monai": Datalists, "nnunet": Nnunet}


def export_labels(workspace: Workspace, out: Path, layout: str, key: Path | None) -> tuple[list[str], list[str]]:
    """Gives what to tell the user, and why any labelled case was not written."""
    workspace.refresh()
    records = workspace.labels.records()
    labelled = [(workspace.cases.get(case.id), record) for case, record in records if record.standing.label]
    _check(workspace.database.studies, out, key, layout, len(labelled))
    create_empty(out)
    cases, training_set = (
        [case for case, _ in labelled],
        TRAINING_SETS[layout](out) if layout in TRAINING_SETS else None,
    )
    names, patients = _renumbered(cases) if training_set else ({}, {})
    manifest, sides, problems = Manifest(layout, workspace.labels.study, names), _sides(workspace, cases), []
    labelled.sort(key=lambda entry: names.get(entry[0].id, entry[0].id))
    for case, record in progress(labelled, unit="case"):
        name, patient = names.get(case.id, case.id), patients.get(case.source.patient, case.source.patient)
        try:
            with naming(case.id):
                each = _exported(workspace, case, record, name, patient, sides[case.id])
                _add(training_set, each) if training_set else _write(each, out, as_structures=layout == "rtstruct")
            manifest.add(each)
        except InputError as error:
            problems.append(str(error))
    if training_set:
        training_set.finish()
    unlabelled = Counter(record.standing.state for _, record in records if not record.standing.label)
    lines = [
        f"Wrote {counted(len(manifest.cases), 'case')} to {out}",
        f"SHA-256 of {NAME}: {manifest.write(out, unlabelled)}",
    ]
    if unlabelled:
        lines.append(f"Without a label: {', '.join(f'{count} {state}' for state, count in unlabelled.items())}")
    if layout == "rtstruct" and any(case.modality is not Modality.CT for case in cases):
        lines.append("An RTSTRUCT cannot hold ultrasound, so those cases are written as SEG and SR")
    if key:
        write_table(key, ("name", "id"), ({"name": name, "id": case} for case, name in names.items()))
    return lines, problems


def _check(studies: Path, out: Path, key: Path | None, layout: str, labels: int) -> None:
    if not labels:
        raise InputError(f"{studies} has no label to export")
    if out.resolve().is_relative_to(studies):
        raise InputError(f"{out} lies in the studies folder, where its files would be taken for new cases")
    if key and (layout not in TRAINING_SETS or key.exists() or key.resolve().is_relative_to(out.resolve())):
        raise InputError("expected --key as a new file outside --out, with the format monai or nnunet")


def _renumbered(cases: Sequence[Case]) -> tuple[dict[str, str], dict[str, int]]:
    """Cases and patients. In the order of their voxels' digests, the numbers say nothing of the names."""
    ordered = sorted(cases, key=lambda case: case.digest)
    patients = dict.fromkeys(case.source.patient for case in ordered)
    return {case.id: f"case_{n:05}" for n, case in enumerate(ordered, 1)}, {p: n for n, p in enumerate(patients, 1)}


def _sides(workspace: Workspace, cases: Sequence[Case]) -> dict[str, bool | None]:
    """Whether each is held out. Retraining keeps to this, so that what a manifest says stays true."""
    sides: dict[str, bool | None] = {}
    for model, kind in catalogue.MODELS.items():
        members = members_of(workspace, [case for case in cases if case.modality is kind.modality])
        assigned = split_for_good(workspace, model, members)
        sides |= {member.id: is_held_out(member, assigned) for member in members}
    return sides


def _exported(
    workspace: Workspace, case: Case, record: Record, name: str, patient: str | int, held_out: bool | None
) -> Exported:
    readings = own if len(own := independent_readings(record)) > 1 else []
    results = [(reading, result_of_reading(workspace, case, reading)) for reading in readings]
    return Exported(
        case, record.standing, name, patient, held_out, result_of(workspace, case, record.standing), results
    )


def _add(training_set: TrainingSet, each: Exported) -> None:
    readers = {result.reader_folder: result.mask for _, result in each.readings}
    training_set.add(
        Sample(each.name, int(each.patient), bool(each.held_out), each.label.image, each.label.mask, readers)
    )


def _write(each: Exported, out: Path, as_structures: bool) -> None:
    folder = out / "dicom" / file_stem(each.name)
    try:
        write_dicom(each.label, folder, as_structures, [result for _, result in each.readings])
    except InputError:
        shutil.rmtree(folder, ignore_errors=True)
        raise
