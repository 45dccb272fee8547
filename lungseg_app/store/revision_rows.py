"""Revisions as rows of the table ``revisions``."""

import json
import sqlite3
import time
from collections.abc import Mapping
from typing import Any

from pydantic import TypeAdapter

from lungseg_app.measurements.records import LesionRecord
from lungseg_app.models.model import NearMiss
from lungseg_app.store.revisions import Act, Decision, Maker, Proposed, Reading, Revision

# The column ``act`` holds one of these, or a decision's act.
PROPOSE, READ, EDIT = "propose", "read", "edit"
_LESIONS = TypeAdapter(tuple[LesionRecord, ...])


def from_row(row: sqlite3.Row, earlier: Mapping[int, Any]) -> Revision:
    """``earlier`` has the revisions before it, by number."""
    info, place = (
        json.loads(row["info"]),
        {name: row[name] for name in ("number", "case_id", "image_digest", "created")},
    )
    if row["act"] == PROPOSE:
        found = {
            "confidences": {tuple(at): value for at, value in info.pop("findings")},
            "uncertainty": info.pop("uncertainty"),
            "warning": info.pop("warning", None),
            "near_misses": tuple(NearMiss(tuple(at), *rest) for at, *rest in info.pop("near_misses", ())),
        }
        return Proposed(**place, **found, mask=row["mask"], maker=Maker(**info))
    if row["act"] in (READ, EDIT):
        same = {name: row[name] for name in ("mask", "received", "role", "started_from", "tag", "seconds", "clicks")}
        same |= {"blind": bool(row["blind"]), "lesions": _LESIONS.validate_json(row["lesions"])}
        proposal = earlier.get(row["proposal"])
        return Reading(**place, **same, reader=row["author"], approves=row["act"] == EDIT, proposal=proposal, info=info)
    reading = earlier[row["reading"]]
    return Decision(**place, act=Act(row["act"]), reading=reading, by=row["author"], comment=row["comment"], info=info)


def insertion(case_id: str, image_digest: str, **cells: Any) -> tuple[str, tuple[Any, ...]]:
    """A statement that adds a row and gives its number, and the values for it."""
    cells = {"case_id": case_id, "image_digest": image_digest, "created": time.time(), "tag": "", **cells}
    cells |= {"info": json.dumps(cells.get("info", {})), "lesions": json.dumps(cells.get("lesions", ()))}
    statement = f"INSERT INTO revisions ({', '.join(cells)}) VALUES ({', '.join('?' * len(cells))}) RETURNING number"
    return statement, tuple(cells.values())
