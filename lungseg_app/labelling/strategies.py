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
    """The case that brings the waiting ones closest to one that is done. Once it is done, its like gain nothing.

    Uncertainty is left out: it favours odd cases and false marks on healthy frames, from which a model learns less.
    """
    sample = rng.permutation(len(waiting))[:SAMPLE]
    cases = [*(waiting[n] for n in sample), *done[-LATEST:]]
    vectors = np.array([case.embedding for case in cases], np.float32)
    squares = np.square(vectors).sum(axis=1)
    gaps = np.maximum(squares[: len(sample), None] + squares - 2 * vectors[: len(sample)] @ vectors.T, 0)
    among, to_done = gaps[:, : len(sample)], gaps[:, len(sample) :].min(axis=1, initial=gaps.max())
    return int(sample[np.maximum(to_done[:, None] - among, 0).sum(axis=0).argmax()])


@dataclass(frozen=True)
class Strategy:
    """Without a rule, any case will do. ``reopens`` serves labelled cases."""

    description: str
    rule: Rule | None = None
    reopens: bool = False


STRATEGIES = {
    "diversity": Strategy("A case that stands for many which nobody has labelled", most_typical),
    "random": Strategy("Any unlabelled case"),
    "review": Strategy(
        "A disputed case, or else the label that is most likely to be wrong", most_uncertain, reopens=True
    ),
    "submitted": Strategy("Any submitted case, opened with its label", reopens=True),
}
DEFAULT = next(iter(STRATEGIES))
