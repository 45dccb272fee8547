"""Whether a retrained model may go live."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median

from lungseg_app.errors import InputError
from lungseg_app.evaluation.label_quality import disagreements
from lungseg_app.evaluation.metrics import score
from lungseg_app.evaluation.summary import CaseScores, mean_over_patients
from lungseg_app.imaging import Mask
from lungseg_app.models.model import Proposal, Segmenter
from lungseg_app.retraining.split import MIN_HELD_OUT
from lungseg_app.training.dataset import Labelled

# Dice is shown, and so compared, to three decimals.
DECIMALS = 3
MIN_PLAUSIBLE = 0.45


@dataclass(frozen=True)
class Validation:
    """Of unprompted proposals. ``dice`` is a mean over patients, and ``errors`` are lesions missed plus false marks.

    ``plausible`` is the median Dice that the model reaches on the labelled lesions, if need be with a click.
    """

    cases: int = 0
    lesions: int = 0
    dice: float = 0.0
    errors: int = 0
    plausible: float = 1.0


def validate(model: Segmenter, cases: Sequence[Labelled], with_clicks: bool = False) -> Validation:
    results, matches = [], []
    for case in cases:
        image, label = case.read()
        try:
            proposal = model.segment(image)
            matches += [1 - d for d in disagreements(model, image, label, proposal)] if with_clicks else []
        except InputError:
            # No version can work on it, so it counts the same for all.
            proposal = Proposal(Mask.empty(image.geometry), (), 0.0)
        results.append(CaseScores(case.id, case.patient, score(proposal.mask, label, image.modality)))
    if not results:
        return Validation()
    scores = [result.scores for result in results]
    errors = sum(each.lesions - each.found + each.false_marks for each in scores)
    dice = round(mean_over_patients(results), DECIMALS)
    return Validation(len(scores), sum(each.lesions for each in scores), dice, errors, median(matches or [1.0]))


@dataclass(frozen=True)
class Verdict:
    """``own_patients`` says that the held-out images are of patients or phantoms that were also trained on."""

    before: Validation
    after: Validation
    own_patients: bool = False

    @property
    def objection(self) -> str | None:
        before, after = self.before, self.after
        if before.cases < MIN_HELD_OUT:
            return f"too few cases are held out to judge it; that takes {3 * MIN_HELD_OUT} labelled cases or so"
        if not before.lesions:
            return "no held-out case has a lesion to judge it by"
        if after.dice < before.dice:
            return "its Dice is lower"
        if after.errors > before.errors:
            return "it has more misses and false marks"
        if before.plausible < MIN_PLAUSIBLE:
            return (
                f"the labels may be wrong, since even with a click the live version matches them at only Dice "
                f"{before.plausible:.2f}; review them, and promote it yourself if they are right"
            )
        return None

    def __str__(self) -> str:
        before, after = self.before, self.after
        if not before.cases:
            return "not scored"
        kind = f"case{'s' * (before.cases > 1)}{' of a patient or phantom that it also trained on' * self.own_patients}"
        return (
            f"Dice {before.dice:.3f} to {after.dice:.3f}, misses and false marks {before.errors} to {after.errors}, "
            f"on {before.cases} held-out {kind}"
        )
