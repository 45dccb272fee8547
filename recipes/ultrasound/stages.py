"""Training either stage from ImageNet's weights. The global one also learns the anatomy that the simulator knows."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from torch import Tensor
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


def task(model: SubpleuralSegmenter, name: str, groups: Sequence[Group], rng: np.random.Generator) -> Task:
    if name == "global":
        return AnatomyTask(groups, model.settings["global_size"], rng, BATCH)
    return OutlineTask(model.outliner, groups, samples.view, samples.decoys, rng, BATCH, CROP_SPREAD)


def train(name: str, settings: dict[str, Any], groups: Sequence[Group], schedule: Schedule, out: Path) -> Progress:
    torch.manual_seed(0)
    model = SubpleuralSegmenter(settings)
    model.prepare_from_scratch(name)
    network = model.networks[name].thaw()
    make_task = partial(task, model, name, groups)
    done = fitted(WithAnatomy(network), make_task, schedule, out / f"{name}.checkpoint")
    catalogue.save_network(network, out / f"{name}.safetensors")
    return done
