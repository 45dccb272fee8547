"""Retraining the finder: it learns where it is wrong, and is held to its earlier answers everywhere else.

The usual loss pushes down on all that is no nodule. On one site's few kinds of scan, that costs the finder its
sensitivity to nodules of every other kind.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from torch import Tensor, nn

from lungseg_app.imaging.components import Window
from lungseg_app.models.examples import Example, Group
from lungseg_app.models.lessons import Batch
from lungseg_app.models.nodule.samples import FinderLesson
from lungseg_app.models.runtime import probabilities

SURE = 0.65


class RetuningLesson(FinderLesson):
    """A target's second channel is the earlier finder's answer."""

    def __init__(
        self,
        groups: Sequence[Group],
        step_mm: float,
        mistakes: Callable[[Example], Sequence[Window]],
        rng: np.random.Generator,
        earlier: nn.Module,
    ) -> None:
        super().__init__(groups, step_mm, mistakes, rng)
        self._earlier = earlier

    def draw(self) -> Batch:
        batch = super().draw()
        return replace(batch, target=np.concatenate([batch.target, probabilities(self._earlier, batch.inputs)], axis=1))

    def loss(self, logits: Tensor, target: Tensor, weight: Tensor) -> Tensor:
        truth, earlier = target.split(1, dim=1)
        wrong = ((truth - earlier).abs() > 1 - SURE) & (weight > 0)
        free = nn.functional.max_pool3d(wrong.float(), 5, 1, 2)
        # What it marked is rare among the cells, and is held that much more firmly.
        drift = (logits - earlier.logit(1e-6)).square() * (1 - free) * (0.1 + 30 * earlier)
        return super().loss(logits, truth, weight * wrong) + drift.mean()
