"""A workspace's cases as results: each one's label or, failing that, its proposal."""

from collections.abc import Iterator, Sequence

from tqdm import tqdm

from lungseg_app.errors import InputError
from lungseg_app.formats.result import Approval, Result
from lungseg_app.labelling.proposals import CARRIED
from lungseg_app.labelling.workspace import Workspace
from lungseg_app.store.cases import Case
from lungseg_app.store.folder import FINAL_LABELS
from lungseg_app.store.labels import PROPOSAL, Revision, authoritative
from lungseg_app.store.segmentations import AUTHOR as SEG_AUTHOR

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
