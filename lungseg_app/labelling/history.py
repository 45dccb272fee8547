"""A case's label revisions, and how well its readers agree."""

from datetime import UTC, datetime
from itertools import combinations
from typing import Any

from lungseg_app.evaluation.metrics import score
from lungseg_app.labelling.workspace import Workspace
from lungseg_app.store.cases import Case
from lungseg_app.store.labels import PROPOSAL, authoritative


def history(workspace: Workspace, case: Case) -> dict[str, Any]:
    """``agreement`` is the Dice between each two readers' latest masks."""
    labels = workspace.labels
    revisions = [revision for revision in labels.history(case) if revision.tag != PROPOSAL]
    current = authoritative(labels.current(case))
    latest = {r.author: r for r in revisions if r.mask and r.image_digest == case.digest}
    masks = {author: labels.mask(case, revision) for author, revision in latest.items()} if len(latest) > 1 else {}
    return {
        "revisions": [
            {
                "revision": r.number,
                "tag": r.tag,
                "author": r.author,
                "time": datetime.fromtimestamp(r.created, UTC).isoformat(timespec="seconds"),
                "proposal": r.proposal,
                "state": _state(r == current, r.mask is not None, r.image_digest == case.digest),
            }
            for r in revisions
        ],
        "agreement": [
            {"readers": pair, "dice": score(masks[pair[0]], masks[pair[1]], case.modality).dice}
            for pair in combinations(masks, 2)
        ],
    }


def _state(is_current: bool, has_mask: bool, fits: bool) -> str:
    return "current" if is_current else "withdrawal" if not has_mask else "earlier" if fits else "of a replaced image"
