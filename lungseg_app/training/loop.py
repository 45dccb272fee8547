"""The one training loop."""

import copy
import json
import math
import time
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from weakref import WeakKeyDictionary

import numpy as np
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from lungseg_app.errors import TrainingError
from lungseg_app.imaging.files import replacing
from lungseg_app.models import distributed
from lungseg_app.models.runtime import channels_last, device, has_bfloat16, within_memory
from lungseg_app.models.task import Batch, Task
from lungseg_app.training.optimiser import Optimiser

CHECKPOINT_SECONDS = 30.0
# Fine-tuning warms up over at most so many steps, and ends with the running mean of about this last share of them.
WARM_UP_STEPS, AVERAGED = 8, 0.2


@dataclass(frozen=True)
class Schedule:
    """Training ends after ``seconds`` or ``steps``, whichever is first.

    ``gentle`` is for fine-tuning. It keeps the batch statistics, and averages the weights in place of a falling rate.
    """

    rate: float
    seconds: float = math.inf
    steps: float = math.inf
    gentle: bool = False

    def share_done(self, progress: Progress) -> float:
        return max(progress.steps / self.steps, progress.seconds / self.seconds)

    def rate_at(self, progress: Progress) -> float:
        """A short warm-up, a plateau, then a straight line down."""
        done = self.share_done(progress)
        if self.gentle:
            warm_up = (progress.steps + 1) / min(WARM_UP_STEPS, self.steps / 5)
            return self.rate * min(warm_up, 1.0, max(0.3, (1 - done) / 0.7))
        warm_up = max((progress.steps + 1) / 40, done / 0.1, 1 / self.steps)
        return self.rate * min(warm_up, 1.0, max(0.02, (1 - done) / 0.7))


@dataclass(frozen=True)
class Progress:
    """``drawn`` names the labels that the steps up to the last checkpoint drew from."""

    steps: int = 0
    seconds: float = 0.0
    loss: float = 0.0
    drawn: Sequence[str] = ()


def fit(
    network: nn.Module,
    make_task: Callable[[int], Task],
    schedule: Schedule,
    checkpoint: Path,
    report: Callable[[float, Progress], None],
) -> Progress:
    """Train in place, going on from ``checkpoint`` if it exists.

    ``make_task`` is told the steps already done, so that a resumed run draws new samples.
    """
    state = _State(network, schedule.gentle)
    progress = state.restore(distributed.by_leader(partial(_load, checkpoint)))
    if schedule.share_done(progress) >= 1:
        return progress
    if not all(distributed.gathered(bool(task := make_task(progress.steps)))):
        return progress
    network.train(not schedule.gentle)
    try:
        if network not in _mixed:
            _mixed[network] = mixed_precision_is_sound(network, task)
        step, drawn = Step(network, task, _mixed[network], shared=distributed.size() > 1), set(progress.drawn)
        began, saved = time.monotonic() - progress.seconds, progress.seconds
        while (done := schedule.share_done(progress)) < 1:
            loss, probability = step(batch := task.draw())
            if not nn.utils.clip_grad_norm_(network.parameters(), 5.0).isfinite():
                raise TrainingError(f"the gradient is not finite at step {progress.steps + 1}")
            state.optimiser.step(schedule.rate_at(progress))
            task.review(batch, probability)
            drawn.update(batch.cases)
            smoothed = progress.loss + (loss - progress.loss) / min(progress.steps + 1, 20)
            # All processes go by the leader's clock, so that they use one rate and stop together.
            progress = distributed.gathered(Progress(progress.steps + 1, time.monotonic() - began, smoothed))[0]
            state.average((schedule.share_done(progress) - done) / AVERAGED, schedule.share_done(progress) >= 1)
            if progress.seconds - saved > CHECKPOINT_SECONDS or schedule.share_done(progress) >= 1:
                progress = replace(progress, drawn=sorted(set().union(*distributed.gathered(drawn))))
                distributed.by_leader(partial(state.save, checkpoint, progress))
                saved = progress.seconds
            report(min(1.0, schedule.share_done(progress)), progress)
    finally:
        network.eval()
    return progress


_mixed: WeakKeyDictionary[nn.Module, bool] = WeakKeyDictionary()


class Step:
    """One batch's gradients. A batch that the GPU cannot hold goes through in parts."""

    def __init__(self, network: nn.Module, task: Task, mixed: bool, shared: bool = False) -> None:
        self._network = DistributedDataParallel(network) if shared else network
        self._task, self._mixed, self._fits = task, mixed, 1 << 20

    def __call__(self, batch: Batch) -> tuple[float, np.ndarray]:
        result, self._fits = within_memory(partial(self._in_parts, batch), min(self._fits, len(batch.inputs)))
        return result

    def _in_parts(self, batch: Batch, size: int) -> tuple[float, np.ndarray]:
        self._network.zero_grad()
        arrays = (torch.from_numpy(array).float().split(size) for array in (batch.inputs, batch.target, batch.weight))
        parts, total, answers = list(zip(*arrays, strict=True)), 0.0, []
        for number, (inputs, target, weight) in enumerate(parts, 1):
            with getattr(self._network, "no_sync", nullcontext)() if number < len(parts) else nullcontext():
                with torch.autocast(device().type, torch.bfloat16, enabled=self._mixed):
                    logits = self._network(channels_last(inputs)).float()
                loss = self._task.loss(logits, target.to(device()), weight.to(device()))
                (loss := loss * len(inputs) / len(batch.inputs)).backward()
            total += loss.item()
            answers.append(logits.detach()[:, :1].sigmoid().cpu())
        return total, torch.cat(answers).numpy()


def mixed_precision_is_sound(network: nn.Module, task: Task) -> bool:
    """Whether the hardware has bfloat16, and every large kernel's gradient under it agrees with float32."""
    if not has_bfloat16():
        return False
    batch, gradients = task.draw(), []
    for mixed in (False, True):
        trial = copy.deepcopy(network)
        Step(trial, task, mixed)(batch)
        gradients.append([p.grad.flatten() for p in trial.parameters() if p.grad is not None and p.ndim > 2])
    return all((rough - exact).norm() <= exact.norm() + 1e-6 for exact, rough in zip(*gradients, strict=True))


class _State:
    """All that a checkpoint holds."""

    def __init__(self, network: nn.Module, averaged: bool) -> None:
        self._network, self.optimiser = network, Optimiser(network)
        self._means = {key: p.detach().clone() for key, p in network.named_parameters() if averaged and p.requires_grad}

    @torch.no_grad()
    def average(self, share: float, is_last: bool) -> None:
        """Take the weights into their running mean. After the last step, the mean replaces them."""
        for key, parameter in self._network.named_parameters():
            if (mean := self._means.get(key)) is not None:
                mean.lerp_(parameter, min(share, 1.0))
                if is_last:
                    parameter.copy_(mean)

    def save(self, path: Path, progress: Progress) -> None:
        parts = {"network": self._network.state_dict(), "optimiser": self.optimiser.tensors(), "means": self._means}
        tensors = {f"{part}/{key}": v.cpu().contiguous() for part, own in parts.items() for key, v in own.items()}
        with replacing(path) as draft:
            save_file(tensors, draft, {"progress": json.dumps(asdict(progress))})

    def restore(self, saved: tuple[Progress, dict[str, Tensor]] | None) -> Progress:
        if saved is None:
            return Progress()
        parts: dict[str, dict[str, Tensor]] = {"network": {}, "optimiser": {}, "means": {}}
        for name, value in saved[1].items():
            part, key = name.split("/")
            parts[part][key] = value
        self._network.load_state_dict(parts["network"])
        self.optimiser.restore(parts["optimiser"])
        for key, mean in self._means.items():
            mean.copy_(parts["means"][key])
        return saved[0]


def _load(path: Path) -> tuple[Progress, dict[str, Tensor]] | None:
    if not path.exists():
        return None
    with safe_open(path, "pt") as file:
        return Progress(**json.loads(file.metadata()["progress"])), load_file(path)
