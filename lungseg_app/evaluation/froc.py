"""The FROC curve, as LUNA16 draws it: the share of lesions that are found, against false marks a scan."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lungseg_app.imaging import Mask
from lungseg_app.imaging.components import parts
from lungseg_app.models.calibration import Calibration
from lungseg_app.models.model import Proposal
from lungseg_app.models.regions import Patch

# LUNA16's rates of false marks a scan.
RATES = (0.125, 0.25, 0.5, 1, 2, 4, 8)
# A curve is drawn from proposals at this sensitivity, and ends there.
SENSITIVITY = 0.9
RESAMPLINGS = 1000


@dataclass(frozen=True, eq=False)
class Mark:
    """A lesion or a false mark. A lesion that was missed has confidence 0."""

    voxels: Patch
    confidence: float


@dataclass(frozen=True)
class ScanMarks:
    """``false`` is None for a scan that was not read throughout, where only the lesions count."""

    patient: str
    lesions: Sequence[Mark]
    false: Sequence[Mark] | None

    @classmethod
    def of(cls, patient: str, proposal: Proposal, reference: Mask) -> ScanMarks:
        """A lesion has the confidence of the surest mark that touches it. A mark that touches none is false."""
        marks = [Mark(patch := Patch(*part), proposal.confidence_in(patch)) for part in parts(proposal.mask.voxels)]
        lesions = [
            Mark(
                Patch(window, part),
                max((m.confidence for m in marks if m.voxels.within(window)[part].any()), default=0),
            )
            for window, part in parts(reference.voxels)
        ]
        return cls(patient, lesions, [m for m in marks if not reference.voxels[m.voxels.window][m.voxels.values].any()])


@dataclass(frozen=True)
class OperatingPoint:
    """``found`` is a share of the lesions, with its 95 % interval. ``sensitivity`` is the setting that gives it."""

    false_marks_a_scan: float
    found: float
    low: float
    high: float
    sensitivity: float


def froc(scans: Sequence[ScanMarks], calibration: Calibration, rates: Sequence[float] = RATES) -> list[OperatingPoint]:
    """Intervals come from drawing patients again. Without a lesion, or a scan read throughout, there is no curve."""
    patients = {name: number for number, name in enumerate(dict.fromkeys(scan.patient for scan in scans))}
    lesions = np.array([(patients[s.patient], m.confidence) for s in scans for m in s.lesions]).reshape(-1, 2)
    false = np.array([(patients[s.patient], m.confidence) for s in scans for m in s.false or ()]).reshape(-1, 2)
    false, whole = false[np.argsort(-false[:, 1])], [patients[s.patient] for s in scans if s.false is not None]

    def curve(counts: np.ndarray) -> np.ndarray | None:
        """The shares found and the thresholds, when each patient counts so many times."""
        weights, scan_count = counts[lesions[:, 0].astype(int)], counts[whole].sum()
        if not (weights.sum() and scan_count):
            return None
        first_too_many = np.searchsorted(
            counts[false[:, 0].astype(int)].cumsum(), np.multiply(rates, scan_count), "right"
        )
        thresholds = np.append(false[:, 1], 0)[first_too_many]
        return np.array([weights @ (lesions[:, 1:] > thresholds) / weights.sum(), thresholds])

    if (measured := curve(np.ones(len(patients)))) is None:
        return []
    draws = np.random.default_rng(0).multinomial(len(patients), np.full(len(patients), 1 / len(patients)), RESAMPLINGS)
    low, high = np.quantile([drawn[0] for drawn in map(curve, draws) if drawn is not None], (0.025, 0.975), axis=0)
    settings = [min(1 - calibration.score(confidence), SENSITIVITY) for confidence in measured[1]]
    return [OperatingPoint(*row) for row in np.transpose([rates, measured[0], low, high, settings]).tolist()]
