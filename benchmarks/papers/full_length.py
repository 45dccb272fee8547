"""BRN's decoder against Amulet's, under the shipped recipe: ``python -m benchmarks.papers.full_length DATA OUT``."""

import tempfile
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import torch

from benchmarks.common import table
from benchmarks.papers.decoders import Amulet
from benchmarks.ultrasound import close_up, global_alone, healthy, marked, row
from lungseg_app.labelling.datasets import read_dataset
from lungseg_app.models.examples import Group
from lungseg_app.models.runtime import place
from lungseg_app.models.subpleural.segmenter import SubpleuralSegmenter
from lungseg_app.simulators.ultrasound.difficult import DifficultScene
from lungseg_app.simulators.ultrasound.simulator import Simulator
from lungseg_app.training.dataset import Labelled
from lungseg_app.training.loop import Schedule
from recipes.fitting import arguments, fitted
from recipes.parallel import side_by_side
from recipes.ultrasound import frames, stages

DECODERS, SIMULATED, STEPS, BATCH = ("BRN", "Amulet"), 200, 4000, 16


def new_model() -> SubpleuralSegmenter:
    """Neither learns the anatomy."""
    return SubpleuralSegmenter(SubpleuralSegmenter.variants["resnet18"])


def _simulated(seed: int) -> Labelled:
    simulator = Simulator(scene=DifficultScene)
    return Labelled(str(seed), str(seed), lambda: simulator.clip((9100, seed), lesions=1).labelled())


def trial(decoder: str, groups: Sequence[Group], steps: int, data: Path, out: Path) -> list[object]:
    torch.manual_seed(0)
    network = (model := new_model()).networks["global"]
    if decoder == "Amulet":
        network.module = place(Amulet())
    model.prepare_from_scratch("global")
    make_task = partial(stages.task, model, "global", groups, BATCH)
    fitted(network.module, make_task, Schedule(stages.RATE, steps=steps), out / f"{decoder}.checkpoint")
    method, real = partial(global_alone, model), read_dataset(data / "lung_lesions_val").cases
    scored = (list(map(_simulated, range(SIMULATED))), real, list(map(close_up, real)))
    dices = [row(lambda image, _: method(image), cases)[0] for cases in scored]
    return [decoder, *dices, *(marked(method, cases) for cases in healthy(data).values())]


def main() -> None:
    options = arguments(STEPS, DECODERS).parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        groups, _ = frames.examples(new_model(), options.data, Path(scratch), stages.FRAMES_A_STEP * options.steps)
        work = partial(trial, groups=groups, steps=options.steps, data=options.data, out=options.out)
        rows = side_by_side(partial(work, decoder) for decoder in options.only)
    table(["Global stage", "Simulated", "Real lung", "Close-ups", *healthy(options.data)], rows)


if __name__ == "__main__":
    main()
