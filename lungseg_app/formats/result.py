"""One case's mask with all that is known of it: what every export starts from."""

from dataclasses import dataclass

from lungseg_app.imaging import Image, Mask
from lungseg_app.measurements import COLUMNS as LESION_COLUMNS
from lungseg_app.measurements import Lesion
from lungseg_app.store.folder import Source

COLUMNS = ("id", *LESION_COLUMNS, "proposed_by", "approved_by")


@dataclass(frozen=True)
class Approval:
    """A label that is ``imported`` came as a file, and ``by`` says how."""

    by: str
    time: float
    imported: bool = False


@dataclass(frozen=True)
class Result:
    """``proposed_by`` is such as "brn v2", and None for a label that began with no proposal."""

    source: Source
    image: Image
    mask: Mask
    lesions: list[Lesion]
    proposed_by: str | None
    approval: Approval | None = None

    def rows(self) -> list[dict[str, object]]:
        standing = {"proposed_by": self.proposed_by, "approved_by": self.approval and self.approval.by}
        return [{"id": self.source.id, **lesion.row(), **standing} for lesion in self.lesions]
