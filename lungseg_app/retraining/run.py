"""Making a new version from a workspace's labels, and promoting it if it is better."""

import shutil
import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from lungseg_app.errors import ConflictError, InputError
from lungseg_app.labelling.new_labels import note_attempt
from lungseg_app.labelling.workspace import Workspace
from lungseg_app.models import catalogue, distributed
from lungseg_app.models.weights import Card
from lungseg_app.retraining.comparing import Comparison
from lungseg_app.retraining.plan import TrainingPlan, make_plan
from lungseg_app.retraining.rehearsal import rehearsal
from lungseg_app.retraining.verdict import Verdict
from lungseg_app.store import training_status
from lungseg_app.store.training_status import DONE, FAILED, STOPPED, UNCHANGED, Status
from lungseg_app.training.dataset import Dataset
from lungseg_app.training.preparing import unused
from lungseg_app.training.recipe import Recipe
from lungseg_app.training.trainer import CrossValidation, Report, train

MAX_CURVE_POINTS = 400


def labelled(workspace: Workspace, model: str) -> Dataset:
    modality = catalogue.kind_named(model).modality
    dataset = workspace.dataset(modality)
    if not dataset.cases:
        raise InputError(f"{dataset.name} has no labelled {modality} case to train {model} on; submit one first")
    return dataset


def retrain(
    workspace: Workspace,
    recipe: Recipe,
    report: Report = lambda *_: None,
    datasets: Sequence[Dataset] = (),
    weights: Path | None = None,
) -> str:
    """Train from the live version, and say what came of it. The first of any ``datasets`` is the workspace's own."""
    dataset = labelled(workspace, recipe.model)
    if datasets:
        chosen = {case.id for case in datasets[0].cases}
        dataset = replace(datasets[0], cases=[case for case in dataset.cases if case.id in chosen])
        if not dataset.cases:
            raise InputError(f"no labelled case of {dataset.name} meets the condition")
    folder = training_status.folder(workspace.database)
    folder.mkdir(exist_ok=True)
    with ExitStack() as held:

        def lock() -> None:
            try:
                held.enter_context(FileLock(folder / "run.lock", timeout=0))
            except Timeout:
                raise ConflictError(f"another training run is going on in {dataset.name}") from None

        distributed.by_leader(lock)
        return _Run(workspace, recipe, report, dataset, weights).to_its_end(datasets[1:])


class _Run:
    """Under torchrun every process trains, and the leader does all the rest."""

    def __init__(
        self, workspace: Workspace, recipe: Recipe, report: Report, own: Dataset, weights: Path | None
    ) -> None:
        self._workspace, self._recipe, self._report, self._own = workspace, recipe, report, own
        self._folder, self._live = training_status.folder(workspace.database), workspace.versions.live(recipe.model)
        self._parent = None if weights or recipe.from_scratch else self._live
        self._weights = weights or workspace.versions.folder(recipe.model, self._live)
        self._status, self._published = Status.of_process(recipe.model), 0.0

    def to_its_end(self, others: Sequence[Dataset]) -> str:
        self._publish(doing="reading the labels")
        try:
            plan, recipe, out = distributed.by_leader(self._make_plan), self._recipe, self._folder / "model"
            live = catalogue.load(self._workspace.versions.folder(recipe.model, self._live))
            comparison = Comparison(self._workspace, live, plan.patients, self._folder / "proposals")
            datasets = plan.datasets(self._own, others)
            validation = CrossValidation(
                [plan.withheld(fold, self._own, others) for fold in plan.folds],
                lambda model, number: comparison.add(model, plan.folds[number], held_out=False),
            )
            datasets += rehearsal(recipe, datasets)
            card = train(recipe, datasets, self._weights, out, self._folder, self._progress, validation)
            return distributed.by_leader(partial(self._conclude, card, plan, comparison))
        except KeyboardInterrupt:
            self._end(STOPPED, f"Training was stopped, {UNCHANGED}")
            raise
        except Exception as error:
            self._end(FAILED, f"Training failed, {UNCHANGED}: {error}")
            raise

    def _make_plan(self) -> TrainingPlan:
        for pattern in ("examples-*", "model", "proposals"):
            for left_over in self._folder.glob(pattern):
                shutil.rmtree(left_over)
        workspace, recipe = self._workspace, self._recipe
        note_attempt(workspace, recipe.model, time.time())
        parent = None if recipe.from_scratch else Card.read(self._weights)
        plan = make_plan(workspace, recipe.model, self._own, parent, recipe.length)
        # The mean of two copies is only a good start if they have stayed near their parent.
        return replace(plan, folds=[]) if recipe.afresh else plan

    def _conclude(self, card: Card, plan: TrainingPlan, comparison: Comparison) -> str:
        self._publish(doing="checking the new version")
        model, versions, trained = self._recipe.model, self._workspace.versions, self._folder / "model"
        comparison.add(catalogue.load(trained), plan.held_out, held_out=True)
        verdict = Verdict(comparison.cases, plan.own_patients, comparison.labels_are_plausible())
        parent = None if self._parent is None else f"v{self._parent}"
        scores = verdict.scores() | {"against": self._live, "objection": verdict.objection}
        replace(card, parent=parent, scores=scores).write(trained)
        for checkpoint in self._folder.glob("*.safetensors"):
            checkpoint.unlink()
        with self._workspace.database.lock:
            overtaken = versions.live(model) != self._live
            objection = "the live version was changed while it trained" if overtaken else verdict.objection
            text = f"{objection}. {verdict}" if objection else str(verdict)
            number = versions.add(model, trained, self._parent, text + unused(card.data)).number
            comparison.keep_largest_changes(model, number)
            if not objection:
                versions.promote(model, number)
            self._status = replace(self._status, done=1.0, dice=verdict.dice[1] if verdict.cases else None)
            outcome = self._end(DONE, versions.newest_described(model))
        shutil.rmtree(self._folder / "proposals", ignore_errors=True)
        return outcome

    def _progress(self, doing: str, done: float, loss: float) -> None:
        self._report(doing, done, loss)
        if time.monotonic() - self._published > 1:
            curve = (*self._status.curve, *([(doing, done, loss)] if loss else []))
            self._publish(doing=doing, done=0.95 * done, curve=curve[:: 1 + (len(curve) > MAX_CURVE_POINTS)])

    def _end(self, state: str, outcome: str) -> str:
        self._status = self._status.ending(state, outcome)
        self._publish()
        return outcome

    def _publish(self, **changes: Any) -> None:
        self._status, self._published = replace(self._status, **changes), time.monotonic()
        if not distributed.rank():
            training_status.publish(self._workspace.database, self._status)
