"""Training either stage. The global one also learns the anatomy that the simulator knows."""

from collections.abc import Sequence
from dataclasses import dataclass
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
from lungseg_app.models.subpleural.brn import WithAnatomy
from lungseg_app.models.subpleural.segmenter import SubpleuralSegmenter
from lungseg_app.models.task import Task, outline_loss
from lungseg_app.simulators.ultrasound.scene import Part
from lungseg_app.training.loop import Progress, Schedule
from recipes.fitting import fitted
from recipes.ultrasound.frames import parts_file

PARTS = [part for part in Part if part != Part.UNKNOWN]
SETTINGS = SubpleuralSegmenter.variants["resnet18"] | {"anatomy": [part.name.lower() for part in PARTS]}
FRAMES_A_STEP = 4
STEPS, BATCH, RATE = 10_000, 48, 2e-3
ANATOMY_WEIGHT, FALSE_MARK_WEIGHT, FALSE_MARK_PIXELS = 0.5, 0.1, 32
# A network whose crops nearly always fit learns to fill them, and overshoots where a real border is unclear.
CROP_SPREAD = 0.24


class AnatomyTask(samples.GlobalTask):
    """The target's second channel holds each pixel's ``Part``. A network without such outputs ignores it."""

    def _target(self, example: Example, numbers: np.ndarray, warp: samples.Warp) -> np.ndarray:
        lesions, path = super()._target(example, numbers, warp), parts_file(example)
        return np.r_[lesions, warp(np.load(path), cv2.INTER_NEAREST)[None] if path.exists() else 0 * lesions]

    @staticmethod
    def loss(logits: Tensor, target: Tensor, weight: Tensor) -> Tensor:
        """A small false mark costs cross-entropy next to nothing, so a healthy frame's worst pixels count again."""
        marks, lesions, parts = logits[:, :1], target[:, :1], target[:, 1:]
        worst = functional.softplus(marks.flatten(1).topk(FALSE_MARK_PIXELS).values).mean(1)
        loss = outline_loss(marks, lesions, weight) + FALSE_MARK_WEIGHT * (worst * ~lesions.flatten(1).any(1)).mean()
        if logits.shape[1] == 1:
            return loss
        wanted = parts == torch.arange(PARTS[0], PARTS[-1] + 1, device=parts.device)[:, None, None]
        layers = (logits[:, 1:], wanted, (parts != Part.UNKNOWN).expand_as(wanted))
        return loss + ANATOMY_WEIGHT * outline_loss(*(layer.flatten(0, 1)[:, None].float() for layer in layers))


def task(model: SubpleuralSegmenter, name: str, groups: Sequence[Group], batch: int, rng: np.random.Generator) -> Task:
    if name == "global":
        return AnatomyTask(groups, model.settings["global_size"], rng, batch)
    return OutlineTask(model.outliner, groups, samples.view, samples.decoys, rng, batch, CROP_SPREAD)


def start_from(network: nn.Module, path: Path) -> None:
    """Weights without the anatomy give the head its first channel only."""
    tensors, own = load_file(path), network.state_dict()
    for key in ("head.weight", "head.bias"):
        tensors[key] = torch.cat([tensors[key].float(), own[key][len(tensors[key]) :].cpu()])
    network.load_state_dict(tensors)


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
        done = fitted(WithAnatomy(network), make_task, self.schedule, self.out / f"{name}.checkpoint")
        catalogue.save_network(network, self.out / f"{name}.safetensors")
        return done
