"""``cases.csv``, which holds what the image files lack, and other tables as people save them."""

import csv
import io
import math
import re
import unicodedata
from collections.abc import Collection, Iterator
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
    rows: dict[str, Row] = {}
    for number, columns in rows_of(path.read_bytes(), NAME, "id", ("patient", "phantom", "pixel_mm")):
        if case := columns.pop("id", None):
            patient, phantom = (" ".join(columns.get(name, "").split()) or None for name in ("patient", "phantom"))
            # What a spreadsheet or R writes for a missing value must not make one phantom of many patients.
            phantom = None if is_missing(phantom) else phantom
            pixel_mm = number_in(columns, "pixel_mm", 0.001, 10, f"{NAME}, line {number}")
            row = Row(patient, pixel_mm, columns, phantom)
            if rows.setdefault(case, row) != row:
                raise InputError(f"{NAME}, line {number}: id {case} has an earlier row with other values")
    return rows


def rows_of(content: bytes, name: str, key: str, unique: Collection[str]) -> Iterator[tuple[int, dict[str, str]]]:
    """Each line's number and filled cells. The header is the first line with a cell ``key``."""
    try:
        text = unicodedata.normalize("NFC", content.decode("utf-8-sig"))
    except UnicodeDecodeError as error:
        raise InputError(f"{name} is not UTF-8 text; save it as 'CSV UTF-8'") from error
    names, lines = _below_header(text, name, key)
    if twice := [column for column in (key, *unique) if names.count(column) > 1]:
        raise InputError(f"{name} has two columns named {twice[0]}")
    for number, cells in lines:
        if any(cells[len(names) :]):
            raise InputError(f"{name}, line {number}: {len(cells)} cells under {len(names)} column names")
        if filled := {column: cell for column, cell in zip(names, cells, strict=False) if column and cell}:
            yield number, filled


def column_name(cell: str) -> str:
    """Such as ``volume_mm3`` for "Volume (mm³)"."""
    return "_".join(re.sub(r"[-()\[\]]", " ", unicodedata.normalize("NFKC", cell).lower()).split())


def _below_header(text: str, name: str, key: str) -> tuple[list[str], list[tuple[int, list[str]]]]:
    """With whichever separator gives the header most cells."""
    found = []
    for separator in ",;\t|":
        reader = csv.reader(io.StringIO(text, newline=None), delimiter=separator, skipinitialspace=True)
        try:
            lines = [(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
        except csv.Error as error:
            raise InputError(f"{name}, line {reader.line_num}: {error}") from error
        for position, (_, cells) in enumerate(lines):
            if key in (names := list(map(column_name, cells))):
                found.append((names, [line for line in lines[position + 1 :] if line[1] != cells]))
                break
    if not found:
        raise InputError(f"{name} has no column named {key}")
    return max(found, key=lambda candidate: len(candidate[0]))


def is_missing(cell: str | None) -> bool:
    return cell is None or cell.lower() in _MISSING


def number_in(columns: dict[str, str], name: str, least: float, most: float, where: str) -> float | None:
    if is_missing(cell := columns.get(name)):
        return None
    try:
        value = float(columns[name].replace(",", ".").replace("\N{MINUS SIGN}", "-"))
    except ValueError:
        value = math.nan
    if not least <= value <= most:
        raise InputError(f"{where}: {name} is {cell!r}; expected a number from {least:g} to {most:g}, or nothing")
    return value
