"""The weights that retraining starts from on images that are new to BRN: ``python -m recipes.masses DATA OUT``.

Each shipped network is trained on to mark any focal mass. Its deepest kernels, which are most of its size, stay as
they are, so only the rest is stored.
"""

import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import torch

from lungseg_app.imaging import Image, Mask
from lungseg_app.labelling.datasets import read_dataset
from lungseg_app.models import catalogue
from lungseg_app.models.examples import Example, Group
from lungseg_app.models.model import Segmenter
from lungseg_app.models.weights import CARD, SHIPPED, Card
from lungseg_app.simulators.ultrasound import masses
from lungseg_app.simulators.ultrasound.simulator import Simulator
from lungseg_app.training.dataset import Dataset
from lungseg_app.training.loop import Progress, Schedule
from recipes.fitting import arguments, finish, fitted
from recipes.parallel import on_all_cores, side_by_side
from recipes.ultrasound.frames import Frame

ORIGIN = "python -m recipes.masses"
STEPS, RATE, PAINTED, SIMULATED = 2000, 4e-3, 9000, 1500
SHARED = ("encoder.layer3", "encoder.slim")


def frames_of(model: Segmenter, dataset: Dataset) -> list[Frame]:
    return [(frame.voxels, mask) for case in dataset.cases for frame, mask, _ in model.examples(*case.read())]


def painted(backgrounds: list[Frame], seed: int) -> tuple[Image, Mask]:
    rng = np.random.default_rng(seed)
    frame, mask = backgrounds[rng.integers(len(backgrounds))]
    if not mask.any() and rng.random() < 0.7:
        frame = masses.smoothed_over(frame, mask, rng)
    for odds in (0.3,) if mask.any() else (0.85, 0.15):
        if rng.random() < odds:
            frame, mass = masses.paint(frame, mask, rng)
            mask = mask | mass
    return (image := Image.of_frames([frame])), Mask(mask[None], image.geometry)


def examples(data: Path, scratch: Path, steps: int) -> dict[str, Group]:
    """No real liver mass is among them. A longer run gets more."""
    model = catalogue.load(SHIPPED / "brn")
    livers = frames_of(model, read_dataset(data / "liver_masses_train").where("finding=normal"))
    breasts = frames_of(model, read_dataset(data / "breast_lesions_train"))

    def group(make: Callable[[int], tuple[Image, Mask]], count: int, share: int) -> Group:
        folder = Path(tempfile.mkdtemp(dir=scratch))

        def stored(seed: int) -> Example:
            return Example.stored(folder / f"{seed}.npy", *next(model.examples(*make(seed))))

        return Group(on_all_cores(stored, max(1, count * steps // STEPS)), share)

    return {
        "masses in healthy liver": group(partial(painted, livers), PAINTED, 55),
        "masses in breast": group(partial(painted, breasts), PAINTED // 6, 30),
        "lung": group(lambda seed: Simulator().clip((3, seed)).labelled(), SIMULATED, 15),
    }


def train(name: str, groups: list[Group], steps: int, out: Path) -> Progress:
    torch.manual_seed(0)
    model = catalogue.load(SHIPPED / "brn")
    module = model.networks[name].thaw()
    for key, parameter in module.named_parameters():
        parameter.requires_grad_(not (key.startswith(SHARED) and parameter.shape[2:] == (3, 3)))
    make_task = partial(model.task, name, groups, afresh=True)
    done = fitted(module, make_task, Schedule(RATE, steps=steps), out / f"{name}.checkpoint")
    shared = [key for key, parameter in module.named_parameters() if not parameter.requires_grad]
    catalogue.save_network(module, out / f"{name}.safetensors", without=shared)
    return done


def main() -> None:
    options = arguments(STEPS).parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        groups = examples(options.data, Path(scratch), options.steps)
        work = partial(train, groups=[*groups.values()], steps=options.steps, out=options.out)
        ends = side_by_side(partial(work, name) for name in options.only)
    data = {name: {"cases": len(group.examples), "origin": ORIGIN} for name, group in groups.items()}
    earlier = Card.read(options.out).runs if (options.out / CARD).exists() else ()
    shipped, kept = Card.read(SHIPPED / "brn"), tuple(run for run in earlier if run.network not in options.only)
    card = Card("brn", shipped.settings, runs=kept, data=data, credits=shipped.credits)
    finish(options.out, ORIGIN, dict(zip(options.only, ends, strict=True)), card)


if __name__ == "__main__":
    main()
