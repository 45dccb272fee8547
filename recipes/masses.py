"""The weights that retraining starts from on images that are new to BRN: ``python -m recipes.masses DATA OUT``.

Each shipped network is trained on to mark any focal mass. Its deepest kernels, which are most of its size, stay as
they are, so only the rest is stored.
"""

import argparse
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from lungseg_app.imaging import Geometry, Image, Mask, Modality
from lungseg_app.labelling.datasets import read_dataset
from lungseg_app.models import catalogue
from lungseg_app.models.model import Segmenter
from lungseg_app.models.task import Task
from lungseg_app.models.weights import SHIPPED, Card, Run
from lungseg_app.simulators.ultrasound import masses
from lungseg_app.simulators.ultrasound.simulator import Simulator
from lungseg_app.training.dataset import Dataset, Labelled
from lungseg_app.training.loop import Progress, Schedule, fit
from lungseg_app.training.preparing import prepare

RATE, PAINTED, SIMULATED = 4e-3, 9000, 1500
SHARED = ("encoder.layer3", "encoder.slim")
CREDIT = "Annotated Ultrasound Liver images, healthy frames (CC BY 4.0): doi:10.5281/zenodo.7272660"
Frame = tuple[np.ndarray, np.ndarray]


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
    geometry = Geometry.of_frames((1, *frame.shape), None)
    return Image(frame[None], geometry, Modality.ULTRASOUND), Mask(mask[None], geometry)


def datasets(model: Segmenter, data: Path) -> list[Dataset]:
    """No real liver mass is among them."""
    breast = read_dataset(data / "breast_lesions_train")
    liver = read_dataset(data / "liver_masses_train").where("finding=normal")
    livers, breasts, origin = frames_of(model, liver), frames_of(model, breast), "python -m recipes.masses"

    def cases(make: Callable[[int], tuple[Image, Mask]], count: int) -> list[Labelled]:
        return [Labelled(str(seed), "", partial(make, seed)) for seed in range(count)]

    return [
        Dataset("masses in healthy liver", cases(partial(painted, livers), PAINTED), 55, origin),
        Dataset("masses in breast", cases(partial(painted, breasts), PAINTED // 6), 30, origin),
        Dataset("lung", cases(lambda seed: Simulator().clip((3, seed)).labelled(), SIMULATED), 15, origin),
    ]


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("data", type=Path, help="the folder that holds the unpacked data sets")
    parser.add_argument("out", type=Path, help="where the weights go. The same command resumes an interrupted run")
    parser.add_argument("--steps", type=int, default=2000)
    options = parser.parse_args()
    model, card, runs = catalogue.load(SHIPPED / "brn"), Card.read(SHIPPED / "brn"), []

    def report(done: float, progress: Progress) -> None:
        if progress.steps % 100 == 0:
            print(f"{done:.0%} in {progress.seconds:.0f} s, loss {progress.loss:.3f}", flush=True)

    options.out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        groups, data = prepare(model, datasets(model, options.data), Path(scratch), len)
        for name, network in model.networks.items():
            module, checkpoint = network.thaw(), options.out / f"{name}.checkpoint"
            for key, parameter in module.named_parameters():
                parameter.requires_grad_(not (key.startswith(SHARED) and parameter.shape[2:] == (3, 3)))

            def task(steps: int, name: str = name) -> Task:
                return model.task(name, groups, np.random.default_rng(steps), afresh=True)

            done = fit(module, task, Schedule(RATE, steps=options.steps), checkpoint, report)
            shared = [key for key, parameter in module.named_parameters() if not parameter.requires_grad]
            catalogue.save_network(module, options.out / f"{name}.safetensors", without=shared)
            command = " ".join(["python -m recipes.masses DATA OUT", *sys.argv[3:]])
            runs.append(Run(name, done.steps, round(done.seconds / 60, 1), command))
    Card("brn", card.settings, runs=tuple(runs), data=data, credits=(*card.credits, CREDIT)).write(options.out)
    for checkpoint in options.out.glob("*.checkpoint"):
        checkpoint.unlink()


if __name__ == "__main__":
    main()
