"""A model on disk: one safetensors file for each network, and a JSON card."""

import json
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from lungseg_app.errors import InputError
from lungseg_app.imaging.files import blaming, replacing

# Format 2 added ``has_scope``, and format 3 the ``anatomy`` among BRN's settings.
FORMAT_VERSION = 3
CARD = "card.json"
DIGEST_LENGTH = 12
SHIPPED = Path(__file__).parent / "shipped"


@dataclass(frozen=True)
class Run:
    """One stretch of training of one network."""

    network: str
    steps: int
    minutes: float
    command: str


@dataclass(frozen=True)
class Card:
    """``data`` holds, by studies folder, its origin and the digest of each label that was trained on.

    A model that ``has_scope`` keeps the model that answers for other kinds of image in a folder beside its weights.
    """

    model: str
    settings: dict[str, Any]
    parent: str | None = None
    runs: tuple[Run, ...] = ()
    data: dict[str, Any] = field(default_factory=dict)
    scores: dict[str, Any] = field(default_factory=dict)
    credits: tuple[str, ...] = ()
    limits: tuple[str, ...] = ()
    has_scope: bool = False

    def steps(self, network: str) -> int:
        return sum(run.steps for run in self.runs if run.network == network)

    @cached_property
    def _labels(self) -> set[tuple[str, str]]:
        return {pair for entry in self.data.values() for pair in entry.get("labels", {}).items()}

    def has_learnt(self, case: str, mask_digest: str) -> bool:
        return (case, mask_digest[:DIGEST_LENGTH]) in self._labels

    def left_out(self, case: str) -> bool:
        """Whether the model could not work on the case."""
        return any(case in entry.get("left_out", ()) for entry in self.data.values())

    @classmethod
    def read(cls, folder: Path) -> Card:
        if not (folder / CARD).is_file():
            raise InputError(f"{folder} holds no model: there is no {CARD}")
        with blaming(f"{folder.name}/{CARD}"):
            fields = json.loads((folder / CARD).read_text("utf-8"))
            if (version := fields.pop("format_version")) not in range(1, FORMAT_VERSION + 1):
                raise InputError(f"it has format {version}, and this Lungseg reads format {FORMAT_VERSION}")
            lists = {"runs": tuple(Run(**run) for run in fields["runs"])}
            return cls(**fields | lists | {key: tuple(fields[key]) for key in ("credits", "limits")})

    def write(self, folder: Path) -> None:
        with replacing(folder / CARD) as path:
            path.write_text(json.dumps({"format_version": FORMAT_VERSION, **asdict(self)}, indent=1) + "\n", "utf-8")
