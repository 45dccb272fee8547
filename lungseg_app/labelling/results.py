"""A workspace's cases as results: each one's label or, failing that, its proposal."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from lungseg_app.errors import ForbiddenError, InputError
from lungseg_app.formats.result import Result, Signature
from lungseg_app.labelling.lesions import warning_on
from lungseg_app.labelling.notices import described, frame_ranges, names
from lungseg_app.labelling.workspace import Workspace
from lungseg_app.progress import progress
from lungseg_app.store.cases import Case
from lungseg_app.store.revisions import CONSENSUS, FILE, Reading
from lungseg_app.store.standing import Standing


def result_of(workspace: Workspace, case: Case, standing: Standing | None = None) -> Result:
    """As the case stands now, or stood. Making one changes nothing."""
    standing = standing or workspace.labels.standing(case)
    if not (label := standing.label):
        return _proposed(workspace, case, standing)
    result, approval = result_of_reading(workspace, case, label), standing.approval
    remarks = [f"Disputed by {names(rival.reader for rival in standing.rivals)}."] if standing.rivals else []
    if label.role == CONSENSUS:
        remarks.append(f"The consensus of {names(r.reader for r in standing.blind)}, since {label.info['rule']}.")
    if (frames := result.mask.frames) and len(frames) < case.slices:
        remarks.append(f"Only these frames of {case.slices} were checked, and count: {frame_ranges(frames)}.")
    scans = workspace.cases.timelines.scans.get(case.source.patient, [])
    return replace(
        result,
        approval=Signature(approval.by, approval.created) if approval else None,
        remark=" ".join(remarks) or None,
        possible=workspace.lesions.possible(case, result.mask, label),
        timeline=scans[0].digest if any(scan.id == case.id for scan in scans) else None,
    )


def result_of_reading(workspace: Workspace, case: Case, reading: Reading) -> Result:
    mask = workspace.labels.mask(case, reading)
    mask = replace(mask, frames=mask.labelled_frames) if case.is_clip else mask
    return Result(
        *(case.source, workspace.cases.image(case), mask, workspace.lesions.of(case, mask, reading)),
        proposed_by=str(reading.proposal.maker) if reading.proposal else None,
        reading=Signature(reading.reader, reading.created, imported=reading.role == FILE),
        attributes=workspace.labels.study.attributes_for(case.modality),
        warning=warning_on(reading),
    )


def _proposed(workspace: Workspace, case: Case, standing: Standing) -> Result:
    if workspace.labels.study.without_model:
        raise ForbiddenError(f"{case.id}: it has no label yet, and the study withholds the model's proposal")
    proposal, maker = workspace.proposals.preview(case)
    remark = f"Its label does not count: {described(standing)}" if standing.flag else None
    return Result(
        *(case.source, workspace.cases.image(case), proposal.mask, workspace.lesions.of(case, proposal.mask, proposal)),
        proposed_by=str(maker),
        remark=remark or (f"It has no label yet: {described(standing)}." if standing.blind else None),
        possible=workspace.lesions.possible(case, proposal.mask, proposal),
        warning=proposal.warning,
    )


def each_result(workspace: Workspace, cases: Sequence[Case], problems: list[str]) -> Iterator[Result]:
    """A case that cannot be used stops no other."""
    for case in progress(cases, unit="case"):
        try:
            yield result_of(workspace, case)
        except InputError as error:
            problems.append(str(error))
