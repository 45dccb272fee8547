"""Scores of many cases, summarised."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import mean, median
from typing import Any

from lungseg_app.evaluation.metrics import Scores

RATIOS = (
    *("dice", "accuracy", "sensitivity", "specificity", "precision", "matthews", "jaccard"),
    *("false_positive_share", "false_negative_share"),
)
DISTANCES = ("assd", "mssd")


@dataclass(frozen=True)
class CaseScores:
    id: str
    patient: str
    scores: Scores


def mean_over_patients(cases: Sequence[CaseScores]) -> float:
    """Dice, with each patient counting once."""
    by_patient = defaultdict(list)
    for case in cases:
        by_patient[case.patient].append(case.scores.dice)
    return mean(map(mean, by_patient.values()))


def summarise(cases: Sequence[CaseScores]) -> dict[str, Any]:
    """Each metric over the cases for which it is defined. Millimetres and pixels are never pooled."""
    values = defaultdict(list)
    for case in cases:
        for name in (*RATIOS, *DISTANCES):
            if (value := getattr(case.scores, name)) is not None:
                values[f"{name}_{case.scores.unit}" if name in DISTANCES else name].append(value)
    healthy = [case.scores for case in cases if not case.scores.lesions]
    return {
        "cases": len(cases),
        "patients": len({case.patient for case in cases}),
        "dice_over_patients": mean_over_patients(cases),
        **{count: sum(getattr(case.scores, count) for case in cases) for count in ("lesions", "found", "false_marks")},
        "cases_without_lesion": len(healthy),
        "of_those_marked": sum(scores.false_marks > 0 for scores in healthy),
        "metrics": {name: {"mean": mean(v), "median": median(v), "cases": len(v)} for name, v in values.items()},
    }
