"""Which patients and images are held out, which never changes, and the perceptual hashes that tell copies apart."""

import numpy as np

from lungseg_app.imaging.perceptual_hash import perceptual_hash
from lungseg_app.store.cases import Case, Cases
from lungseg_app.store.database import Database


def names_of(patient: str, image_digest: str) -> tuple[str, str]:
    """What the split calls a case's patient and its image."""
    return f"patient {patient}", f"image {image_digest}"


class Split:
    def __init__(self, database: Database, cases: Cases) -> None:
        self._database, self._cases = database, cases

    def all(self) -> dict[str, bool]:
        return {name: bool(held_out) for name, held_out in self._database.run("SELECT * FROM split")}

    def add(self, assigned: dict[str, bool]) -> None:
        self._database.run_many("INSERT OR IGNORE INTO split VALUES (?, ?)", list(assigned.items()))

    def perceptual_hash(self, case: Case) -> np.ndarray:
        if rows := self._database.run("SELECT hash FROM perceptual_hashes WHERE image_digest = ?", case.digest):
            return np.frombuffer(rows[0][0], "<f2")
        found = perceptual_hash(self._cases.image(case)).astype("<f2")
        self._database.run("INSERT OR IGNORE INTO perceptual_hashes VALUES (?, ?)", case.digest, found.tobytes())
        return found
