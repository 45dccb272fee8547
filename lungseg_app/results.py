"""A workspace's cases as results: each one's label or, failing that, its proposal."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path

from tqdm import tqdm

from lungseg_app.carrying import align
from lungseg_app.errors import InputError
from lungseg_app.export import report
from lungseg_app.export.phantom_study import PhantomStudy
from lungseg_app.export.result import Approval, Result
from lungseg_app.imaging import Modality
from lungseg_app.imaging.files import replacing
from lungseg_app.models.catalogue import AUTO
from lungseg_app.proposals import CARRIED
from lungseg_app.store.cases import Case
from lungseg_app.store.folder import FINAL_LABELS
from lungseg_app.store.labels import PROPOSAL, Revision, authoritative
from lungseg_app.store.segmentations import AUTHOR as SEG_AUTHOR
from lungseg_app.workspace import Workspace

MIN_STUDY_SCANS = 3
CARRIED_TITLE = "label carried from another scan"


def result_of(workspace: Workspace, case: Case) -> Result:
    """A label that a reviewer has flagged does not count as approved."""
    labels = workspace.labels
    if label := authoritative(labels.current(case)):
        drawn = labels.numbered(case, label.drawn_in)
        mask, imported = labels.mask(case, label), drawn.author in (str(FINAL_LABELS), SEG_AUTHOR)
        approval = None if label.is_flagged else Approval(drawn.author, drawn.created, imported)
        proposal = labels.numbered(case, drawn.proposal) if drawn.proposal else None
    else:
        mask, approval, proposal = workspace.proposals.make(case).mask, None, labels.get(case, PROPOSAL)
    return Result(
        case.source,
        workspace.cases.image(case),
        mask,
        workspace.proposals.lesions(case, mask),
        _maker(proposal),
        approval,
    )


def _maker(proposal: Revision | None) -> str | None:
    if proposal and proposal.info["model"] == CARRIED:
        return CARRIED_TITLE
    return f"{proposal.info['model']} v{proposal.info['version']}" if proposal else None


def each_result(workspace: Workspace, cases: Sequence[Case], problems: list[str]) -> Iterator[Result]:
    """A case that cannot be used stops no other."""
    for case in tqdm(cases, unit="case", disable=None, leave=False):
        try:
            yield result_of(workspace, case)
        except InputError as error:
            problems.append(str(error))


def phantom_studies(workspace: Workspace, cases: Sequence[Case]) -> Iterator[PhantomStudy]:
    """For each label that was carried to other scans, or that could have been if they had no labels of their own."""
    sources, labels = workspace.carries.sources(), workspace.labels.all_current()
    patients = {case.id: case.source.patient for case in workspace.cases.all()}
    groups: dict[str, list[Case]] = {}
    for case in (case for case in cases if case.modality is Modality.CT):
        label = authoritative(labels.get(case.id, {}))
        if case.id in sources or (label and not label.is_flagged):
            root = patients.get(sources.get(case.id, ""), case.source.patient)
            groups.setdefault(root, []).append(case)
    for name, scans in groups.items():
        if len(scans) >= MIN_STUDY_SCANS and (any(c.id in sources for c in scans) or _is_rigid(workspace, *scans[:2])):
            number, model = workspace.proposals.model(AUTO, Modality.CT)
            study = PhantomStudy(name, f"{model.name} v{number}")
            for reference in each_result(workspace, scans, []):
                if reference.approval or reference.proposed_by == CARRIED_TITLE:
                    with suppress(InputError):
                        study.add(reference, model.segment(reference.image).mask)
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
    origins = workspace.proposals.origins()
    # The studies come first on the page, and have to know which scans a label can be carried to.
    for case in (case for case in cases if case.id in origins):
        with suppress(InputError):
            workspace.proposals.make(case)
    results = each_result(workspace, cases, problems)
    with replacing(path) as draft, draft.open("w", encoding="utf-8") as file:
        file.writelines(
            report.page(workspace.database.studies.name, results, phantom_studies(workspace, cases), problems)
        )
    return problems
