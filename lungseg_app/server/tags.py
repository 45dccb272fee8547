"""MONAI Label's tags, and the notes of Slicer's Reviewer, in terms of readings and decisions."""

import re
from typing import Any

from lungseg_app.errors import ConflictError, NotFoundError
from lungseg_app.labelling.workspace import Workspace
from lungseg_app.store.cases import Case
from lungseg_app.store.record import Record
from lungseg_app.store.revisions import FINAL, Act, Decision, Proposed, Reading
from lungseg_app.store.standing import State

NOTES = "segmentationMeta"
_STATUS = {Act.APPROVE: "approved", Act.CHOOSE: "approved", Act.FLAG: "flagged"}


def is_edit(tag: str) -> bool:
    """By Slicer's Reviewer."""
    return re.fullmatch(r"version_\d+", tag) is not None


def tagged(record: Record, case: Case, tag: str) -> Proposed | Reading:
    if revision := record.tags.get(tag):
        return revision
    raise NotFoundError(f"case {case.id!r} has no label tagged {tag!r}")


def _annotated(record: Record, tag: str, reading: Reading) -> Reading:
    """The Reviewer keeps notes for each tag, so those on ``final`` stay with the reading that its edits replaced."""
    replaced = (each for each in reversed(record.standing.succession) if not is_edit(each.tag))
    return next(replaced, reading) if tag == FINAL else reading


def notes_on(record: Record, tag: str, reading: Reading) -> dict[str, Any]:
    """What clients have noted, with the status and comment of any approval or flag in place of their own."""
    subject, info = _annotated(record, tag, reading), dict(reading.info)
    for decision in record.of_kind(Decision):
        info |= decision.info if decision.reading.number == subject.number else {}
    verdict = record.standing.verdicts.get(subject.number)
    if verdict or NOTES in info:
        notes = dict.fromkeys(("level", "approvedBy", "comment", "editTime"), "") | _notes(info) | {"status": ""}
        if verdict:
            notes |= {"status": _STATUS[verdict.act], "approvedBy": notes["approvedBy"] or verdict.by}
            notes |= {"comment": verdict.comment, "editTime": notes["editTime"] or int(verdict.created)}
        info[NOTES] = notes
    return info


def _notes(info: dict[str, Any]) -> dict[str, Any]:
    return info[NOTES] if isinstance(info.get(NOTES), dict) else {}


def has_status(info: dict[str, Any]) -> bool:
    return _notes(info).get("status") in _STATUS.values()


def annotate(workspace: Workspace, case: Case, tag: str, info: dict[str, Any], by: str) -> None:
    """The Reviewer sends the notes of every tag again whenever one changes, so only a new status is a decision."""
    with workspace.mirror.changing(case):
        record = workspace.labels.record(case)
        reading, standing = tagged(record, case, tag), record.standing
        assert isinstance(reading, Reading)
        subject = _annotated(record, tag, reading)
        status, comment = _notes(info).get("status"), str(_notes(info).get("comment") or "")
        flag, decisions = standing.flag_on(subject), []
        if status == "approved" and (standing.state, standing.label) != (State.APPROVED, reading):
            _check_seen(workspace, case, reading, by)
            decisions.append((Act.APPROVE, reading))
        if status == "flagged" and subject in standing.succession and not (flag and flag.comment == comment):
            decisions.append((Act.FLAG, subject))
        elif flag and (flag == standing.flag if status == "" else status == "approved" and subject != reading):
            decisions.append((Act.LIFT, subject))
        for act, about in decisions or [(Act.NOTE, subject)]:
            workspace.labels.add_decision(case, act, about, by, comment, info)


def _check_seen(workspace: Workspace, case: Case, reading: Reading, by: str) -> None:
    """A reviewer who loaded the label before it was replaced would approve what they never saw."""
    sent = workspace.labels.revision(workspace.handouts.get(case, by).revision)
    if isinstance(sent, Reading) and not reading.holds(sent.mask):
        raise ConflictError(f"the label of {case.id!r} has changed since you loaded it; load it again")
