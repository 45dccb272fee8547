"""Reading cases without a server."""

from dataclasses import replace

from lungseg_app.labelling.workspace import Workspace
from lungseg_app.store.revisions import Submission


def opened(folder):
    workspace = Workspace(folder)
    workspace.refresh()
    return workspace


def submit(workspace, name, mask, reader="tester", role="annotator", **how):
    """Gives the reading. Of a clip, all frames are checked unless the mask says which."""
    case = workspace.cases.get(name)
    mask = replace(mask, frames=tuple(range(case.slices))) if case.is_clip and not mask.frames else mask
    return workspace.submit(case, mask, Submission(reader=reader, role=role, **how)).reading


def proposed(workspace, name, *arguments, **options):
    """The kept proposal, and its mask."""
    case = workspace.cases.get(name)
    proposal = workspace.proposals.make(case, *arguments, **options)
    return proposal, workspace.labels.mask(case, proposal)
