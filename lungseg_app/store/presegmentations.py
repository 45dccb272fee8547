"""What the live model makes of each case. All of it can be worked out again."""

import threading
from dataclasses import dataclass

import numpy as np

from lungseg_app.store.database import Database


@dataclass(frozen=True, eq=False)
class Presegmentation:
    """``subject`` names the voxels, weights and label that it holds for. A refused case has no embedding."""

    subject: str
    uncertainty: float
    embedding: np.ndarray


class Presegmentations:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._known: dict[str, Presegmentation] = {}
        self._seen, self._catching_up = 0, threading.Lock()

    def all(self) -> dict[str, Presegmentation]:
        """The latest of each case, whichever process made it."""
        with self._catching_up:
            rows = self._database.run("SELECT * FROM presegmentations WHERE position > ? ORDER BY position", self._seen)
            for position, case, subject, uncertainty, embedding in rows:
                self._known[case] = Presegmentation(subject, uncertainty, np.frombuffer(embedding, "<f2"))
                self._seen = position
        return self._known

    def put(self, case: str, presegmentation: Presegmentation) -> None:
        values = (
            case,
            presegmentation.subject,
            presegmentation.uncertainty,
            presegmentation.embedding.astype("<f2").tobytes(),
        )
        self._database.run("INSERT OR REPLACE INTO presegmentations VALUES (NULL, ?, ?, ?, ?)", *values)
