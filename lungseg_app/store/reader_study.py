"""How a folder's cases are read: by how many people, with or without the model, and what they say of each lesion."""

import json
import time
from dataclasses import asdict, dataclass
from functools import lru_cache

from pydantic import TypeAdapter

from lungseg_app.errors import InputError
from lungseg_app.imaging import Modality
from lungseg_app.store.attributes import DEFAULT_ATTRIBUTES, Attribute
from lungseg_app.store.database import Database

MAX_READERS = 20


@dataclass(frozen=True)
class ReaderStudy:
    """Readers agree on a case if all mark the same lesions, and each two outline each lesion at ``min_dice``."""

    readers: int = 1
    without_model: bool = False
    min_dice: float = 0.7
    locked: bool = False
    attributes: tuple[Attribute, ...] = DEFAULT_ATTRIBUTES

    def __post_init__(self) -> None:
        if not 1 <= self.readers <= MAX_READERS:
            raise InputError(f"expected 1 to {MAX_READERS} readers, got {self.readers}")
        if not 0 < self.min_dice <= 1:
            raise InputError(f"expected the least Dice above 0 and at most 1, got {self.min_dice}")

    @property
    def rule(self) -> str:
        return f"all readers mark the same lesions, and each two outline each lesion at Dice {self.min_dice:g} or more"

    def attributes_for(self, modality: Modality) -> list[Attribute]:
        return [attribute for attribute in self.attributes if attribute.modality is modality]


_parsed = lru_cache(maxsize=4)(TypeAdapter(ReaderStudy).validate_json)


def current_study(database: Database) -> ReaderStudy:
    rows = database.run("SELECT settings FROM reader_studies ORDER BY position DESC LIMIT 1")
    return _parsed(rows[0][0] if rows else "{}")


def add_study(database: Database, study: ReaderStudy, by: str) -> None:
    """Earlier settings stay on record."""
    database.run("INSERT INTO reader_studies VALUES (NULL, ?, ?, ?)", time.time(), by, json.dumps(asdict(study)))
