"""Fine-tuning the finder: it learns where it is wrong, and elsewhere its earlier outputs are the targets.

The usual loss pushes down on all that is no nodule. On one site's few kinds of scan, that costs the finder its
sensitivity to nodules of every other kind.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from torch import Tensor, nn

from lungseg_app.imaging.components import Window
from lungseg_app.models.examples import Example, Group, WeightedSampler
from lungseg_app.models.network import Network
from lungseg_app.models.nodule.samples import FinderTask, Place
from lungseg_app.models.task import Batch

SURE = 0.65


class FineTuningTask(FinderTask):
    """A target's second channel is the output of the ``earlier`` finder.

    ``mistakes`` gives the places in an example where that one is wrong, either way. They get a fifth of the samples.
    """

    def __init__(
        self,
        groups: Sequence[Group],
        step_mm: float,
        rng: np.random.Generator,
        earlier: Network,
        mistakes: Callable[[Example], Sequence[Window]],
    ) -> None:
        super().__init__(groups, step_mm, rng)
        self._earlier = earlier
        self._mistakes = WeightedSampler(groups, lambda example: [(example, window) for window in mistakes(example)])

    def _place(self, kind: float) -> Place:
        return self._near(*self._mistakes.draw(self._rng)) if self._mistakes and kind > 0.8 else super()._place(kind)

    def draw(self) -> Batch:
        batch = super().draw()
        return replace(batch, target=np.concatenate([batch.target, self._earlier(batch.inputs)], axis=1))

    def loss(self, logits: Tensor, target: Tensor, weight: Tensor) -> Tensor:
        truth, earlier = target.split(1, dim=1)
        wrong = ((truth - earlier).abs() > 1 - SURE) & (weight > 0)
        free = nn.functional.max_pool3d(wrong.float(), 5, 1, 2)
        # What it marked is rare among the cells, so a change there costs that much more.
        drift = (logits - earlier.logit(1e-6)).square() * (1 - free) * (0.1 + 30 * earlier)
        return super().loss(logits, truth, weight * wrong) + drift.mean()
