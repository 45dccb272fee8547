"""Whether a retrained model may go live: only on evidence that it does better on labels that it had not learnt."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from lungseg_app.evaluation.estimates import Estimate
from lungseg_app.evaluation.metrics import Result

LEVEL = 0.9
MIN_CASES, MIN_PATIENTS = 5, 3
# A smaller change in Dice is a tie, however sure it is.
MIN_GAIN = 0.005


@dataclass(frozen=True)
class Compared:
    """Both versions' unprompted proposals for a case. ``patient`` names what is independent of the other cases.

    A case that was not ``held_out`` was scored by a copy of the new version that had not learnt it.
    """

    id: str
    patient: str
    held_out: bool
    before: Result
    after: Result
    has_lesion: bool = True


def _change(cases: Sequence[Compared], measure: Callable[[Result], float]) -> Estimate:
    return Estimate.by_patient(((case.patient, measure(case.after) - measure(case.before)) for case in cases), LEVEL)


def _gain(cases: Sequence[Compared]) -> Estimate:
    return _change(cases, lambda result: result.dice)


def _is_loss(gain: Estimate) -> bool:
    return gain.is_below_zero and gain.mean < -MIN_GAIN


@dataclass(frozen=True)
class Verdict:
    """``own_patients`` says that the images are of patients or phantoms that were also trained on.

    Labels that are not ``plausible`` prove nothing, since a model can learn a mistake that all of them share.
    """

    cases: Sequence[Compared]
    own_patients: bool = False
    plausible: bool = True

    @property
    def gain(self) -> Estimate:
        """In Dice."""
        return _gain(self.cases)

    @property
    def dice(self) -> tuple[float, float]:
        """Before and after, as means over patients."""
        before = Estimate.by_patient((case.patient, case.before.dice) for case in self.cases).mean
        return before, before + self.gain.mean

    @property
    def objection(self) -> str | None:
        if len(self.cases) < MIN_CASES or self.gain.count < MIN_PATIENTS:
            return f"too few cases to judge it by; that takes {MIN_CASES} labelled cases from {MIN_PATIENTS} patients"
        if not any(case.has_lesion for case in self.cases):
            return "no case has a lesion to judge it by"
        if not self.plausible:
            return (
                "the labels may be wrong, since they follow neither borders in the images nor what a click outlines; "
                "review them, and promote it yourself if they are right"
            )
        gain, errors = self.gain, _change(self.cases, lambda result: result.errors)
        if _is_loss(gain):
            return "its Dice is lower"
        if errors.is_above_zero:
            return "it has more misses and false marks"
        if (held_out := [case for case in self.cases if case.held_out]) and _is_loss(_gain(held_out)):
            return "its Dice is lower on the held-out cases"
        outlines_better = gain.is_above_zero and gain.mean >= MIN_GAIN
        loses_none = _change(self.cases, lambda result: result.missed).mean <= 0 and gain.mean > -MIN_GAIN
        return None if outlines_better or (errors.is_below_zero and loses_none) else "it is not clearly better"

    def __str__(self) -> str:
        if not self.cases:
            return "not scored"
        (before, after), gain, count = self.dice, self.gain, len(self.cases)
        errors = [sum(getattr(case, side).errors for case in self.cases) for side in ("before", "after")]
        interval = "" if gain.low is None else f" ({LEVEL:.0%} interval {gain.low:+.3f} to {gain.high:+.3f})"
        whose = "of a patient or phantom that it also trained on" if self.own_patients else "that it had not learnt"
        return (
            f"Dice {before:.3f} to {after:.3f}, a change of {gain.mean:+.3f}{interval}; "
            f"misses and false marks {errors[0]} to {errors[1]}; on {count} case{'s' * (count > 1)} {whose}"
        )

    def scores(self) -> dict[str, Any]:
        """For a model's card."""
        if not self.cases:
            return {}
        sides = {
            side: {"dice": dice, "errors": sum(getattr(case, side).errors for case in self.cases)}
            for side, dice in zip(("before", "after"), self.dice, strict=True)
        }
        counts = {"cases": len(self.cases), "held_out": sum(case.held_out for case in self.cases)}
        gain = vars(self.gain) | {"level": LEVEL}
        return sides | counts | {"gain": gain, "own_patients": self.own_patients}
