"""The one training loop."""

from __future__ import annotations

import copy
import json
import math
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path

import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from lungseg_app.errors import TrainingError
from lungseg_app.imaging.files import replacing
from lungseg_app.learning.optimiser import Optimiser
from lungseg_app.models.lessons import Batch, Lesson
from lungseg_app.models.runtime import channels_last, device

CHECKPOINT_SECONDS = 30.0


@dataclass(frozen=True)
class Schedule:
    """Training ends after ``seconds`` or ``steps``, whichever is first. ``gentle`` keeps the batch statistics."""

    rate: float
    seconds: float = math.inf
    steps: float = math.inf
    gentle: bool = False

    def share_done(self, progress: Progress) -> float:
        return max(progress.steps / self.steps, progress.seconds / self.seconds)

    def rate_at(self, progress: Progress) -> float:
        """A short warm-up, a plateau, then a straight line to nearly nothing."""
        done = self.share_done(progress)
        warm_up = max((progress.steps + 1) / 40, done / 0.1, 1 / self.steps)
        return self.rate * min(warm_up, 1.0, max(0.02, (1 - done) / 0.7))


@dataclass(frozen=True)
class Progress:
    steps: int = 0
    seconds: float = 0.0
    loss: float = 0.0


def fit(
    network: nn.Module,
    make_lesson: Callable[[int], Lesson],
    schedule: Schedule,
    checkpoint: Path,
    report: Callable[[float, Progress], None],
) -> Progress:
    """Train in place, going on from ``checkpoint`` if it exists.

    ``make_lesson`` is told the steps already done, so that a resumed run draws new samples.
    """
    optimiser = Optimiser(network)
    progress = _restore(checkpoint, network, optimiser) if checkpoint.exists() else Progress()
    if schedule.share_done(progress) >= 1:
        return progress
    if not (lesson := make_lesson(progress.steps)):
        return progress
    network.train(not schedule.gentle)
    try:
        mixed = mixed_precision_is_sound(network, lesson)
        began, saved = time.monotonic() - progress.seconds, progress.seconds
        while schedule.share_done(progress) < 1:
            loss, logits = _backward(network, lesson, lesson.draw(), mixed)
            if not nn.utils.clip_grad_norm_(network.parameters(), 5.0).isfinite():
                raise TrainingError(f"the gradient is not finite at step {progress.steps + 1}")
            optimiser.step(schedule.rate_at(progress))
            lesson.review(logits[:, :1].sigmoid().cpu().numpy())
            smoothed = progress.loss + (loss - progress.loss) / min(progress.steps + 1, 100)
            progress = Progress(progress.steps + 1, time.monotonic() - began, smoothed)
            if progress.seconds - saved > CHECKPOINT_SECONDS or schedule.share_done(progress) >= 1:
                _save(checkpoint, network, optimiser, progress)
                saved = progress.seconds
            report(min(1.0, schedule.share_done(progress)), progress)
    finally:
        network.eval()
    return progress


def mixed_precision_is_sound(network: nn.Module, lesson: Lesson) -> bool:
    """Whether the hardware has bfloat16, and every large kernel's gradient under it agrees with float32."""
    native = torch.cuda.is_bf16_supported() if device().type == "cuda" else torch.cpu._is_avx512_bf16_supported()
    if not native:
        return False
    batch, gradients = lesson.draw(), []
    for mixed in (False, True):
        trial = copy.deepcopy(network)
        _backward(trial, lesson, batch, mixed)
        gradients.append([p.grad.flatten() for p in trial.parameters() if p.grad is not None and p.ndim > 2])
    return all((rough - exact).norm() <= exact.norm() + 1e-6 for exact, rough in zip(*gradients, strict=True))


def _backward(network: nn.Module, lesson: Lesson, batch: Batch, mixed: bool) -> tuple[float, Tensor]:
    inputs, target, weight = (
        torch.from_numpy(a).float().to(device()) for a in (batch.inputs, batch.target, batch.weight)
    )
    with torch.autocast(device().type, torch.bfloat16, enabled=mixed):
        logits = network(channels_last(inputs)).float()
    loss = lesson.loss(logits, target, weight)
    network.zero_grad()
    loss.backward()
    return loss.item(), logits.detach()


def _save(path: Path, network: nn.Module, optimiser: Optimiser, progress: Progress) -> None:
    tensors = {f"network/{key}": value for key, value in network.state_dict().items()}
    tensors |= {f"optimiser/{key}": value for key, value in optimiser.tensors().items()}
    with replacing(path) as draft:
        save_file(
            {k: v.cpu().contiguous() for k, v in tensors.items()}, draft, {"progress": json.dumps(asdict(progress))}
        )


def _restore(path: Path, network: nn.Module, optimiser: Optimiser) -> Progress:
    parts: dict[str, dict[str, Tensor]] = {"network": {}, "optimiser": {}}
    for name, value in load_file(path).items():
        part, key = name.split("/")
        parts[part][key] = value
    network.load_state_dict(parts["network"])
    optimiser.restore(parts["optimiser"])
    with safe_open(path, "pt") as file:
        return Progress(**json.loads(file.metadata()["progress"]))
