"""Training either stage. The global one also learns the anatomy that the simulator knows."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional

from lungseg_app.models import catalogue
from lungseg_app.models.examples import Example, Group
from lungseg_app.models.outline_task import OutlineTask
from lungseg_app.models.subpleural import samples
from lungseg_app.models.subpleural.segmenter import SubpleuralSegmenter
from lungseg_app.models.task import Task, outline_loss
from lungseg_app.simulators.ultrasound.scene import Part
from lungseg_app.training.loop import Progress, Schedule
from recipes.fitting import fitted
from recipes.ultrasound.frames import Subject, anatomy_file

PARTS = [part for part in Part if part != Part.UNKNOWN]
WARNINGS = [Subject.OTHER_ORGAN, Subject.NO_ULTRASOUND]
# A candidate can pass from a peak of 0.25, and its crop is fitted to what lies above half of that.
THRESHOLDS = {"candidate": 0.12}
SETTINGS = SubpleuralSegmenter.variants["resnet18"] | {
    "anatomy": [each.name.lower() for each in (*PARTS, *WARNINGS)],
    "thresholds": THRESHOLDS,
}
FRAMES_A_STEP = 4
STEPS, BATCH, RATE = 10_000, 48, 2e-3
ANATOMY_WEIGHT, SUBJECT_WEIGHT, FALSE_MARK_WEIGHT, FALSE_MARK_PIXELS = 0.5, 0.5, 0.03, 32
# The maps of rare parts need large weights, which the head would take thousands of steps to reach.
HEAD_GAIN = 15
# In a close-up, lesions fill at least this share of the picture, and this many times their share of the frame.
CLOSE_UP_SHARE, CLOSE_UP_ZOOM = 0.1, 2.0
# A network that knows the anatomy comes to rely on it, and then misses lesions in close-ups, which show none.
VARIETY = replace(samples.WIDE, close_ups=0.33)


class AnatomyTask(samples.GlobalTask):
    """The target's further channels hold each pixel's ``Part`` and ``Subject``. Only the global BRN learns them."""

    def _target(self, example: Example, numbers: np.ndarray, warp: samples.Warp) -> np.ndarray:
        [lesions], path = super()._target(example, numbers, warp), anatomy_file(example)
        parts, subject = (
            (warp(each, cv2.INTER_NEAREST) for each in np.load(path)) if path.exists() else [0 * lesions] * 2
        )
        if lesions.mean() > max(CLOSE_UP_SHARE, CLOSE_UP_ZOOM * (numbers > 0).mean()):
            # A close-up of a mass does not show its organ, so it must not be warned about.
            subject[:] = Subject.CHEST
        return np.stack([lesions, parts, subject])

    @staticmethod
    def loss(logits: Tensor, target: Tensor, weight: Tensor) -> Tensor:
        """A small false mark costs cross-entropy next to nothing, so a healthy frame's worst pixels count again."""
        marks, (lesions, parts, subject) = logits[:, :1], target.split(1, 1)
        worst = functional.softplus(marks.flatten(1).topk(FALSE_MARK_PIXELS).values).mean(1)
        loss = outline_loss(marks, lesions, weight) + FALSE_MARK_WEIGHT * (worst * ~lesions.flatten(1).any(1)).mean()
        if logits.shape[1] == 1:
            return loss
        # The network draws its maps at half the size, so every other pixel is enough.
        logits, parts, subject = (each[..., ::2, ::2] for each in (logits[:, 1:], parts, subject))
        anatomy, warnings = logits.split([len(PARTS), len(WARNINGS)], 1)
        layers = (anatomy, *_wanted(parts, PARTS))
        loss = loss + ANATOMY_WEIGHT * outline_loss(*(layer.flatten(0, 1)[:, None] for layer in layers))
        return loss + SUBJECT_WEIGHT * functional.binary_cross_entropy_with_logits(
            warnings, *_wanted(subject, WARNINGS)
        )


def _wanted(labels: Tensor, values: Sequence[int]) -> tuple[Tensor, Tensor]:
    """A map of each value, and where it is known."""
    maps = torch.cat([labels == value for value in values], 1).float()
    return maps, (labels > 0).expand_as(maps).float()


def task(model: SubpleuralSegmenter, name: str, groups: Sequence[Group], batch: int, rng: np.random.Generator) -> Task:
    if name == "global":
        return AnatomyTask(groups, model.settings["global_size"], rng, batch, VARIETY)
    return OutlineTask(model.outliner, groups, samples.view, samples.decoys, rng, batch)


def start_from(network: nn.Module, path: Path) -> None:
    """Weights without the anatomy give the head its first channel only."""
    tensors, own = load_file(path), network.state_dict()
    for key in ("head.weight", "head.bias"):
        tensors[key] = torch.cat([tensors[key].float(), own[key][len(tensors[key]) :].cpu()])
    network.load_state_dict(tensors)


@contextmanager
def _learning_faster(layer: nn.Module, gain: float) -> Iterator[None]:
    """Adam's steps are of one size, so a layer that is stored small and has its output enlarged learns faster."""
    for parameter in layer.parameters():
        parameter.data /= gain
    with layer.register_forward_hook(lambda _layer, _inputs, output: gain * output):
        yield
    for parameter in layer.parameters():
        parameter.data *= gain


@dataclass(frozen=True)
class Training:
    """It starts from the model in ``weights``, or else from ImageNet's."""

    groups: Sequence[Group]
    schedule: Schedule
    batch: int
    weights: Path | None
    out: Path

    def run(self, name: str) -> Progress:
        torch.manual_seed(0)
        model = SubpleuralSegmenter(SETTINGS)
        network = model.networks[name].thaw()
        if self.weights:
            start_from(network, self.weights / f"{name}.safetensors")
        else:
            model.prepare_from_scratch(name)
        make_task = partial(task, model, name, self.groups, self.batch)
        with _learning_faster(network.head, HEAD_GAIN if name == "global" else 1):
            done = fitted(network, make_task, self.schedule, self.out / f"{name}.checkpoint")
        catalogue.save_network(network, self.out / f"{name}.safetensors")
        return done
