"""Turning the rows of formats 1 and 2 into proposals, readings and decisions, with the same label counting.

There, a note or a restore repeated the mask in a new row, and a withdrawal was a row without one. Of the latest row of
``final`` and of each ``version_N``, that whose mask was drawn last counted, unless its notes said "flagged".
"""

import json
import re
import sqlite3
from itertools import groupby
from typing import Any

from lungseg_app.store.revision_rows import EDIT, PROPOSE, READ, from_row, insertion
from lungseg_app.store.revisions import DICOM_SEG, FILE, FINAL, FOLDER, PROPOSAL, Act
from lungseg_app.store.standing import Standing, standing_of

Row = dict[str, Any]
_DRAWN_IN = "drawn_in_revision"
_IN_ORDER = "SELECT * FROM revisions WHERE case_id = ? AND image_digest = ? ORDER BY number"


def convert_revisions(connection: sqlite3.Connection) -> None:
    rows = connection.execute("SELECT * FROM revisions ORDER BY case_id, image_digest, number").fetchall()
    cases = {row["number"]: row["case_id"] for row in rows}
    readings: dict[int, int] = {}
    for image, own in groupby(rows, lambda row: (row["case_id"], row["image_digest"])):
        latest: dict[str, Row] = {}
        for row in (dict(row) | {"info": json.loads(row["info"])} for row in own):
            cells = _converted(row, latest, readings, cases)
            readings[row["number"]] = cells.get("reading", row["number"])
            cells["info"] = json.dumps(cells["info"])
            changes = ", ".join(f"{name} = :{name}" for name in cells)
            connection.execute(
                f"UPDATE revisions SET {changes} WHERE number = :number", cells | {"number": row["number"]}
            )
            latest[row["tag"]] = row
        _keep_the_label(connection, image, _counting(latest), readings)
    # Whatever pointed at a note or a restore now points at its reading.
    moved = [(reading, number) for number, reading in readings.items() if reading != number]
    for table, column in (("cases", "mirrored"), ("carries", "label"), ("pacs_sent", "revision")):
        connection.execute(f"CREATE INDEX moving ON {table} ({column})")
        connection.executemany(f"UPDATE OR IGNORE {table} SET {column} = ? WHERE {column} = ?", moved)
        connection.execute("DROP INDEX moving")


def _is_edit(tag: str) -> bool:
    return re.fullmatch(r"version_\d+", tag) is not None


def _counting(latest: dict[str, Row]) -> Row | None:
    """Flagged or not."""
    labels = [row for tag, row in latest.items() if row["mask"] and (tag == FINAL or _is_edit(tag))]
    has_final = any(row["tag"] == FINAL for row in labels)
    return max(labels, key=lambda row: row["info"].get(_DRAWN_IN, row["number"])) if has_final else None


def _notes(row: Row) -> dict[str, Any]:
    notes = row["info"].get("segmentationMeta")
    return notes if isinstance(notes, dict) else {}


def _converted(row: Row, latest: dict[str, Row], readings: dict[int, int], cases: dict[int, str]) -> Row:
    """The cells that change. ``latest`` has the last row of each tag before this one."""
    info, counting, before = dict(row["info"]), _counting(latest), latest.get(row["tag"], row)

    def decision(act: Act, about: int, by: str) -> Row:
        comment = str(_notes(row).get("comment") or "")
        return {"act": act, "reading": readings[about], "author": by, "comment": comment, "info": info, "mask": None}

    if row["tag"] == PROPOSAL and row["mask"]:
        return {"act": PROPOSE, "info": info | ({"carried_from": cases[info["label"]]} if "label" in info else {})}
    if not row["mask"]:
        return decision(Act.WITHDRAW if row["tag"] == FINAL else Act.DISCARD, before["number"], row["author"])
    if info.pop(_DRAWN_IN, None):
        was, status = (_notes(each).get("status") for each in (before, row))
        act = Act.FLAG if status == "flagged" else Act.APPROVE if status == "approved" else Act.LIFT
        decides = before is counting and status != was and (act is not Act.LIFT or was == "flagged")
        return decision(act if decides else Act.NOTE, before["number"], info.pop("noted_by"))
    if info.keys() == {"restored_from", "restored_by"}:
        return decision(Act.RESTORE, info.pop("restored_from"), info.pop("restored_by"))
    author = FOLDER if row["author"] in ("labels/final", "labels\\final") else row["author"]
    return {
        "act": EDIT if _is_edit(row["tag"]) else READ,
        "author": author,
        "role": FILE if author in (FOLDER, DICOM_SEG) else "",
        "started_from": readings[counting["number"]] if counting else row["proposal"],
        "info": info,
    }


def _keep_the_label(
    connection: sqlite3.Connection, image: tuple[str, str], old: Row | None, readings: dict[int, int]
) -> None:
    """Where today's rules would end with another label or flag than the old ones did, decisions say so."""

    def standing() -> Standing:
        revisions: dict[int, Any] = {}
        for row in connection.execute(_IN_ORDER, image):
            revisions[row["number"]] = from_row(row, revisions)
        return standing_of(revisions.values())

    def decide(act: Act, reading: int, comment: str = "As it stood before the upgrade") -> None:
        connection.execute(*insertion(*image, act=act, reading=reading, author="upgrade", comment=comment)).fetchall()

    now = standing()
    if not old:
        if now.leading:
            decide(Act.WITHDRAW, now.leading.number)
        return
    wanted, was_flagged = readings[old["number"]], _notes(old).get("status") == "flagged"
    if not now.leading or now.leading.number != wanted or now.rivals:
        decide(Act.RESTORE, wanted)
        now = standing()
    if was_flagged and not now.flag:
        decide(Act.FLAG, wanted, str(_notes(old).get("comment") or ""))
    elif now.flag and not was_flagged:
        decide(Act.LIFT, wanted)
