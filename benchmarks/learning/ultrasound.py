"""Thirty labels of a kind of ultrasound, from the shipped weights."""

from collections.abc import Sequence

import numpy as np

from benchmarks.common import table
from benchmarks.learning.runs import Options, results, retrained
from benchmarks.learning.verdicts import simulated_verdicts
from lungseg_app.evaluation.estimates import Estimate
from lungseg_app.evaluation.metrics import Result
from lungseg_app.labelling.datasets import read_dataset
from lungseg_app.models import catalogue
from lungseg_app.models.weights import SHIPPED
from lungseg_app.training.dataset import Labelled
from tests.support.images import labelled_folder

LABELS = 30
PACKS = ("liver_masses", "breast_lesions", "lung_lesions")


def _dice(cases: Sequence[Labelled], values: np.ndarray) -> Estimate:
    return Estimate.by_patient(zip((case.patient for case in cases), values, strict=True))


def _learning(options: Options, pack: str) -> None:
    """The labels are the same for every seed. Intervals are over patients, on the mean of the seeds."""
    cases = read_dataset(options.data / f"{pack}_train").cases
    labels = {cases[n].id: cases[n].read() for n in np.random.default_rng(1).permutation(len(cases))[:LABELS]}
    scored = {name: read_dataset(options.data / f"{name}_val").cases for name in PACKS}
    pairs = {name: [case.read() for case in own] for name, own in scored.items()}
    runs = [retrained(labelled_folder(options.scratch / f"{pack}-{n}", labels), "brn", n) for n in range(options.seeds)]
    models = [catalogue.load(SHIPPED / "brn"), *(run.model for run in runs)]
    found: dict[str, list[list[Result]]] = {name: [results(model, pairs[name]) for model in models] for name in PACKS}
    rows = []
    for name, own in scored.items():
        before, *after = np.array([[result.dice for result in by_case] for by_case in found[name]])
        spread = np.std([_dice(own, each).mean for each in after], ddof=len(after) > 1)
        mean = np.mean(after, axis=0)
        rows.append(
            [name, _dice(own, before).mean, f"{_dice(own, mean):.3f}", f"{_dice(own, mean - before):+.3f}", spread]
        )
    table([f"Dice after {LABELS} of {pack}", "Shipped", "Retrained", "Change", "SD of seeds"], rows)
    seconds = [round(run.seconds) for run in runs]
    print(f"{sum(run.went_live for run in runs)} of {len(runs)} went live, in {min(seconds)} to {max(seconds)} s\n")
    simulated_verdicts(found[pack], [case.patient for case in scored[pack]])


def new_kind(options: Options) -> None:
    _learning(options, "liver_masses")


def known_kind(options: Options) -> None:
    _learning(options, "breast_lesions")
