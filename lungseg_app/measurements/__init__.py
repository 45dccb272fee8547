"""The lesions of a mask, measured. Nothing here is a diagnosis."""

import hashlib
import threading
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields, replace
from itertools import count
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from cachetools import LRUCache

from lungseg_app.imaging import Image, Mask, Modality
from lungseg_app.imaging.components import Window, ball_diameter, deepest, start
from lungseg_app.imaging.orientation import slice_number
from lungseg_app.measurements import ct, ultrasound
from lungseg_app.measurements.records import LesionRecord, Pairing, matched

# Only the largest lesions get more than a size, so that a speckled mask cannot hold up a reply.
MAX_DESCRIBED = 300
# Before an attribute's name in a table, which may also have a measured figure of that name.
RATED = "rated_"

# A click changes one lesion, and the others need not be measured again.
_measured: WeakKeyDictionary[Image, LRUCache] = WeakKeyDictionary()
_measuring = threading.Lock()


@dataclass(frozen=True)
class Lesion:
    """``i``, ``j`` and ``k`` are the column, row and slice or frame of its deepest voxel, from 0.

    ``slice`` is what every screen calls that slice or frame.
    Sizes are in ``unit``. ``diameter`` is that of a ball or disc of equal size; a clip's is of its largest frame.
    In a clip, ``areas`` has its area in each frame that holds it.
    """

    number: int
    i: int
    j: int
    k: int
    unit: str
    diameter: float
    area: float | None
    volume: float | None
    confidence: float | None
    figures: ct.Figures | ultrasound.Figures | None
    slice: int
    rated_by: str | None = None
    attributes: Mapping[str, str] = field(default_factory=dict)
    pairing: Pairing | None = None
    areas: Mapping[int, float] = field(default_factory=dict)

    @property
    def at(self) -> tuple[int, ...]:
        """As an array index."""
        return self.k, self.j, self.i

    @property
    def record(self) -> LesionRecord:
        return LesionRecord(self.number, self.at, self.diameter / 2, self.attributes, self.rated_by, self.pairing)

    def row(self) -> dict[str, Any]:
        """Its columns of ``lesions.csv``."""
        cells = {name: getattr(self, name) for name in _OWN_COLUMNS} | (asdict(self.figures) if self.figures else {})
        return cells | {RATED + name: value for name, value in self.attributes.items()}


_OWN_COLUMNS = [f.name for f in fields(Lesion) if f.name not in ("figures", "attributes", "pairing", "areas")]
COLUMNS = tuple(
    dict.fromkeys([*_OWN_COLUMNS, *(f.name for kind in (ct.Figures, ultrasound.Figures) for f in fields(kind))])
)


def measure(
    image: Image,
    mask: Mask,
    confidences: Mapping[tuple[int, ...], float] | None = None,
    records: Sequence[LesionRecord] = (),
    for_records: bool = False,
) -> list[Lesion]:
    """In order of their numbers. Those that no record belongs to get new ones, from the largest down.

    A confidence is given at any voxel of its lesion. Of a clip whose checked frames are known, only those count.
    Ultrasound's figures take a network, which a save must not wait for, so ``for_records`` leaves them out.
    """
    if not mask.geometry.matches(image.geometry):
        raise ValueError("expected the mask on its image's grid")
    parts = sorted(mask.parts(), key=lambda item: -np.count_nonzero(item[1]))
    # A clip's lesion is the same in every frame, so one that was erased in some is still found in the others.
    spacing = image.geometry.voxel_size * (1 if image.modality is Modality.CT else 1e-3, 1, 1)
    known, lesions = matched(parts, records, spacing), []
    fresh = count(max((record.number for record in records), default=0) + 1)
    described = 0 if for_records and image.modality is Modality.ULTRASOUND else MAX_DESCRIBED
    for position, (window, part) in enumerate(parts):
        lesion = _remembered(image, window, part, position < described)
        lesion = replace(lesion, confidence=max(_within(confidences, window, part), default=None))
        lesions.append(with_record(lesion, known.get(position) or LesionRecord(next(fresh), lesion.at)))
    return sorted(lesions, key=lambda lesion: lesion.number)


def with_record(lesion: Lesion, record: LesionRecord) -> Lesion:
    figures = lesion.figures
    if isinstance(figures, ct.Figures):
        figures = figures.banded(lesion.volume or 0, record.attributes.get("texture"))
    said: dict[str, Any] = {name: getattr(record, name) for name in ("number", "attributes", "rated_by", "pairing")}
    return replace(lesion, figures=figures, **said)


def records_of(lesions: Sequence[Lesion], mask: Mask, earlier: Sequence[LesionRecord]) -> tuple[LesionRecord, ...]:
    """The largest lesion's first, then those of lesions that were deleted, so that no other takes their numbers."""
    own = sorted((lesion.record for lesion in lesions), key=lambda record: -record.radius)
    numbers = {lesion.number for lesion in lesions}
    return (*own, *(r for r in earlier if r.number not in numbers and not mask.voxels[r.at]))[:MAX_DESCRIBED]


def possible_lesions(
    image: Image, mask: Mask, near_misses: Iterable[tuple[tuple[int, ...], float, float]]
) -> list[Lesion]:
    """Those of a model's near misses that the mask does not hold. Each has a rough diameter, and no other figure."""
    return [
        Lesion(number, i, j, k, "mm", diameter, None, None, confidence, None, slice_number(image, np.array([k, j, i])))
        for number, ((k, j, i), confidence, diameter) in enumerate(near_misses, 1)
        if not mask.voxels[k, j, i]
    ]


def voxels_of(lesions: list[Lesion], mask: Mask) -> list[tuple[Window, np.ndarray]]:
    """Each lesion's block, and its voxels in that block."""
    at = {lesion.at: position for position, lesion in enumerate(lesions)}
    found = {position: part for part in mask.parts() for position in _within(at, *part)}
    return [found[position] for position in range(len(lesions))]


def _within[Value](values: Mapping[Any, Value] | None, window: Window, part: np.ndarray) -> list[Value]:
    return [
        value
        for point, value in (values or {}).items()
        if all(w.start <= x < w.stop for w, x in zip(window, point, strict=True)) and part[tuple(point - start(window))]
    ]


def _remembered(image: Image, window: Window, part: np.ndarray, described: bool) -> Lesion:
    key = (repr(window), hashlib.sha256(np.packbits(part)).digest(), described)
    with _measuring:
        known = _measured.setdefault(image, LRUCache(2 * MAX_DESCRIBED))
        lesion = known.get(key)
    if lesion is None:
        lesion = _one(image, window, part, described)
        with _measuring:
            known[key] = lesion
    return lesion


def _one(image: Image, window: Window, part: np.ndarray, described: bool) -> Lesion:
    spacing, area, volume, areas = image.geometry.voxel_size, None, None, {}
    figures: ct.Figures | ultrasound.Figures | None = None
    if image.modality is Modality.CT:
        volume = float(np.count_nonzero(part) * abs(np.linalg.det(image.geometry.affine)))
        if described:
            volume, figures = ct.volume_of(image, window, part), ct.describe(image, window, part)
        diameter, centre = ball_diameter(volume), deepest(part, spacing)
    else:
        sizes = np.array([np.count_nonzero(section) for section in part]) * spacing[1:].prod()
        frame, area = int(sizes.argmax()), float(sizes.max())
        areas = {index: each for index, each in enumerate(sizes.tolist(), window[0].start) if each and image.is_clip}
        diameter, centre = np.sqrt(4 * area / np.pi), np.r_[frame, deepest(part[frame], spacing[1:])]
        if described:
            figures = ultrasound.describe(image, window[0].start + frame, window[1:], part[frame])
    k, j, i = (index := start(window) + centre).tolist()
    unit, number = image.geometry.unit, slice_number(image, index)
    return Lesion(0, i, j, k, unit, float(diameter), area, volume, None, figures, number, areas=areas)
