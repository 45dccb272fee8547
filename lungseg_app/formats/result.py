"""One case's mask with all that is known of it: what every export starts from."""

from collections.abc import Sequence
from dataclasses import dataclass

from lungseg_app.imaging import Image, Mask
from lungseg_app.measurements import COLUMNS as LESION_COLUMNS
from lungseg_app.measurements import Lesion
from lungseg_app.store.attributes import Attribute
from lungseg_app.store.folder import Source, file_stem

# New columns go last, so that programs which count columns keep working.
_LAST = ("proposed_by", "approved_by", "slice", "read_by", "plane", "solid_diameter", "rated_by", "skin_distance")
COLUMNS = ("id", *(name for name in LESION_COLUMNS if name not in _LAST), *_LAST)
POSSIBLE_COLUMNS = ("id", "number", "i", "j", "k", "slice", "diameter", "confidence")
AREA_COLUMNS = ("id", "number", "k", "slice", "seconds", "area", "unit")


@dataclass(frozen=True)
class Signature:
    """A label that is ``imported`` came as a file, and ``by`` says how."""

    by: str
    time: float
    imported: bool = False


@dataclass(frozen=True)
class Result:
    """``proposed_by`` is such as "brn v2", and None for a label that began with no proposal.

    Without a ``reading``, the mask is a program's. An ``approval`` is a reviewer's. No mask holds the ``possible``
    lesions. The scans of one patient's follow-up share a ``timeline``, and with it their lesions' numbers.
    The ``warning`` is the proposal's.
    """

    source: Source
    image: Image
    mask: Mask
    lesions: list[Lesion]
    proposed_by: str | None
    reading: Signature | None = None
    approval: Signature | None = None
    remark: str | None = None
    possible: Sequence[Lesion] = ()
    timeline: str | None = None
    attributes: Sequence[Attribute] = ()
    warning: str | None = None

    @property
    def reader_folder(self) -> str:
        return file_stem(self.reading.by if self.reading else "model")

    def is_choice(self, name: str, value: str) -> bool:
        """Whether a rating is one of its attribute's values, and no free text."""
        return any(value in each.values for each in self.attributes if each.name == name)

    def rows(self) -> list[dict[str, object]]:
        signed = {"read_by": self.reading and self.reading.by, "approved_by": self.approval and self.approval.by}
        return [
            {"id": self.source.id, **lesion.row(), "proposed_by": self.proposed_by, **signed} for lesion in self.lesions
        ]

    def area_rows(self) -> list[dict[str, object]]:
        """Each of a clip's lesions in each frame that counts."""
        frames, frame_ms = self.mask.frames or range(len(self.mask.voxels)), self.image.frame_ms
        return [
            {"id": self.source.id, "number": lesion.number, "k": k, "slice": k + 1, "unit": lesion.unit}
            | {"seconds": frame_ms and k * frame_ms / 1000, "area": lesion.areas.get(k, 0.0)}
            for lesion in self.lesions
            for k in (frames if lesion.areas else ())
        ]

    def possible_rows(self) -> list[dict[str, object]]:
        rows = ({"id": self.source.id, **lesion.row()} for lesion in self.possible)
        return [{column: row[column] for column in POSSIBLE_COLUMNS} for row in rows]
