"""A simulated annotator under each strategy: ``python -m benchmarks.choosing DATA``.

Cases are chosen by the shipped models' proposals. Each seed draws a pool, which every strategy gets.
"""

import argparse
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np

from benchmarks.choosing.learners import Decoder, Head, Networks
from benchmarks.choosing.pools import POOLS, Pool
from benchmarks.common import table
from lungseg_app.evaluation.estimates import Estimate
from lungseg_app.imaging.components import dice
from lungseg_app.labelling.strategies import DEFAULT, STRATEGIES, Rule, most_uncertain
from lungseg_app.models import catalogue
from lungseg_app.models.model import Segmenter
from lungseg_app.models.weights import SHIPPED
from lungseg_app.retraining.plan import weight_for
from lungseg_app.training.dataset import Labelled

HALF, ALL = 16, 32
RULES = {name: strategy.rule for name, strategy in STRATEGIES.items() if not strategy.reopens}
# The usual rule of active learning, as a baseline.
RULES["most uncertain"] = most_uncertain


@dataclass(frozen=True, eq=False)
class Seen:
    """``labelled`` has the weight that its correction would give it."""

    uncertainty: float
    embedding: np.ndarray
    labelled: Labelled


def look(model: Segmenter, case: Labelled) -> Seen:
    image, truth = case.read()
    proposal = model.segment(image)
    weight = weight_for(dice(proposal.mask.voxels, truth.voxels))
    return Seen(proposal.uncertainty, model.embedding(image, proposal), replace(case, weight=weight))


def chosen(rule: Rule | None, pool: Sequence[Seen], count: int, seed: int) -> list[Labelled]:
    waiting, done, rng = list(pool), list[Seen](), np.random.default_rng(seed)
    while len(done) < count:
        done.append(waiting.pop(rule(waiting, done, rng) if rule else rng.integers(len(waiting))))
    return [case.labelled for case in done]


def drawn_pools(pool: Pool, seeds: int) -> list[list[Seen]]:
    cases = {case.id: case for _, families in pool.parts for family in families for case in family}
    model = catalogue.load(SHIPPED / pool.model)
    seen = cache(lambda name: look(model, cases[name]))
    return [[seen(case.id) for case in pool.drawn(np.random.default_rng(seed))] for seed in range(seeds)]


def compare(name: str, learner: Decoder | Head | Networks, pools: Sequence[Sequence[Seen]], briefly: bool) -> None:
    @cache
    def scores(strategy: str, count: int) -> np.ndarray:
        return np.array([learner.dice(chosen(RULES[strategy], pool, count, seed)) for seed, pool in enumerate(pools)])

    def ahead(strategy: str, count: int, random_count: int) -> str:
        return f"{Estimate.of(scores(strategy, count) - scores('random', random_count)):+.3f}"

    pairs = [(HALF, ALL)] if briefly else [(HALF, HALF), (ALL, ALL), (HALF, ALL)]
    title = f"`{name}`, from {learner.dice([]):.3f} to {Estimate.of(scores('random', ALL)):.3f} at random"
    strategies = [DEFAULT] if briefly else [strategy for strategy, rule in RULES.items() if rule]
    table(
        [title, *(f"{own} labels, less random's {other}" for own, other in pairs)],
        ([strategy, *(ahead(strategy, *pair) for pair in pairs)] for strategy in strategies),
    )


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("data", type=Path, help="the folder that holds the unpacked data sets")
    parser.add_argument("--only", nargs="+", choices=list(POOLS), default=list(POOLS))
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--networks", action="store_true", help="train in full, and compare only the default")
    options = parser.parse_args()
    for name in options.only:
        pool = POOLS[name](options.data)
        learner = Networks if options.networks else Decoder if pool.model == "brn" else Head
        compare(name, learner(pool.model, pool.scored), drawn_pools(pool, options.seeds), options.networks)


if __name__ == "__main__":
    main()
