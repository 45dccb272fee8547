"""What the training loop needs from a network's data."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional


@dataclass(frozen=True, eq=False)
class Batch:
    """Arrays indexed [sample, channel, ...]. ``weight`` says how much each voxel counts.

    ``cases`` are the labels that it was drawn from, and ``notes`` what the task needs of each sample to review it.
    """

    inputs: np.ndarray
    target: np.ndarray
    weight: np.ndarray
    notes: Sequence[Any] = ()
    cases: Collection[str] = ()


@dataclass(frozen=True)
class FineTuning:
    """How a default run trains one network on. Parameters whose names begin as in ``frozen`` stay as they are."""

    steps: int
    rate: float
    frozen: tuple[str, ...] = ()
    # Few labels would be learnt by heart, so a default run takes at most so many steps for each.
    steps_a_case: int = 15


class Task(Protocol):
    def draw(self) -> Batch:
        """New samples."""

    def loss(self, logits: Tensor, target: Tensor, weight: Tensor) -> Tensor:
        """What is minimised."""

    def review(self, batch: Batch, probability: np.ndarray) -> None:
        """See the answers to the last batch, so as to come back to their mistakes."""


def outline_loss(logits: Tensor, target: Tensor, weight: Tensor) -> Tensor:
    """Cross-entropy plus Dice on the result, which is channel 0, and less so on any further heads.

    The Dice term is least where the probability equals a soft target, and leaves empty targets to cross-entropy.
    """
    from monai.losses import DiceLoss

    space, target = tuple(range(2, logits.ndim)), target.expand_as(logits)
    entropy = functional.binary_cross_entropy_with_logits(logits, target, reduction="none") * weight
    share, dice_loss = weight.clamp(max=2), DiceLoss(soft_label=True, smooth_nr=1, smooth_dr=1, reduction="none")
    dice = dice_loss(logits.sigmoid() * share, target * share).flatten(1) * (target.sum(space) > 0)
    by_head = (3 * entropy.mean(space) + dice).mean(0)
    return by_head[0] + (0.3 * by_head[1:].mean() if len(by_head) > 1 else torch.zeros_like(by_head[0]))
