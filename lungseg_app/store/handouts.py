"""What each reader was last given of each case, and who holds which."""

import json
import time
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from lungseg_app.store.cases import Case
from lungseg_app.store.database import Database

HOLD_SECONDS = 30 * 60


@dataclass(frozen=True)
class Handout:
    """``revision`` is the mask that the reader started from, and ``clicks`` how many they have made on it since.

    Of a clip, ``frame_digests`` name the frames of the last mask sent, and ``touched`` are those that were worked in.
    ``opened`` and ``skipped`` are times. A reader who ``wants_reading`` was handed the case for its reading's sake.
    """

    image_digest: str | None = None
    revision: int | None = None
    frame_digests: Sequence[str] = ()
    touched: Sequence[int] = ()
    clicks: int = 0
    opened: float = 0.0
    holding: bool = False
    wants_reading: bool = False
    skipped: float = 0.0

    @property
    def is_held(self) -> bool:
        return self.holding and self.opened > time.time() - HOLD_SECONDS


class Handouts:
    def __init__(self, database: Database) -> None:
        self._database = database

    def get(self, case: Case, reader: str) -> Handout:
        columns = ", ".join(Handout.__dataclass_fields__)
        statement = f"SELECT {columns} FROM handouts WHERE case_id = ? AND reader = ?"
        for row in map(dict, self._database.run(statement, case.id, reader)):
            return Handout(**row | {name: json.loads(row[name]) for name in ("frame_digests", "touched")})
        return Handout()

    def _set(self, case: Case, reader: str, **cells: object) -> None:
        changes = ", ".join(f"{name} = excluded.{name}" for name in cells)
        statement = f"INSERT INTO handouts (case_id, reader, {', '.join(cells)}) VALUES (?, ?{', ?' * len(cells)})"
        self._database.run(f"{statement} ON CONFLICT DO UPDATE SET {changes}", case.id, reader, *cells.values())

    def note_image(self, case: Case, reader: str) -> None:
        if self.get(case, reader).image_digest not in (None, case.digest):
            self._set(case, reader, frame_digests="[]", touched="[]", clicks=0)
        self._set(case, reader, image_digest=case.digest)

    def note_mask(
        self,
        case: Case,
        reader: str,
        revision: int | None,
        frame_digests: Sequence[str] = (),
        touched: Collection[int] = (),
        clicks: int = 0,
    ) -> None:
        frames = {"frame_digests": json.dumps(frame_digests), "touched": json.dumps(sorted(touched))}
        self._set(case, reader, revision=revision, clicks=clicks, wants_reading=False, **frames)

    def hold(self, case: Case, reader: str, wants_reading: bool = False) -> None:
        self._set(case, reader, opened=time.time(), holding=True, wants_reading=wants_reading)

    def release(self, case: Case, reader: str, skipped: bool = False) -> None:
        self._set(case, reader, holding=False, **{"skipped": time.time()} if skipped else {})

    def holders(self) -> dict[str, dict[str, float]]:
        """By case that is held, who holds it and since when."""
        held: dict[str, dict[str, float]] = defaultdict(dict)
        statement = "SELECT case_id, reader, opened FROM handouts WHERE opened > ? AND holding"
        for case, reader, opened in self._database.run(statement, time.time() - HOLD_SECONDS):
            held[case][reader] = opened
        return dict(held)

    def skipped(self, reader: str | None = None) -> dict[str, float]:
        """By case that the reader, or else anyone, has skipped, when they last skipped or opened it."""
        statement = """SELECT case_id, max(max(skipped, opened)) FROM handouts
        WHERE skipped AND (?1 IS NULL OR reader = ?1) GROUP BY case_id"""
        return {row[0]: row[1] for row in self._database.run(statement, reader)}

    def note_review(self, case: Case) -> None:
        self._database.run("UPDATE cases SET reopened = ? WHERE id = ?", time.time(), case.id)

    def reviewed(self) -> dict[str, float]:
        """By case, when its label was last handed out to be looked at."""
        return {row[0]: row[1] for row in self._database.run("SELECT id, reopened FROM cases WHERE reopened")}
