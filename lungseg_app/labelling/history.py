"""A case's readings and decisions, and how well its readers agree."""

from datetime import UTC, datetime
from itertools import combinations
from typing import Any

from lungseg_app.imaging import Mask
from lungseg_app.imaging.components import dice
from lungseg_app.labelling.notices import described, frame_ranges
from lungseg_app.labelling.workspace import Workspace
from lungseg_app.store.cases import Case
from lungseg_app.store.record import Record
from lungseg_app.store.revisions import CONSENSUS, Act, Decision, Reading
from lungseg_app.store.standing import Standing, State

_DONE = {
    **{Act.APPROVE: "approved", Act.CHOOSE: "chosen", Act.FLAG: "flagged", Act.LIFT: "flag lifted"},
    **{Act.RESTORE: "restored", Act.WITHDRAW: "withdrawn", Act.DISCARD: "deleted", Act.NOTE: "noted"},
    Act.CLOSE: "was the last blind reading",
}


def history(workspace: Workspace, case: Case, reader: str | None = None) -> dict[str, Any]:
    """``agreement`` is the Dice between each two readers' latest masks, on the frames that both checked."""
    labels = workspace.labels
    record = labels.record(case, reader)
    known = record.revisions if record.is_blind else labels.history(case)
    steps = [step for step in known if isinstance(step, Reading | Decision)]
    latest = {reading.reader: reading for reading in record.of_kind(Reading) if reading.role != CONSENSUS}
    masks = {name: labels.mask(case, reading) for name, reading in latest.items()} if len(latest) > 1 else {}
    pairs = ((pair, _dice(masks[pair[0]], masks[pair[1]], case.is_clip)) for pair in combinations(masks, 2))
    return {
        "state": record.standing.state,
        "described": described(record.standing),
        "revisions": [_row(workspace, case, record, step) for step in steps],
        "agreement": [{"readers": pair, "dice": value} for pair, value in pairs if value is not None],
    }


def _dice(first: Mask, second: Mask, is_clip: bool) -> float | None:
    if not is_clip:
        return dice(first.voxels, second.voxels)
    frames = sorted({*first.labelled_frames} & {*second.labelled_frames})
    return dice(first.voxels[frames], second.voxels[frames]) if frames else None


def _row(workspace: Workspace, case: Case, record: Record, step: Reading | Decision) -> dict[str, Any]:
    reading, fits = step if isinstance(step, Reading) else step.reading, step.image_digest == case.digest
    row = {
        "revision": step.number,
        "time": datetime.fromtimestamp(step.created, UTC).isoformat(timespec="seconds"),
        "reading": reading.number,
        "tag": reading.tag,
        "proposal": reading.proposal.number if reading.proposal and record.find(reading.proposal.number) else None,
    }
    if isinstance(step, Decision):
        state = "of a replaced image" if not fits else "withdrawal" if step.act is Act.WITHDRAW else "decision"
        return row | {"author": step.by, "act": _DONE[step.act], "comment": step.comment, "state": state}
    checked = workspace.labels.mask(case, step).labelled_frames if case.is_clip and fits else None
    return row | {
        "author": step.reader,
        "act": _done_by(step),
        "started_from": step.started_from,
        "proposed_by": step.proposal and str(step.proposal.maker),
        "checked_frames": checked,
        "checked": checked and frame_ranges(checked),
        "seconds": step.seconds,
        "clicks": step.clicks,
        "state": _state(step, record.standing) if fits else "of a replaced image",
    }


def _done_by(reading: Reading) -> str:
    if reading.role == CONSENSUS:
        return "agreed"
    return "edited and approved" if reading.approves else "read blind" if reading.blind else "read"


def _state(reading: Reading, standing: Standing) -> str:
    if reading == standing.opens_with:
        return "flagged" if standing.flag else "current"
    if standing.is_open and reading in standing.blind:
        return State.IN_STUDY
    is_disputing = reading in standing.rivals or (reading in standing.blind and not standing.leading)
    return "disputing" if is_disputing else "earlier"
