"""What stays with a lesion while its outline is edited: its number, and what a reader said of it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from lungseg_app.imaging.components import Window, block, size, start

Point = tuple[int, ...]


class Pairing(NamedTuple):
    """A reader's word that a lesion is the one around a ``point`` of an earlier ``case``, or else that it is new."""

    case: str
    point: tuple[float, float, float] | None


@dataclass(frozen=True)
class LesionRecord:
    """It belongs to the lesion that holds the array index ``at`` or, failing that, comes within ``radius`` of it."""

    number: int
    at: Point
    radius: float = 0.0
    attributes: Mapping[str, str] = field(default_factory=dict)
    rated_by: str | None = None
    pairing: Pairing | None = None

    def fits(self, shape: tuple[int, ...]) -> bool:
        """Whether it can be of an image of this shape."""
        place = (self.pairing and self.pairing.point) or ()
        inside = len(self.at) == len(shape) and all(0 <= x < size for x, size in zip(self.at, shape, strict=True))
        return (
            inside
            and self.number > 0
            and self.radius >= 0
            and all(abs(x) < 1e6 for x in (self.number, self.radius, *place))
        )


def matched(
    parts: Sequence[tuple[Window, np.ndarray]], records: Iterable[LesionRecord], spacing: np.ndarray
) -> dict[int, LesionRecord]:
    """By position among the ``parts``. Of records that fit one part equally, the first has it."""
    if not parts:
        return {}
    firsts, sizes = (np.array([edge(window) for window, _ in parts]) for edge in (start, size))
    offers = []
    for order, record in enumerate(records):
        beyond = np.maximum(firsts - record.at, np.subtract(record.at, firsts + sizes - 1)).clip(0) * spacing
        for position in np.flatnonzero(np.linalg.norm(beyond, axis=1) <= record.radius).tolist():
            gap = _gap(parts[position][1], record.at - firsts[position], record.radius, spacing)
            if gap <= record.radius:
                offers.append(((gap, order, position), record))
    found: dict[int, LesionRecord] = {}
    taken: set[int] = set()
    for (*_, position), record in sorted(offers, key=lambda offer: offer[0]):
        if position not in found and record.number not in taken:
            found[position] = record
            taken.add(record.number)
    return found


def _gap(part: np.ndarray, point: np.ndarray, reach: float, spacing: np.ndarray) -> float:
    if ((point >= 0) & (point < part.shape)).all() and part[tuple(point)]:
        return 0.0
    low = np.floor(point - reach / spacing).clip(0).astype(int)
    near = part[tuple(map(slice, low, np.ceil(point + reach / spacing + 1).clip(0).astype(int), strict=True))]
    offsets = np.ogrid[block(low - point, np.array(near.shape))]
    slices, rows, columns = (np.square(offset * step) for offset, step in zip(offsets, spacing, strict=True))
    within = (rows + columns)[0]
    # One slice at a time, since a long clip's lesion has many million voxels.
    gaps = (apart + within[section].min(initial=np.inf) for apart, section in zip(slices.flat, near, strict=True))
    return float(np.sqrt(min(gaps, default=np.inf)))
