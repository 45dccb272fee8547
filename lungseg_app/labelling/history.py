"""A case's readings and decisions, and how well its readers agree."""

from datetime import UTC, datetime
from itertools import combinations
from typing import Any

from lungseg_app.imaging import Mask
from lungseg_app.imaging.components import dice
from lungseg_app.labelling.notices import described, frame_ranges
from lungseg_app.labelling.workspace import Workspace
from lungseg_app.store.cases import Case
from lungseg_app.store.revisions import Act, Decision, Reading
from lungseg_app.store.standing import Standing

_DONE = {
    **{Act.APPROVE: "approved", Act.CHOOSE: "chosen", Act.FLAG: "flagged", Act.LIFT: "flag lifted"},
    **{Act.RESTORE: "restored", Act.WITHDRAW: "withdrawn", Act.DISCARD: "deleted", Act.NOTE: "noted"},
}


def history(workspace: Workspace, case: Case) -> dict[str, Any]:
    """``agreement`` is the Dice between each two readers' latest masks, on the frames that both checked."""
    labels = workspace.labels
    record, steps = labels.record(case), [r for r in labels.history(case) if isinstance(r, Reading | Decision)]
    latest = {reading.reader: reading for reading in record.of_kind(Reading)}
    masks = {reader: labels.mask(case, reading) for reader, reading in latest.items()} if len(latest) > 1 else {}
    pairs = ((pair, _dice(masks[pair[0]], masks[pair[1]], case.is_clip)) for pair in combinations(masks, 2))
    return {
        "state": record.standing.state,
        "described": described(record.standing),
        "revisions": [_row(workspace, case, record.standing, step) for step in steps],
        "agreement": [{"readers": pair, "dice": value} for pair, value in pairs if value is not None],
    }


def _dice(first: Mask, second: Mask, is_clip: bool) -> float | None:
    if not is_clip:
        return dice(first.voxels, second.voxels)
    frames = sorted({*first.labelled_frames} & {*second.labelled_frames})
    return dice(first.voxels[frames], second.voxels[frames]) if frames else None


def _row(workspace: Workspace, case: Case, standing: Standing, step: Reading | Decision) -> dict[str, Any]:
    reading, fits = step if isinstance(step, Reading) else step.reading, step.image_digest == case.digest
    row = {
        "revision": step.number,
        "time": datetime.fromtimestamp(step.created, UTC).isoformat(timespec="seconds"),
        "reading": reading.number,
        "tag": reading.tag,
        "proposal": reading.proposal and reading.proposal.number,
    }
    if isinstance(step, Decision):
        state = "of a replaced image" if not fits else "withdrawal" if step.act is Act.WITHDRAW else "decision"
        return row | {"author": step.by, "act": _DONE[step.act], "comment": step.comment, "state": state}
    checked = workspace.labels.mask(case, step).labelled_frames if case.is_clip and fits else None
    return row | {
        "author": step.reader,
        "act": "edited and approved" if step.approves else "read",
        "started_from": step.started_from,
        "proposed_by": step.proposal and str(step.proposal.maker),
        "checked_frames": checked,
        "checked": checked and frame_ranges(checked),
        "seconds": step.seconds,
        "clicks": step.clicks,
        "state": _state(step, standing) if fits else "of a replaced image",
    }


def _state(reading: Reading, standing: Standing) -> str:
    if reading == standing.opens_with:
        return "flagged" if standing.flag else "current"
    return "disputing" if reading in standing.rivals else "earlier"
