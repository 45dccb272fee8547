"""``cases.csv``: what the image files lack."""

import csv
import io
import math
import unicodedata
from dataclasses import dataclass, field
from pathlib import Path

from lungseg_app.errors import InputError

NAME = "cases.csv"
_MISSING = ("na", "n/a", "#n/a", "nan", "null", "none", "-")


@dataclass(frozen=True)
class Row:
    patient: str | None = None
    pixel_mm: float | None = None
    columns: dict[str, str] = field(default_factory=dict, hash=False)
    phantom: str | None = None


def read_table(folder: Path) -> dict[str, Row]:
    """Rows by case id. A folder need not have the file."""
    path = folder / NAME
    if not path.is_file():
        return {}
    try:
        text = unicodedata.normalize("NFC", path.read_text("utf-8-sig"))
    except UnicodeDecodeError as error:
        raise InputError(f"{NAME} is not UTF-8 text; save it as 'CSV UTF-8'") from error
    names, lines = _below_header(text)
    rows: dict[str, Row] = {}
    for number, cells in lines:
        if any(cells[len(names) :]):
            raise InputError(f"{NAME}, line {number}: {len(cells)} cells under {len(names)} column names")
        columns = {name: cell for name, cell in zip(names, cells, strict=False) if name and cell}
        if case := columns.pop("id", None):
            patient, phantom = (" ".join(columns.get(name, "").split()) or None for name in ("patient", "phantom"))
            # What a spreadsheet or R writes for a missing value must not make one phantom of many patients.
            phantom = None if (phantom or "").lower() in _MISSING else phantom
            row = Row(patient, _pixel_mm(columns.get("pixel_mm"), number), columns, phantom)
            if rows.setdefault(case, row) != row:
                raise InputError(f"{NAME}, line {number}: id {case} has an earlier row with other values")
    return rows


def _below_header(text: str) -> tuple[list[str], list[tuple[int, list[str]]]]:
    """The header is the first line with a cell ``id``, whichever separator that takes."""
    found = []
    for separator in ",;\t|":
        reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
        try:
            lines = [(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
        except csv.Error as error:
            raise InputError(f"{NAME}, line {reader.line_num}: {error}") from error
        for position, (_, cells) in enumerate(lines):
            names = ["_".join(cell.lower().replace("-", " ").split()) for cell in cells]
            if "id" in names:
                found.append((names, [line for line in lines[position + 1 :] if line[1] != cells]))
                break
    if not found:
        raise InputError(f"{NAME} has no column named id")
    names, lines = max(found, key=lambda candidate: len(candidate[0]))
    if twice := [name for name in ("id", "patient", "phantom", "pixel_mm") if names.count(name) > 1]:
        raise InputError(f"{NAME} has two columns named {twice[0]}")
    return names, lines


def _pixel_mm(cell: str | None, line: int) -> float | None:
    if cell is None or cell.lower() in _MISSING:
        return None
    try:
        value = float(cell.replace(",", "."))
    except ValueError:
        value = math.nan
    if not 0.001 <= value <= 10:
        raise InputError(f"{NAME}, line {line}: pixel_mm is {cell!r}; expected a number from 0.001 to 10, or nothing")
    return value
