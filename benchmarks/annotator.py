"""A simulated annotator under each strategy: ``python -m benchmarks.annotator DATA WEIGHTS``.

The weights must not have seen the data: nodule crops for the CT model, and breast frames for the ultrasound model.
Each round labels more cases of a pool, trains on from the last round's weights, and scores unprompted proposals.
"""

import argparse
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from benchmarks.common import table
from benchmarks.papers.trial import spread
from lungseg_app.imaging import Image, Mask
from lungseg_app.imaging.components import dice
from lungseg_app.labelling.datasets import read_dataset
from lungseg_app.labelling.strategies import STRATEGIES
from lungseg_app.models import catalogue
from lungseg_app.models.model import Segmenter
from lungseg_app.models.weights import Card
from lungseg_app.retraining.plan import weight_for
from lungseg_app.training.dataset import Dataset, Labelled
from lungseg_app.training.recipe import Recipe
from lungseg_app.training.trainer import train

PACKS = {"brn": "breast_lesions", "wi_unetpp": "nodule_crops"}
BUDGETS = (8, 16, 32)
NAMES = ("combined", "uncertainty", "diversity", "random", "foreground-aware random")


@dataclass(frozen=True, eq=False)
class Seen:
    uncertainty: float
    embedding: np.ndarray
    marked: bool
    agreement: float


def look(model: Segmenter, case: Labelled) -> Seen:
    image, truth = case.read()
    proposal = model.segment(image)
    agreement = dice(proposal.mask.voxels, truth.voxels)
    return Seen(proposal.uncertainty, model.embedding(image, proposal), bool(proposal.findings), agreement)


def choose(name: str, seen: Sequence[Seen], done: Sequence[int], rng: np.random.Generator) -> int:
    waiting = [n for n in range(len(seen)) if n not in done]
    if name in STRATEGIES and (rule := STRATEGIES[name].rule):
        return waiting[rule([seen[n] for n in waiting], [seen[n] for n in done], rng)]
    return int(rng.choice([n for n in waiting if seen[n].marked or name == "random"] or waiting))


def mean_dice(model: Segmenter, cases: Sequence[tuple[Image, Mask]]) -> float:
    return float(np.mean([dice(model.segment(image).mask.voxels, truth.voxels) for image, truth in cases]))


def rounds(name: str, weights: Path, pool: list[Labelled], seen: list[Seen], recipe: Recipe) -> Iterator[Segmenter]:
    rng, done, labelled = np.random.default_rng(recipe.seed), [], []
    model = None
    with tempfile.TemporaryDirectory() as folder:
        for budget in BUDGETS:
            if model and name != "random":
                seen = [look(model, case) for case in pool]
            while len(done) < budget:
                done.append(number := choose(name, seen, done, rng))
                agreement = (look(model, pool[number]) if model else seen[number]).agreement
                labelled.append(replace(pool[number], weight=weight_for(agreement)))
            out = Path(folder, str(budget))
            train(recipe, [Dataset("pool", labelled)], weights, out, Path(folder, "work"), lambda *_: None)
            weights, model = out, catalogue.load(out)
            yield model


def plot(curves: dict[str, np.ndarray], title: str, path: Path) -> None:
    figure = Figure((5, 3.6), layout="constrained")
    axes = figure.subplots()
    for name, by_seed in curves.items():
        style = {"linestyle": "--" if "random" in name else "-", "marker": "o", "markersize": 3, "capsize": 2}
        axes.errorbar((0, *BUDGETS), by_seed.mean(axis=0), by_seed.std(axis=0, ddof=1), label=name, **style)
    axes.set(title=title, xlabel="Labelled cases", ylabel="Dice, unprompted", xticks=(0, *BUDGETS))
    axes.legend(fontsize=8, loc="lower right")
    figure.savefig(path, dpi=90)


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("data", type=Path, help="the folder that holds the unpacked data sets")
    parser.add_argument("weights", type=Path)
    parser.add_argument("--steps", type=int, default=25, help="for each network in each round")
    parser.add_argument("--pool", type=int, default=120, help="cases to choose from")
    parser.add_argument("--test", type=int, default=100, help="cases to score on")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--pictures", type=Path, default=Path("docs/images"))
    options = parser.parse_args()
    card, first = Card.read(options.weights), catalogue.load(options.weights)
    pack = PACKS[card.model]
    if any(name.startswith(pack) for name in card.data):
        parser.error(f"these weights have seen {pack}")
    cases = read_dataset(options.data / f"{pack}_train").cases
    test = [pair for case in read_dataset(options.data / f"{pack}_val").cases if (pair := case.read())[1].voxels.any()]
    test = [test[n] for n in np.random.default_rng(0).permutation(len(test))[: options.test]]
    start, results = mean_dice(first, test), {name: [] for name in NAMES}
    for seed in range(options.seeds):
        pool = [cases[n] for n in np.random.default_rng(seed).permutation(len(cases))[: options.pool]]
        seen, recipe = (
            [look(first, case) for case in pool],
            Recipe(card.model, steps=options.steps, rate=1.5e-3, seed=seed),
        )
        for name in NAMES:
            models = rounds(name, options.weights, pool, seen, recipe)
            results[name].append([start, *(mean_dice(model, test) for model in models)])
            print(f"{name}, seed {seed}: {np.round(results[name][-1], 3)}", flush=True)
    curves = {name: np.array(by_seed) for name, by_seed in results.items()}
    header = [f"{pack}, from {start:.3f}", *(f"{budget} labels" for budget in BUDGETS)]
    table(header, ([name, *map(spread, by_seed.T[1:])] for name, by_seed in curves.items()))
    plot(curves, pack.replace("_", " ").capitalize(), options.pictures / f"annotator-{card.model}.png")


if __name__ == "__main__":
    main()
