"""Which case to hand out next."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

# Diversity compares so many waiting cases with each other, and with the latest of those that are done.
SAMPLE, LATEST = 384, 1000


class Presegmented(Protocol):
    """``uncertainty`` is the proposal's or, for a labelled case, one minus the label's quality."""

    @property
    def uncertainty(self) -> float: ...

    @property
    def embedding(self) -> np.ndarray: ...


# Gives the position of one of the waiting cases, seeing also those that are labelled or being labelled.
Rule = Callable[[Sequence[Presegmented], Sequence[Presegmented], np.random.Generator], int]


def most_uncertain(waiting: Sequence[Presegmented], _done: Sequence[Presegmented], _rng: np.random.Generator) -> int:
    return int(np.argmax([case.uncertainty for case in waiting]))


def most_typical(waiting: Sequence[Presegmented], done: Sequence[Presegmented], rng: np.random.Generator) -> int:
    return _covering(waiting, done, rng, lambda uncertainties: np.ones(len(uncertainties)))


def typical_and_uncertain(
    waiting: Sequence[Presegmented], done: Sequence[Presegmented], rng: np.random.Generator
) -> int:
    # A model that is new to a kind of image can be sure and wrong, so no case counts for nothing.
    return _covering(waiting, done, rng, lambda uncertainties: 0.1 + uncertainties)


def _covering(
    waiting: Sequence[Presegmented],
    done: Sequence[Presegmented],
    rng: np.random.Generator,
    weigh: Callable[[np.ndarray], np.ndarray],
) -> int:
    """The case that brings the waiting ones closest to one that is done. Once it is done, its like gain nothing."""
    sample = rng.permutation(len(waiting))[:SAMPLE]
    cases = [*(waiting[n] for n in sample), *done[-LATEST:]]
    vectors = np.array([case.embedding for case in cases], np.float32)
    squares = np.square(vectors).sum(axis=1)
    gaps = np.maximum(squares[: len(sample), None] + squares - 2 * vectors[: len(sample)] @ vectors.T, 0)
    among, to_done = gaps[:, : len(sample)], gaps[:, len(sample) :].min(axis=1, initial=gaps.max())
    weights = weigh(np.array([waiting[n].uncertainty for n in sample]))
    gains = np.sqrt(weights) * (weights @ np.maximum(to_done[:, None] - among, 0))
    return int(sample[gains.argmax()])


@dataclass(frozen=True)
class Strategy:
    """Without a rule, any case will do. ``reopens`` serves labelled cases."""

    description: str
    rule: Rule | None = None
    reopens: bool = False


STRATEGIES = {
    "combined": Strategy("An uncertain case that stands for many which nobody has labelled", typical_and_uncertain),
    "uncertainty": Strategy("The case whose proposal the model is least sure of", most_uncertain),
    "diversity": Strategy("A case that stands for many which nobody has labelled", most_typical),
    "random": Strategy("Any unlabelled case"),
    "review": Strategy(
        "A disputed case, or else the label that is most likely to be wrong", most_uncertain, reopens=True
    ),
    "submitted": Strategy("Any submitted case, opened with its label", reopens=True),
}
DEFAULT = next(iter(STRATEGIES))
