"""A site's model versions, and which of them is live. Version 0 is the model that ships in the package."""

import shutil
import time
from dataclasses import dataclass
from pathlib import Path

from lungseg_app.errors import InputError, NotFoundError
from lungseg_app.models.weights import SHIPPED
from lungseg_app.store.database import Database


@dataclass(frozen=True)
class Version:
    model: str
    number: int
    parent: int | None
    created: float | None
    verdict: str
    state: str


class Versions:
    def __init__(self, database: Database) -> None:
        self._database = database

    def all(self, model: str) -> list[Version]:
        rows = self._database.run("SELECT * FROM versions WHERE model = ? ORDER BY number", model)
        promoted = self._promoted(model)

        def state(number: int) -> str:
            return "live" if number == promoted[-1] else "earlier" if number in promoted else "candidate"

        shipped = Version(model, 0, None, None, "shipped with Lungseg", state(0))
        return [shipped, *(Version(**row, state=state(row["number"])) for row in rows)]

    def _promoted(self, model: str) -> list[int]:
        rows = self._database.run("SELECT number FROM promotions WHERE model = ? ORDER BY position", model)
        return [0, *(row["number"] for row in rows)]

    def live(self, model: str) -> int:
        rows = self._database.run("SELECT number FROM promotions WHERE model = ? ORDER BY position DESC LIMIT 1", model)
        return rows[0]["number"] if rows else 0

    def folder(self, model: str, number: int) -> Path:
        return self._database.folder / "models" / model / f"v{number}" if number else SHIPPED / model

    def add(self, model: str, trained: Path, parent: int | None, verdict: str) -> Version:
        """Move a finished model's folder in."""
        with self._database.lock:
            number = self.all(model)[-1].number + 1
            target = self.folder(model, number)
            target.parent.mkdir(parents=True, exist_ok=True)
            # Only a run that was killed at this very point leaves such a folder.
            shutil.rmtree(target, ignore_errors=True)
            trained.rename(target)
            self._database.run(
                "INSERT INTO versions VALUES (?, ?, ?, ?, ?)", model, number, parent, time.time(), verdict
            )
        return self.all(model)[number]

    def promote(self, model: str, number: int) -> None:
        if not 0 <= number < len(self.all(model)):
            raise NotFoundError(f"{model} has no version {number}")
        self._database.run("INSERT INTO promotions VALUES (NULL, ?, ?, ?)", model, number, time.time())

    def roll_back(self, model: str) -> int:
        """Go back to the version that was live when the current one was first promoted."""
        history = self._promoted(model)
        if not history[-1]:
            raise InputError(f"{model} is at the shipped version; there is nothing to roll back")
        earlier = history[history.index(history[-1]) - 1]
        self.promote(model, earlier)
        return earlier
