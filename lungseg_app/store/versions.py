"""A site's model versions, and which of them is live. Version 0 is the model that ships in the package."""

import shutil
import time
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from lungseg_app.errors import ConflictError, InputError, NotFoundError
from lungseg_app.models.weights import SHIPPED, Card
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

    def card(self, model: str, number: int) -> Card:
        self._check(model, number)
        return _card(self.folder(model, number))

    def _check(self, model: str, number: int) -> None:
        if not 0 <= number < len(self.all(model)):
            raise NotFoundError(f"{model} has no version {number}")

    def promote(self, model: str, number: int) -> None:
        self._check(model, number)
        with self._database.lock:
            if number != self.live(model):
                self._make_live(model, number, rolls_back=False)

    def before_live(self, model: str) -> int | None:
        """The version that was live before the last promotion that has not been rolled back."""
        stack = [0]
        statement = "SELECT number, rolls_back FROM promotions WHERE model = ? ORDER BY position"
        for number, rolls_back in self._database.run(statement, model):
            stack = stack[:-1] if rolls_back else stack if number == stack[-1] else [*stack, number]
        return stack[-2] if len(stack) > 1 else None

    def roll_back(self, model: str, live: int | None = None) -> int:
        """Undo that promotion. It is refused if the caller takes another version to be ``live`` than is."""
        with self._database.lock:
            if live not in (None, now := self.live(model)):
                raise ConflictError(f"{model} v{now} is live now, not v{live}, so nothing was rolled back")
            if (earlier := self.before_live(model)) is None:
                raise InputError(f"{model} is at the shipped version; there is nothing to roll back")
            self._make_live(model, earlier, rolls_back=True)
        return earlier

    def _make_live(self, model: str, number: int, rolls_back: bool) -> None:
        self._database.run("INSERT INTO promotions VALUES (NULL, ?, ?, ?, ?)", model, number, time.time(), rolls_back)

    def newest_described(self, model: str) -> str:
        """Where the newest version stands now, and how it was judged."""
        newest, live = self.all(model)[-1], self.live(model)
        standing = {
            "live": "is live",
            "candidate": f"stays a candidate, and v{live} live",
            "earlier": f"was live, and v{live} is now",
        }
        return f"{model} v{newest.number} {standing[newest.state]}: {newest.verdict}"


# A version's folder never changes.
_card = lru_cache(maxsize=8)(Card.read)
