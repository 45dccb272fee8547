"""The sides of the training split, which are only ever added, and the likenesses that tell copies of an image."""

import numpy as np

from lungseg_app.imaging.likeness import likeness
from lungseg_app.store.cases import Case, Cases
from lungseg_app.store.database import Database


class Sides:
    def __init__(self, database: Database, cases: Cases) -> None:
        self._database, self._cases = database, cases

    def all(self) -> dict[str, bool]:
        return {name: bool(held_out) for name, held_out in self._database.run("SELECT * FROM sides")}

    def add(self, sides: dict[str, bool]) -> None:
        self._database.run_many("INSERT INTO sides VALUES (?, ?)", list(sides.items()))

    def likeness(self, case: Case) -> np.ndarray:
        if rows := self._database.run("SELECT likeness FROM likenesses WHERE image_digest = ?", case.digest):
            return np.frombuffer(rows[0][0], "<f2")
        found = likeness(self._cases.image(case)).astype("<f2")
        self._database.run("INSERT OR IGNORE INTO likenesses VALUES (?, ?)", case.digest, found.tobytes())
        return found
