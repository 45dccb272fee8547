"""A workspace's cases as results: each one's label or, failing that, its proposal."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from tqdm import tqdm

from lungseg_app.errors import InputError
from lungseg_app.formats.result import Result, Signature
from lungseg_app.labelling.notices import described, frame_ranges, names
from lungseg_app.labelling.workspace import Workspace
from lungseg_app.store.cases import Case
from lungseg_app.store.revisions import FILE


def result_of(workspace: Workspace, case: Case) -> Result:
    """Making one changes nothing."""
    image, standing = workspace.cases.image(case), workspace.labels.standing(case)
    if not (label := standing.label):
        proposal, maker = workspace.proposals.preview(case)
        lesions = workspace.proposals.lesions(case, proposal.mask, proposal)
        remark = f"Its label does not count: {described(standing)}" if standing.flag else None
        possible = workspace.proposals.possible(case, proposal.mask, proposal)
        return Result(case.source, image, proposal.mask, lesions, str(maker), remark=remark, possible=possible)
    mask, approval = workspace.labels.mask(case, label), standing.approval
    mask = replace(mask, frames=mask.labelled_frames) if case.is_clip else mask
    remarks = [f"Disputed by {names(rival.reader for rival in standing.rivals)}."] if standing.rivals else []
    if mask.frames and len(mask.frames) < case.slices:
        remarks.append(f"Only these frames of {case.slices} were checked, and count: {frame_ranges(mask.frames)}.")
    return Result(
        *(case.source, image, mask, workspace.proposals.lesions(case, mask, label)),
        proposed_by=str(label.proposal.maker) if label.proposal else None,
        reading=Signature(label.reader, label.created, imported=label.role == FILE),
        approval=Signature(approval.by, approval.created) if approval else None,
        remark=" ".join(remarks) or None,
        possible=workspace.proposals.possible(case, mask, label),
    )


def each_result(workspace: Workspace, cases: Sequence[Case], problems: list[str]) -> Iterator[Result]:
    """A case that cannot be used stops no other."""
    for case in tqdm(cases, unit="case", disable=None, leave=False):
        try:
            yield result_of(workspace, case)
        except InputError as error:
            problems.append(str(error))
