"""A whole training run: prepare the examples, fit each network, write the weights and the card."""

import hashlib
import json
import math
import tempfile
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from filelock import FileLock
from torch import Tensor

from lungseg_app.errors import InputError
from lungseg_app.models import catalogue, distributed
from lungseg_app.models.examples import Group
from lungseg_app.models.model import Segmenter
from lungseg_app.models.task import FineTuning, Task
from lungseg_app.models.weights import CARD, Card, Run
from lungseg_app.training.dataset import Dataset
from lungseg_app.training.loop import Progress, Schedule, fit
from lungseg_app.training.preparing import merged, only_drawn, prepare
from lungseg_app.training.recipe import USUAL_STEPS, Recipe

SCRATCH_RATE = 6e-3
# A run that is longer than the default takes at most so many steps for each label.
LONG_STEPS_A_CASE = 50
# The share of a run that the folds of a cross-validation get together.
FOLDS_SHARE = 0.44

# Told what is being done, the share of the whole run that is done, and the latest loss.
Report = Callable[[str, float, float], None]


@dataclass(frozen=True)
class CrossValidation:
    """A copy of the model is trained without each of the ``folds``, and given to ``score`` with the fold's number.

    Training then goes on from the mean of the copies, so their steps are not lost.
    """

    folds: Sequence[Collection[str]] = ()
    score: Callable[[Segmenter, int], None] = lambda *_: None


def train(
    recipe: Recipe,
    datasets: Sequence[Dataset],
    parent: Path,
    out: Path,
    work: Path,
    report: Report,
    validation: CrossValidation | None = None,
) -> Card:
    """Train from the model in ``parent`` and write the result to ``out``.

    Checkpoints are kept in ``work``, where the same recipe on the same labels picks them up after an interruption.
    """
    torch.manual_seed(recipe.seed)
    if recipe.from_scratch:
        variants = catalogue.kind_named(recipe.model).variants
        card = Card(recipe.model, variants[recipe.variant or next(iter(variants))])
    elif (card := Card.read(parent)).model != recipe.model:
        raise InputError(f"expected weights of {recipe.model} in {parent}, got {card.model}")
    model = catalogue.build(card, parent)
    if recipe.only not in (None, *model.networks):
        raise InputError(f"expected a network of {recipe.model} ({', '.join(model.networks)}), got {recipe.only!r}")
    if recipe.only and (out / CARD).exists() and Card.read(out).settings != card.settings:
        raise InputError(f"{out} holds a model of another kind or variant")
    is_trained = not recipe.afresh and all(map(card.steps, model.networks))
    general = catalogue.general_of(parent) if is_trained else None

    work.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="examples-", dir=work) as scratch:
        groups, data = prepare(model, datasets, Path(scratch), lambda doing: report(doing, 0.0, 0.0))
        key = hashlib.sha256(json.dumps([asdict(recipe), asdict(card), data]).encode()).hexdigest()[:16]
        unchanged = catalogue.load(general) if general else None
        training = _Training(recipe, card, model, unchanged, groups, work / key, report)
        training.run(validation or CrossValidation())

    named = {case.columns["credit"] for each in datasets for case in each.cases if "credit" in case.columns}
    credited = (*card.credits, *sorted(named - set(card.credits)))
    card = replace(card, settings=model.settings, credits=credited, scores={})
    data = only_drawn(data, training.drawn)
    card = distributed.by_leader(partial(_write, model, general, card, training.runs, data, out, work))
    for checkpoint in work.glob(f"{key}-*"):
        checkpoint.unlink(missing_ok=True)
    with suppress(OSError):
        work.rmdir()
    return card


class _Training:
    """With a ``general`` model it fine-tunes, and without one it trains afresh."""

    def __init__(
        self,
        recipe: Recipe,
        card: Card,
        model: Segmenter,
        general: Segmenter | None,
        groups: Sequence[Group],
        checkpoints: Path,
        report: Report,
    ) -> None:
        self._recipe, self._card, self._model, self._general = recipe, card, model, general
        self._groups, self._checkpoints, self._report = groups, checkpoints, report
        self._names = [recipe.only] if recipe.only else list(model.networks)
        self._progress: dict[str, list[Progress]] = {name: [] for name in self._names}
        self._scope = model.scope if general else None
        for name in (name for name in self._names if not card.steps(name)):
            model.prepare_from_scratch(name)
        afresh = {name: FineTuning(USUAL_STEPS, SCRATCH_RATE) for name in self._names}
        self._plans = model.prepare_fine_tuning(groups, self._names) if general else afresh

    @property
    def runs(self) -> list[Run]:
        return [
            Run(name, sum(p.steps for p in own), round(sum(p.seconds for p in own) / 60, 1), self._recipe.command)
            for name, own in self._progress.items()
        ]

    @property
    def drawn(self) -> set[str]:
        return {case for own in self._progress.values() for progress in own for case in progress.drawn}

    def run(self, validation: CrossValidation) -> None:
        count = len(validation.folds)
        bounds, start, ends = [*np.linspace(0, FOLDS_SHARE * bool(count), count + 1).tolist(), 1], self._weights(), []
        for number, fold in enumerate(validation.folds):
            self._fit([group.without(fold) for group in self._groups], bounds[number], bounds[number + 1])
            self._report("cross-validating", bounds[number + 1], 0.0)
            for name in self._names:
                self._model.networks[name].freeze()
            distributed.by_leader(partial(validation.score, self._model, number))
            ends.append(self._weights())
            self._take([start])
        if ends:
            self._take(ends)
        self._fit(self._groups, bounds[-2], 1)

    def _weights(self) -> dict[str, dict[str, Tensor]]:
        states = {name: self._model.networks[name].module.state_dict() for name in self._names}
        return {name: {key: value.clone() for key, value in state.items()} for name, state in states.items()}

    def _take(self, copies: Sequence[dict[str, dict[str, Tensor]]]) -> None:
        """Their mean."""
        for name, state in copies[0].items():
            mean = {key: torch.stack([copy[name][key] for copy in copies]).float().mean(0) for key in state}
            self._model.networks[name].thaw().load_state_dict(mean)

    def _fit(self, groups: Sequence[Group], first: float, last: float) -> None:
        """The part of the run from share ``first`` to ``last``."""
        for position, name in enumerate(self._names):
            stage, network = len(self._progress[name]), self._model.networks[name].thaw()
            for key, parameter in network.named_parameters():
                parameter.requires_grad_(not key.startswith(self._plans[name].frozen))

            def report(done: float, now: Progress, name: str = name, position: int = position) -> None:
                self._report(name, first + (last - first) * (position + done) / len(self._names), now.loss)

            def task(steps_done: int, name: str = name, stage: int = stage) -> Task:
                seed = [self._recipe.seed, self._card.steps(name), stage, steps_done, distributed.rank()]
                return self._model.task(name, groups, np.random.default_rng(seed), not self._general)

            checkpoint, schedule = (
                Path(f"{self._checkpoints}-{stage}-{name}.safetensors"),
                self._part(name, first, last),
            )
            done = fit(network, task, schedule, checkpoint, report) if schedule.steps else Progress()
            self._progress[name].append(done)
        self._model.scope = self._scope
        if self._general:
            self._model.fit_scope(groups, self._general)

    def _part(self, name: str, first: float, last: float) -> Schedule:
        recipe, plan = self._recipe, self._plans[name]
        steps = recipe.steps or (math.inf if recipe.minutes else plan.steps * recipe.length)
        if self._general and not recipe.steps:
            cases = {e.case or e.path for group in self._groups if not group.rehearsed for e in group.examples}
            steps = min(steps, len(cases) * (LONG_STEPS_A_CASE if recipe.length > 1 else plan.steps_a_case))
        return Schedule(
            recipe.rate or plan.rate,
            60 * (recipe.minutes or math.inf) * (last - first) / len(self._names),
            math.floor(steps * last) - math.floor(steps * first) if steps < math.inf else steps,
            gentle=bool(self._general),
        )


def _write(
    model: Segmenter, general: Path | None, card: Card, runs: Sequence[Run], data: dict[str, Any], out: Path, work: Path
) -> Card:
    """Training one network into a folder that has the other leaves that one as it is."""
    trained = {run.network for run in runs}
    out.mkdir(parents=True, exist_ok=True)
    with FileLock(work / "card.lock"):
        if general:
            catalogue.save_scope(model, general, out)
        for name, network in model.networks.items():
            if name in trained or not (out / f"{name}.safetensors").exists():
                catalogue.save_network(network.module, out / f"{name}.safetensors")
        history = card.runs
        if len(trained) < len(model.networks) and (out / CARD).exists():
            other = Card.read(out)
            history = (
                *(r for r in other.runs if r.network not in trained),
                *(r for r in history if r.network in trained),
            )
            data = other.data | data
        card = replace(card, runs=(*history, *runs), data=merged(card.data, data), has_scope=bool(model.scope))
        card.write(out)
    (work / "card.lock").unlink(missing_ok=True)
    return card
