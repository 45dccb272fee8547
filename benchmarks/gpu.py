"""Speed on whatever device torch finds, with simulated inputs: ``python -m benchmarks.gpu``."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import torch

from benchmarks.common import table
from benchmarks.speed.inputs import CLIP_FRAMES, usual
from lungseg_app.imaging import Image, Mask
from lungseg_app.models import catalogue
from lungseg_app.models.runtime import device
from lungseg_app.models.weights import SHIPPED
from lungseg_app.simulators.ct.chest import Chest, Design
from lungseg_app.simulators.ct.scanner import Protocol
from lungseg_app.simulators.ultrasound.simulator import Simulator
from lungseg_app.training.dataset import Dataset, Labelled
from lungseg_app.training.loop import Schedule, fit
from lungseg_app.training.preparing import prepare

WARM_UP, STEPS = 5, 40


def _steps_a_second(name: str, case: tuple[Image, Mask], scratch: Path) -> list[list[object]]:
    """With a default run's batches, drawn in the training process, and no layer frozen."""
    model, rows = catalogue.load(SHIPPED / name), []
    groups, _ = prepare(model, [Dataset(name, [Labelled("one", "", lambda: case)])], scratch, len)
    for stage, network in model.networks.items():
        task, clock = model.task(stage, groups, np.random.default_rng(0)), []
        schedule = Schedule(1e-5, steps=WARM_UP + STEPS + 1, gentle=True)
        fit(network.thaw(), lambda _, t=task: t, schedule, scratch / stage, lambda _, now, c=clock: c.append(now))
        rows.append(
            [f"Training steps a second, {stage}", f"{STEPS / (clock[-1].seconds - clock[WARM_UP].seconds):.1f}"]
        )
    return rows


def main() -> None:
    rng = np.random.default_rng(0)
    scan = Chest(Design(6, (5, 12), slice_mm=1.25), rng).scanned(Protocol(), rng)
    clip = Simulator(640).clip((9300, 0), CLIP_FRAMES, lesions=1, view="fan").labelled()
    cases = {"wi_unetpp": scan, "brn": clip}
    seconds = {name: usual(partial(catalogue.load(SHIPPED / name).segment, case[0])) for name, case in cases.items()}
    rows: list[list[object]] = [
        [f"Seconds for a CT of {scan[0].geometry.size_text}", f"{seconds['wi_unetpp']:.2f}"],
        [f"Frames a second of a clip of {clip[0].geometry.size_text}", f"{CLIP_FRAMES / seconds['brn']:.0f}"],
    ]
    for name, case in cases.items():
        with tempfile.TemporaryDirectory() as scratch:
            rows += _steps_a_second(name, case, Path(scratch))
    table(["", torch.cuda.get_device_name() if device().type == "cuda" else "CPU"], rows)


if __name__ == "__main__":
    main()
