"""Training: samples a second, and a whole default run beside a reader who keeps clicking."""

import tempfile
import time
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np

from benchmarks.common import table
from benchmarks.ct import nodules
from benchmarks.speed.inputs import Inputs, timed, usual
from lungseg_app.commands.simulate import simulate_phantoms
from lungseg_app.evaluation.reader import prompted
from lungseg_app.imaging.components import dice
from lungseg_app.imaging.files import write_image
from lungseg_app.labelling.datasets import read_dataset
from lungseg_app.models import catalogue
from lungseg_app.models.weights import SHIPPED
from lungseg_app.simulators.ct.chest import Design
from lungseg_app.training.loop import Schedule, Step, fit, mixed_precision_is_sound
from lungseg_app.training.optimiser import Optimiser
from lungseg_app.training.preparing import prepare
from tests.support.images import labelled_folder
from tests.support.server import serving

PACKS = {"brn": "breast_lesions_train", "wi_unetpp": "nodule_crops_train"}
LABELS, STEPS = 30, 25


def throughput(inputs: Inputs) -> None:
    rows = []
    for name, pack in PACKS.items():
        model, dataset = catalogue.load(SHIPPED / name), read_dataset(inputs.data / pack)
        folder = Path(tempfile.mkdtemp(dir=inputs.scratch))
        groups, _ = prepare(model, [replace(dataset, cases=dataset.cases[:LABELS])], folder, len)
        for stage in model.networks:
            network, task = model.networks[stage].thaw(), model.task(stage, groups, np.random.default_rng(0))
            step, batch = Step(network, task, mixed_precision_is_sound(network, task)), task.draw()
            alone = usual(partial(step, batch), STEPS)
            optimising = usual(partial(Optimiser(network).step, 1e-5), STEPS)
            schedule = Schedule(1e-5, steps=STEPS, gentle=True)
            done = fit(network, lambda _, task=task: task, schedule, folder / stage, lambda *_: None)
            whole = done.seconds / done.steps
            shares = (f"{part / whole:.2f}" for part in (alone, optimising))
            rows.append([f"{name}, {stage}", f"{len(batch.inputs) / whole:.0f}", *shares])
    table(["Network", "Samples a second", "Forward and backward, share of a step", "Optimiser"], rows)


def _run(inputs: Inputs, studies: Path, model: str) -> list[object]:
    write_image(read_dataset(inputs.data / "lung_lesions_val").cases[0].read()[0], studies / "clicked.png")
    with serving(studies) as server:
        server.client.infer("auto", "clicked", {})
        began, waits = time.perf_counter(), []
        server.client.train_start(model, {})
        while server.client.train_status(check_if_running=True):
            waits.append(timed(server.client.infer, "click", "clicked", {"foreground": [[60 + len(waits), 90, 0]]}))
            time.sleep(1)
        seconds = time.perf_counter() - began
        return [f"{seconds:.0f}", f"{1000 * median(waits):.0f}", server.client.train_status()["outcome"]]


def _on_crops(inputs: Inputs, weights: Path) -> list[float]:
    model, cases = catalogue.load(weights), [case.read() for case in nodules(inputs.data)]
    masks = ([prompted(model, image, truth, 1), model.segment(image).mask] for image, truth in cases)
    return np.mean(
        [[dice(m.voxels, truth.voxels) for m in pair] for pair, (_, truth) in zip(masks, cases, strict=True)], 0
    ).tolist()


def retraining(inputs: Inputs) -> None:
    frames = read_dataset(inputs.data / "breast_lesions_val").cases[:: 128 // LABELS][:LABELS]
    ultrasound = labelled_folder(inputs.scratch / "frames", {case.id: case.read() for case in frames})
    simulate_phantoms(phantoms := inputs.scratch / "phantoms", "", 9400, 1, Design(), LABELS, None, None, False)
    rows = [
        [f"{LABELS} breast frames", *_run(inputs, ultrasound, "brn")],
        [f"{LABELS} scans of one phantom, of 400 slices each", *_run(inputs, phantoms, "wi_unetpp")],
    ]
    table(["Labels", "Seconds", "A click meanwhile, ms", "Outcome"], rows)
    versions = {"Shipped": SHIPPED / "wi_unetpp", "After the phantom": phantoms / ".lungseg/models/wi_unetpp/v1"}
    rows = [[name, *_on_crops(inputs, weights)] for name, weights in versions.items()]
    table(["Dice on `nodule_crops_val`", "One click", "Unprompted"], rows)
