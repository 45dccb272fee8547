"""What happens to a case: proposals, readings and decisions. Each has a revision number, and none ever changes."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

from lungseg_app.measurements.records import LesionRecord
from lungseg_app.models.model import NearMiss

# MONAI Label's tags for a label and for a proposal.
FINAL, PROPOSAL = "final", "original"
CARRIED = "carried"
# The role of a reading that came as a file, and its readers' names.
FILE, FOLDER, DICOM_SEG = "file", "folder", "DICOM SEG"
# The role and the reader of a reading that was made from those of blind readers who agreed.
CONSENSUS = "consensus"


@dataclass(frozen=True)
class Maker:
    """A model's version, or the case that a label was ``carried_from`` with that label's revision.

    The lesions of the earlier scan that a model was ``prompted_by`` have the fingerprint ``prompts``.
    """

    model: str
    version: int | None = None
    weights: str | None = None
    sensitivity: float | None = None
    carried_from: str | None = None
    label: int | None = None
    prompted_by: str | None = None
    prompts: str | None = None

    def __str__(self) -> str:
        return f"carried from {self.carried_from}" if self.carried_from else f"{self.model} v{self.version}"


@dataclass(frozen=True, kw_only=True)
class Revision:
    """``image_digest`` names the voxels that it is about."""

    number: int
    case_id: str
    image_digest: str
    created: float


@dataclass(frozen=True, kw_only=True)
class Proposed(Revision):
    """A mask that a program made. ``confidences`` are given at one voxel of each lesion."""

    mask: str
    maker: Maker
    confidences: dict[tuple[int, ...], float]
    uncertainty: float
    near_misses: tuple[NearMiss, ...]
    warning: str | None


@dataclass(frozen=True, kw_only=True)
class Submission:
    """Who gave a reading, and how. ``role`` is empty where an old store did not record it.

    ``started_from`` is the revision that the reader had before them, if any. A reviewer's edit ``approves`` itself.
    Any other reading with a tag of its own is only kept. A ``blind`` one is one of several in a reader study.
    """

    reader: str
    role: str
    started_from: int | None = None
    tag: str = FINAL
    approves: bool = False
    seconds: float | None = None
    clicks: int | None = None
    blind: bool = False
    lesions: tuple[LesionRecord, ...] = ()
    info: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Reading(Revision, Submission):
    """One reader's answer. A clip's mask file lists its checked frames. ``proposal`` is the one that it grew from."""

    mask: str
    received: str | None = None
    proposal: Proposed | None = None

    @property
    def is_personal(self) -> bool:
        return self.role not in (FILE, CONSENSUS)

    def holds(self, mask_digest: str) -> bool:
        """Whether it marks these voxels. A mask's file is named after its digest."""
        return self.mask[:32] == mask_digest[:32]


class Act(StrEnum):
    """``DISCARD`` takes back one reading, where ``WITHDRAW`` leaves the case unread. A ``NOTE`` changes nothing.

    ``CLOSE`` ends a blind reading that gave no consensus.
    """

    APPROVE = "approve"
    CHOOSE = "choose"
    FLAG = "flag"
    LIFT = "lift"
    RESTORE = "restore"
    WITHDRAW = "withdraw"
    DISCARD = "discard"
    NOTE = "note"
    CLOSE = "close"


@dataclass(frozen=True, kw_only=True)
class Decision(Revision):
    act: Act
    reading: Reading
    by: str
    comment: str = ""
    info: dict[str, Any] = field(default_factory=dict)
