"""Which label was carried to which scan, or why it was not."""

import json
from dataclasses import dataclass

from lungseg_app.store.cases import Case
from lungseg_app.store.database import Database


@dataclass(frozen=True)
class Carry:
    """``label`` is the source's revision, and ``proposal`` the one made of it, unless there is a ``refusal``.

    One that was not ``requested`` is the server's own, between scans of one phantom.
    """

    source: str
    label: int
    proposal: int | None
    numbers: dict[tuple[int, ...], int]
    refusal: str | None = None
    requested: bool = False


class Carries:
    def __init__(self, database: Database) -> None:
        self._database = database

    def of(self, case: Case) -> list[Carry]:
        """The latest first."""
        statement = "SELECT * FROM carries WHERE case_id = ? AND image_digest = ? ORDER BY rowid DESC"
        return [
            Carry(
                r["source"],
                r["label"],
                r["proposal"],
                {tuple(p): n for p, n in json.loads(r["numbers"])},
                r["refusal"],
                bool(r["requested"]),
            )
            for r in self._database.run(statement, case.id, case.digest)
        ]

    def sources(self) -> dict[str, str]:
        """By case, the one whose label was last carried to it."""
        rows = self._database.run("SELECT case_id, source FROM carries WHERE proposal ORDER BY rowid")
        return {row[0]: row[1] for row in rows}

    def requested(self) -> set[str]:
        """The cases that a label was carried to on request."""
        return {row[0] for row in self._database.run("SELECT case_id FROM carries WHERE proposal AND requested")}

    def add(self, case: Case, carry: Carry) -> None:
        numbers = json.dumps(list(carry.numbers.items()))
        values = (carry.source, carry.label, carry.proposal, numbers, carry.refusal, carry.requested)
        self._database.run("INSERT INTO carries VALUES (?, ?, ?, ?, ?, ?, ?, ?)", case.id, case.digest, *values)
