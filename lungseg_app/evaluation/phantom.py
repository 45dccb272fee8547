"""A model's marks on a phantom, against the nodules that it is known to hold."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lungseg_app.evaluation.agreement import clustered_mean, repeatability
from lungseg_app.evaluation.consensus import shared_lesions
from lungseg_app.evaluation.estimates import Estimate
from lungseg_app.imaging import Image, Mask
from lungseg_app.imaging.components import ball_diameter
from lungseg_app.measurements import measure
from lungseg_app.measurements.records import LesionRecord
from lungseg_app.models.prompts import as_point
from lungseg_app.models.regions import Patch


@dataclass(frozen=True)
class TrueNodule:
    """``centre`` is an array index or, ``in_mm``, a place in the patient's coordinates."""

    name: str
    kind: str
    centre: tuple[float, ...]
    in_mm: bool
    volume: float


@dataclass(frozen=True)
class Outcome:
    """For one nodule in one scan. ``measured`` is the volume of its mark, if it has one. ``iou`` is with a label."""

    nodule: str
    kind: str
    volume: float
    measured: float | None
    iou: float | None


@dataclass(frozen=True)
class ScanScore:
    """``settings`` are the scanner's, such as its voltage, where they are known."""

    outcomes: tuple[Outcome, ...]
    false_marks: int
    settings: dict[str, float | None]


def scored(
    image: Image, marks: Mask, nodules: Sequence[TrueNodule], label: Mask | None, settings: dict[str, float | None]
) -> ScanScore:
    """A nodule is found by a mark that comes within its radius of its centre. A mark finds one nodule at most."""
    least = float(image.geometry.spacing.max())
    records = [
        LesionRecord(number, as_point(np.array(each.centre)), max(least, ball_diameter(each.volume) / 2))
        for number, each in enumerate(nodules, 1)
    ]
    lesions = {lesion.number: lesion for lesion in measure(image, marks, None, records)}
    overlaps = [
        (
            Patch(each.window, each.outlines[0]),
            float(np.logical_and(*each.outlines).sum() / np.logical_or(*each.outlines).sum()),
        )
        for each in (shared_lesions([marks.voxels, label.voxels]) if label else ())
    ]
    outcomes = []
    for number, nodule in enumerate(nodules, 1):
        mark = lesions.pop(number, None)
        iou = next((value for outline, value in overlaps if mark and outline.at(mark.at)), None)
        outcomes.append(Outcome(nodule.name, nodule.kind, nodule.volume, mark.volume if mark else None, iou))
    return ScanScore(tuple(outcomes), len(lesions), settings)


@dataclass(frozen=True)
class Summary:
    """``found`` is a share. The rest are of the nodules that were found, and volumes' errors are in per cent."""

    found: Estimate
    bias: Estimate | None
    repeatability: Estimate | None
    iou: Estimate | None

    @classmethod
    def of(cls, outcomes: Sequence[Outcome]) -> Summary:
        found, volumes = [(each, each.measured) for each in outcomes if each.measured], defaultdict(list)
        for each, measured in found:
            volumes[each.nodule].append(measured)
        return cls(
            Estimate.share(len(found), len(outcomes)),
            clustered_mean([(each.nodule, 100 * (measured / each.volume - 1)) for each, measured in found]),
            repeatability(list(volumes.values())),
            clustered_mean([(each.nodule, each.iou) for each, _ in found if each.iou is not None], (0, 1)),
        )
