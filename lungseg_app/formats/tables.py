"""CSV files that are safe to open in a spreadsheet."""

import csv
import io
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from lungseg_app.imaging.files import replacing


def write_table(path: Path, columns: Sequence[str], rows: Iterable[Mapping[str, object]]) -> None:
    with replacing(path) as draft:
        draft.write_bytes(table(columns, rows))


def table(columns: Sequence[str], rows: Iterable[Mapping[str, object]]) -> bytes:
    writer = csv.DictWriter(text := io.StringIO(), columns)
    writer.writeheader()
    writer.writerows({column: _cell(value) for column, value in row.items()} for row in rows)
    return text.getvalue().encode("utf-8-sig")


def _cell(value: object) -> object:
    if isinstance(value, float):
        return f"{value:.6g}"
    # A spreadsheet would run such text as a formula.
    return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")) else value
