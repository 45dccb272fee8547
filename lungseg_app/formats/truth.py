"""``nodules.csv``: what a phantom truly holds."""

import math
import re
from collections import defaultdict
from pathlib import Path

from lungseg_app.errors import InputError
from lungseg_app.evaluation.phantom import TrueNodule
from lungseg_app.store.table import number_in, rows_of

NAME = "nodules.csv"
_COLUMNS = ("nodule", "type", *"ijkxyz", "diameter_mm", "volume_mm3")


def read_truth(path: Path) -> dict[str, list[TrueNodule]]:
    """By the case in which their places are given."""
    found: dict[str, list[TrueNodule]] = defaultdict(list)
    for line, row in rows_of(path.read_bytes(), path.name, "id", _COLUMNS):
        where = f"{path.name}, line {line}"
        places = ([number_in(row, axis, -1e4, 1e4, where) for axis in axes] for axes in ("kji", "xyz"))
        index, world = (tuple(value for value in place if value is not None) for place in places)
        diameter = number_in(row, "diameter_mm", 0.1, 300, where) or number_in(
            row, "nominal_diameter_mm", 0.1, 300, where
        )
        if re.fullmatch(r"[1-9]\d{0,2},\d{3}", row.get("volume_mm3", "")):
            raise InputError(f"{where}: a comma in volume_mm3 may mark thousands or decimals; write it without one")
        volume = number_in(row, "volume_mm3", 0.001, 2e7, where) or (diameter and math.pi / 6 * diameter**3)
        if not ("id" in row and volume and 3 in (len(index), len(world))):
            raise InputError(f"{where}: expected an id, i, j, k or x, y, z, and diameter_mm or volume_mm3")
        own, in_mm = found[row["id"]], len(index) < 3
        name, kind = row.get("nodule", str(len(own) + 1)), row.get("type") or row.get("shape", "unknown")
        if any(other.name == name for other in own):
            raise InputError(f"{where}: {row['id']} already has a nodule {name}")
        own.append(TrueNodule(name, kind, world if in_mm else index, in_mm, volume))
    if not found:
        raise InputError(f"{path.name} lists no nodule")
    return dict(found)
