"""What readers can say of a lesion."""

import re
from dataclasses import dataclass

from lungseg_app.errors import InputError
from lungseg_app.imaging import Modality
from lungseg_app.measurements.bands import TEXTURES
from lungseg_app.store.table import column_name, rows_of

# Each has a digit for its key. The other limits are DICOM's for a code's meaning, and one for a comment.
MAX_ATTRIBUTES, MAX_WORD, MAX_TEXT = 9, 64, 2000
_NAME, _VALUE = re.compile(rf"\w{{1,{MAX_WORD}}}"), re.compile(rf"[^\\\0-\37]{{0,{MAX_WORD}}}")


@dataclass(frozen=True)
class Attribute:
    """One without ``values`` takes any text."""

    modality: Modality
    name: str
    values: tuple[str, ...] = ()

    def check(self, value: str) -> None:
        if self.values and value not in self.values:
            raise InputError(f"expected {self.name} as one of {', '.join(self.values)}, got {value!r}")
        if not value.strip() or len(value) > MAX_TEXT or re.search(r"[\0-\10\13\14\16-\37\ud800-\udfff]", value):
            raise InputError(f"expected {self.name} as plain text of 1 to {MAX_TEXT} characters")


_PRESENCE = ("absent", "present")
DEFAULT_ATTRIBUTES = (
    Attribute(Modality.CT, "texture", TEXTURES),
    Attribute(Modality.CT, "margin", ("smooth", "lobulated", "spiculated", "ill-defined")),
    Attribute(Modality.CT, "calcification", ("absent", "central", "laminated", "popcorn", "diffuse", "eccentric")),
    Attribute(Modality.CT, "lobe", ("right upper", "right middle", "right lower", "left upper", "left lower")),
    Attribute(Modality.CT, "suspicion", ("very low", "low", "indeterminate", "high", "very high")),
    Attribute(Modality.CT, "comment"),
    Attribute(Modality.ULTRASOUND, "shape", ("round", "oval", "wedge", "irregular")),
    Attribute(Modality.ULTRASOUND, "air_bronchogram", ("absent", "static", "dynamic")),
    Attribute(Modality.ULTRASOUND, "necrosis", _PRESENCE),
    Attribute(Modality.ULTRASOUND, "effusion", _PRESENCE),
    Attribute(Modality.ULTRASOUND, "comment"),
)


def read_attributes(content: bytes, name: str) -> tuple[Attribute, ...]:
    """A table with a row for each value, in order. A modality that it does not name keeps the defaults."""
    values: dict[tuple[Modality, str], list[str]] = {}
    modalities = {modality.casefold(): modality for modality in Modality}
    for line, row in rows_of(content, name, "attribute", ("modality", "value")):
        modality = modalities.get(row.get("modality", "").casefold())
        attribute, value = column_name(row.get("attribute", "")), " ".join(row.get("value", "").split())
        if not modality:
            raise InputError(f"{name}, line {line}: expected the modality CT or ultrasound")
        if not (_NAME.fullmatch(attribute) and _VALUE.fullmatch(value)):
            raise InputError(
                f"{name}, line {line}: expected an attribute of letters and digits,"
                f" and a value of plain text without \\, each of up to {MAX_WORD} characters"
            )
        values.setdefault((modality, attribute), []).append(value)
    if not values:
        raise InputError(f"{name} defines no attribute")
    own = [Attribute(*key, tuple(dict.fromkeys(filter(None, words)))) for key, words in values.items()]
    named = [attribute.modality for attribute in own]
    if (most := max(map(named.count, named))) > MAX_ATTRIBUTES:
        raise InputError(f"{name}: expected up to {MAX_ATTRIBUTES} attributes for a modality, got {most}")
    return (*own, *(attribute for attribute in DEFAULT_ATTRIBUTES if attribute.modality not in named))
