"""Writing a workspace's report, with the plots of its phantom studies."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path

from lungseg_app.errors import InputError
from lungseg_app.formats import report
from lungseg_app.formats.phantom_study import PhantomStudy
from lungseg_app.imaging import Modality
from lungseg_app.imaging.files import replacing
from lungseg_app.labelling.carrying import align
from lungseg_app.labelling.results import each_result
from lungseg_app.labelling.workspace import Workspace
from lungseg_app.store.cases import Case
from lungseg_app.store.revisions import CARRIED

MIN_STUDY_SCANS = 3


def phantom_studies(workspace: Workspace, cases: Sequence[Case]) -> Iterator[PhantomStudy]:
    """For each label that was carried to other scans, or that could have been if they had no labels of their own."""
    sources, labelled = workspace.carries.sources(), {case.id for case, _ in workspace.labels.counting()}
    origins = workspace.proposals.origins(cases)
    phantoms = {case.id: case.source.row.phantom or case.source.patient for case in workspace.cases.all()}
    groups: dict[str, list[Case]] = {}
    for case in (case for case in cases if case.modality is Modality.CT):
        if case.id in labelled or (case.id in sources and case.id in origins):
            root = phantoms.get(sources.get(case.id, ""), phantoms[case.id])
            groups.setdefault(root, []).append(case)
    for name, scans in groups.items():
        if len(scans) >= MIN_STUDY_SCANS and (any(c.id in sources for c in scans) or _is_rigid(workspace, *scans[:2])):
            live = workspace.models.suited_to(Modality.CT)
            study = PhantomStudy(name, live.title)
            for reference in each_result(workspace, scans, []):
                if reference.reading or (reference.proposed_by or "").startswith(CARRIED):
                    with suppress(InputError):
                        study.add(reference, live.segmenter.segment(reference.image).mask)
            if study.scans:
                yield study


def _is_rigid(workspace: Workspace, first: Case, second: Case) -> bool:
    """A patient's follow-up scans are no phantom study."""
    try:
        align(workspace.cases.image(first), workspace.cases.image(second))
    except InputError:
        return False
    return True


def write_report(workspace: Workspace, names: Iterable[str], path: Path) -> list[str]:
    """Of the named cases, or of all. Gives what was left out."""
    workspace.refresh()
    chosen = [workspace.cases.get(name) for name in names]
    cases, problems = chosen or workspace.cases.all(), [] if chosen else workspace.problems()
    if not cases:
        raise InputError("; ".join(chain([f"{workspace.database.studies} holds no image"], problems[:1])))
    origins = workspace.proposals.origins(cases)
    # The studies come first on the page, and have to know which scans a label can be carried to.
    for case in (case for case in cases if case.id in origins):
        with suppress(InputError):
            workspace.proposals.preview(case)
    results = each_result(workspace, cases, problems)
    with replacing(path) as draft, draft.open("w", encoding="utf-8") as file:
        file.writelines(
            report.page(workspace.database.studies.name, results, phantom_studies(workspace, cases), problems)
        )
    return problems
