"""What the ultrasound recipes share: their command line, one network's training, and the card."""

import argparse
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import nn

from lungseg_app.models.task import Task
from lungseg_app.models.weights import Card, Run
from lungseg_app.training.loop import Progress, Schedule, fit
from recipes.parallel import CORES, drawn_ahead

STAGES = ("global", "local")
# Two networks are trained at once, and each keeps a core for itself.
DRAWING_PROCESSES = max(1, CORES // 2 - 1)
REPORT_STEPS = 500


def arguments(steps: int, networks: Sequence[str] = STAGES) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser()
    parser.add_argument("data", type=Path, help="the folder that holds the unpacked data sets")
    parser.add_argument("out", type=Path, help="where the weights go. The same command resumes an interrupted run")
    parser.add_argument("--only", nargs=1, choices=networks, default=networks, help="train one network")
    parser.add_argument("--steps", type=int, default=steps)
    return parser


def fitted(
    network: nn.Module,
    make_task: Callable[[np.random.Generator], Task],
    schedule: Schedule,
    checkpoint: Path,
) -> Progress:
    def report(done: float, now: Progress) -> None:
        if now.steps % REPORT_STEPS == 0:
            print(f"{checkpoint.stem}: {done:.0%}, {now.steps} steps in {now.seconds:.0f} s, loss {now.loss:.3f}")

    with ExitStack() as stack:

        def task(steps_done: int) -> Task:
            rng = np.random.default_rng([torch.initial_seed(), steps_done])
            return stack.enter_context(drawn_ahead(make_task(rng), rng, DRAWING_PROCESSES))

        return fit(network, task, schedule, checkpoint, report)


def finish(out: Path, origin: str, ends: Mapping[str, Progress], card: Card) -> None:
    """Writes ``card`` with a run for each network that was trained."""
    command = " ".join([origin, "DATA OUT", *sys.argv[3:]])
    runs = (Run(name, end.steps, round(end.seconds / 60, 1), command) for name, end in ends.items())
    replace(card, runs=(*card.runs, *runs)).write(out)
    for checkpoint in out.glob("*.checkpoint"):
        checkpoint.unlink()
