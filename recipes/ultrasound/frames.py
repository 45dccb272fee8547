"""What the shipped ultrasound networks learn from. No real liver mass and no real lung lesion is among it."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from enum import IntEnum
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from lungseg_app.imaging import Image
from lungseg_app.imaging.sector import Sector
from lungseg_app.labelling.datasets import read_dataset
from lungseg_app.models.examples import Example, Group
from lungseg_app.models.model import Segmenter
from lungseg_app.models.subpleural.frames import raster
from lungseg_app.simulators.ultrasound import wear
from lungseg_app.simulators.ultrasound.difficult import DifficultScene
from lungseg_app.simulators.ultrasound.implant import cut_textures, implant, unfolded
from lungseg_app.simulators.ultrasound.other_organs import OtherOrgan
from lungseg_app.simulators.ultrasound.simulator import Simulator
from lungseg_app.training.preparing import prepare
from recipes.parallel import on_all_cores
from recipes.ultrasound import not_ultrasound

ORIGIN = "python -m recipes.ultrasound"
SIZE, WORN, BLANKED, CROPPED = 288, 0.7, 0.08, 0.4
FRAMES_A_CT = 4000
# A picture and its lesions; and those with each pixel's ``Part``.
Frame = tuple[np.ndarray, np.ndarray]
Layers = tuple[np.ndarray, np.ndarray, np.ndarray]
Maker = Callable[[np.random.Generator], Layers]


class Subject(IntEnum):
    """What a whole picture is of."""

    UNKNOWN = 0
    CHEST = 1
    OTHER_ORGAN = 2
    NO_ULTRASOUND = 3


def frames_in(group: Group) -> list[Frame]:
    return [(np.array(frame.voxels), numbers > 0) for frame, numbers in (each.open() for each in group.examples)]


def anatomy_file(example: Example) -> Path:
    """Each pixel's ``Part`` and ``Subject``. Only made examples have one."""
    return example.path.with_suffix(".anatomy.npy")


def examples(model: Segmenter, data: Path, scratch: Path, count: int) -> tuple[list[Group], dict[str, Any]]:
    """About ``count`` made frames beside the real ones, and their entries for the card. Shares are per cent."""
    real = [
        replace(read_dataset(data / "breast_lesions_train"), share=2),
        replace(read_dataset(data / "lung_normal_train"), share=1),
        replace(read_dataset(data / "liver_masses_train").where("finding=normal"), share=1),
    ]
    groups, entries = prepare(model, real, scratch, len)
    breasts, lungs, livers = map(frames_in, groups)
    textures = replace(cut_textures(breasts), liver=[unfolded(frame) for frame, _ in livers])
    chests = on_all_cores(not_ultrasound.chest, 1 + count // FRAMES_A_CT)
    makers: dict[str, tuple[Maker, Subject, int]] = {
        "difficult chests": (partial(_simulated, Simulator(SIZE, textures, scene=DifficultScene)), Subject.CHEST, 58),
        "plain chests": (partial(_simulated, Simulator(SIZE, textures)), Subject.CHEST, 12),
        "lesions in healthy lung": (partial(_implanted, lungs), Subject.CHEST, 5),
        "copies of healthy lung": (partial(_cropped, lungs), Subject.CHEST, 4),
        "copies of healthy liver": (partial(_copy, livers), Subject.OTHER_ORGAN, 3),
        "copies of breast": (partial(_copy, breasts), Subject.OTHER_ORGAN, 6),
        "other organs": (partial(_simulated, Simulator(SIZE, textures, scene=OtherOrgan)), Subject.OTHER_ORGAN, 5),
        "no ultrasound": (partial(_not_ultrasound, chests), Subject.NO_ULTRASOUND, 3),
    }
    for kind, (name, (make, subject, share)) in enumerate(makers.items()):
        made = on_all_cores(partial(_stored, make, subject, scratch, kind), max(1, count * share // 100))
        groups.append(Group(made, share))
        entries[name] = {"cases": len(made), "origin": ORIGIN}
    return groups, entries


def _simulated(simulator: Simulator, rng: np.random.Generator) -> Layers:
    clip = simulator.clip(rng.integers(1 << 62, size=2).tolist())
    return clip.labelled()[0].voxels[0], clip.masks[0], clip.parts[0]


def _copy(frames: Sequence[Frame], rng: np.random.Generator) -> Layers:
    frame, mask = frames[rng.integers(len(frames))]
    return frame, mask, np.zeros_like(frame)


def _cropped(frames: Sequence[Frame], rng: np.random.Generator) -> Layers:
    frame, mask, parts = _copy(frames, rng)
    if rng.random() > CROPPED:
        return frame, mask, parts
    height, width = (np.array(frame.shape) * rng.uniform(0.4, 0.8, 2)).astype(int)
    left = int((frame.shape[1] - width) * rng.uniform(0.3, 0.7))
    window = np.s_[:height, left : left + width]
    return frame[window], mask[window], parts[window]


def _implanted(frames: Sequence[Frame], rng: np.random.Generator) -> Layers:
    frame, mask = implant(_copy(frames, rng)[0], SIZE, rng)
    return frame, mask, np.zeros_like(frame)


def _not_ultrasound(chests: Sequence[np.ndarray], rng: np.random.Generator) -> Layers:
    frame = not_ultrasound.picture(chests, rng)
    return frame, np.zeros(frame.shape, bool), np.zeros_like(frame)


def _stored(make: Maker, subject: Subject, scratch: Path, kind: int, number: int) -> Example:
    frame, mask, parts = make(rng := np.random.default_rng((kind, number)))
    if rng.random() < WORN:
        frame = wear.worn(frame, rng)
    if rng.random() < BLANKED:
        frame, patch = wear.blanked(frame, rng)
        mask, parts = mask & ~patch, parts * ~patch
    if not (sector := Sector.of(image := Image.of_frames([frame]))).inside.any():
        sector = Sector.whole(frame.shape)
    mask, parts = (layer[sector.window] * sector.inside for layer in (mask, parts))
    example = Example.stored(scratch / f"made-{kind}-{number}.npy", raster(image, 0, sector), mask, np.zeros((0, 2)))
    np.save(anatomy_file(example), np.stack([parts, np.full_like(parts, subject)]))
    return example
