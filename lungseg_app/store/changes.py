"""The cases that a model version changed most, with its proposals and those of the version that it was compared to."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass, fields

from lungseg_app.store.database import Database
from lungseg_app.store.mask_files import MaskFiles


@dataclass(frozen=True)
class Change:
    """The Dice is with the reading ``label``. The masks are named as in the store."""

    case_id: str
    label: int
    dice_before: float
    dice_after: float
    mask_before: str
    mask_after: str

    @property
    def gain(self) -> float:
        return self.dice_after - self.dice_before


class Changes:
    def __init__(self, database: Database, files: MaskFiles) -> None:
        self._database, self._files = database, files

    def add(self, model: str, version: int, changes: Sequence[Change], masks: MaskFiles) -> None:
        """Their ``masks`` are copied into the store."""
        for name in (name for change in changes for name in (change.mask_before, change.mask_after)):
            self._files.copy(masks, name)
        rows = [(model, version, *astuple(change)) for change in changes]
        self._database.run_many("INSERT INTO changes VALUES (?, ?, ?, ?, ?, ?, ?, ?)", rows)

    def of(self, model: str, version: int) -> list[Change]:
        """The most improved first."""
        columns = ", ".join(field.name for field in fields(Change))
        rows = self._database.run(f"SELECT {columns} FROM changes WHERE model = ? AND version = ?", model, version)
        return sorted((Change(*row) for row in rows), key=lambda change: -change.gain)
