"""Whether a retrained model may go live."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass

from lungseg_app.errors import InputError
from lungseg_app.evaluation.metrics import score
from lungseg_app.evaluation.summary import CaseScores, mean_over_patients
from lungseg_app.imaging import Image, Mask
from lungseg_app.learning.dataset import Labelled
from lungseg_app.models.model import Segmenter

HELD_OUT_ONE_IN = 5
MAX_CHECKED = 40
TOLERANCE = 0.01


@dataclass(frozen=True)
class Verdict:
    """Dice of unprompted proposals, as a mean over patients. False marks lower it, and a missed lesion too."""

    before: float
    after: float
    cases: int
    held_out: bool

    @property
    def passes(self) -> bool:
        return self.after >= self.before - TOLERANCE

    def __str__(self) -> str:
        kind = "held-out" if self.held_out else "training (none is held out yet)"
        return f"Dice {self.before:.3f} -> {self.after:.3f} on {self.cases} {kind} case{'s' * (self.cases > 1)}"


def split(cases: Sequence[Labelled]) -> tuple[list[Labelled], list[Labelled]]:
    """Cases to train on, and cases held out. A patient's side follows from the patient's name alone."""
    sides: tuple[list[Labelled], list[Labelled]] = ([], [])
    for case in cases:
        sides[int.from_bytes(hashlib.sha256(case.patient.encode()).digest()) % HELD_OUT_ONE_IN == 0].append(case)
    return sides if sides[0] else (sides[1], [])


def _proposed(model: Segmenter, image: Image) -> Mask:
    try:
        return model.segment(image).mask
    except InputError:
        # Neither version can work on it, so it counts the same for both.
        return Mask.empty(image.geometry)


def compare(live: Segmenter, new: Segmenter, cases: Sequence[Labelled], held_out: bool) -> Verdict:
    results: tuple[list[CaseScores], list[CaseScores]] = ([], [])
    for case in cases[:: -(-len(cases) // MAX_CHECKED)]:
        image, reference = case.read()
        for model, scores in zip((live, new), results, strict=True):
            scores.append(CaseScores(case.id, case.patient, score(_proposed(model, image), reference, image.modality)))
    return Verdict(mean_over_patients(results[0]), mean_over_patients(results[1]), len(results[0]), held_out)
