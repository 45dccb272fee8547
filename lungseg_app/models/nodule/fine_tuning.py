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

SURE, SETTLED_LOGIT = 0.65, -1.5
# The weights of any fall in its logit on a true lesion, and of any rise on what it half took for one.
KEEP, RESTRAIN = 5.0, 0.3
# The shares of the samples. The rest are plain lung.
MISTAKES, LESIONS = 0.375, 0.425


class FineTuningTask(FinderTask):
    """A target's second channel is the output of the ``earlier`` finder.

    ``mistakes`` gives the places in an example where that one is wrong, either way.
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
        own = [group for group in groups if not group.rehearsed]
        self._mistakes = WeightedSampler(own, lambda example: [(example, window) for window in mistakes(example)])

    def _place(self, kind: float) -> Place:
        if self._mistakes and kind < MISTAKES:
            return self._near(*self._mistakes.draw(self._rng))
        if self._lesions and kind < MISTAKES + LESIONS:
            return self._near(*self._lesions.draw(self._rng))
        return super()._place(self._rng.uniform(0, 0.45))

    def draw(self) -> Batch:
        batch = super().draw()
        return replace(batch, target=np.concatenate([batch.target, self._earlier(batch.inputs)], axis=1))

    def loss(self, logits: Tensor, target: Tensor, weight: Tensor) -> Tensor:
        truth, earlier = target.split(1, dim=1)
        before = earlier.logit(1e-6)
        wrong = ((truth - earlier).abs() > 1 - SURE) & (weight > 0)
        free = nn.functional.max_pool3d(wrong.float(), 5, 1, 2)
        # What it marked is rare among the cells, so a change there costs that much more.
        drift = (logits - before).square() * (1 - free) * (0.1 + 30 * earlier)
        # Pushing a false mark down further than it takes would take real nodules with it.
        unsettled = (truth > 0) | (logits.detach() > SETTLED_LOGIT)
        lost = (before.clamp(max=4) - logits).relu().square() * truth * weight
        risen = (logits - before).relu().square() * (1 - truth) * weight * earlier
        held = (KEEP * lost + RESTRAIN * risen).sum() / len(logits)
        return super().loss(logits, truth, weight * wrong * unsettled) + drift.mean() + held
