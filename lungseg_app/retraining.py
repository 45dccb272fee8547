"""Making a new version from a workspace's labels, and promoting it if it is no worse."""

import json
import shutil
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from lungseg_app.errors import ConflictError, InputError
from lungseg_app.imaging.files import replacing
from lungseg_app.learning import promotion
from lungseg_app.learning.dataset import Dataset
from lungseg_app.learning.training import DEFAULT_MINUTES, Recipe, Report, train, unused
from lungseg_app.models import catalogue
from lungseg_app.workspace import Workspace

STEPS_A_CASE = 15


@dataclass(frozen=True)
class Status:
    """Of a workspace's latest run. ``outcome`` is set once that has ended, unless it was killed."""

    model: str
    done: float = 0.0
    doing: str = "starting"
    dice: float | None = None
    outcome: str | None = None


def status(workspace: Workspace) -> Status | None:
    path = _folder(workspace) / "status.json"
    return Status(**json.loads(path.read_text("utf-8"))) if path.exists() else None


def publish(workspace: Workspace, now: Status) -> None:
    with replacing(_folder(workspace) / "status.json") as draft:
        draft.write_text(json.dumps(asdict(now)), "utf-8")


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
    dataset, others = labelled(workspace, recipe.model), datasets[1:]
    if datasets:
        chosen = {case.id for case in datasets[0].cases}
        dataset = replace(datasets[0], cases=[case for case in dataset.cases if case.id in chosen])
        if not dataset.cases:
            raise InputError(f"no labelled case of {dataset.name} meets the condition")
    folder = _folder(workspace)
    folder.mkdir(exist_ok=True)
    try:
        with FileLock(folder / "run.lock", timeout=0):
            return _Run(workspace, recipe, report).to_its_end(dataset, others, weights)
    except Timeout:
        raise ConflictError(f"another training run is going on in {dataset.name}") from None


def _folder(workspace: Workspace) -> Path:
    return workspace.database.folder / "training"


class _Run:
    def __init__(self, workspace: Workspace, recipe: Recipe, report: Report) -> None:
        self._workspace, self._recipe, self._report = workspace, recipe, report
        self._status, self._published = Status(recipe.model), 0.0

    def to_its_end(self, dataset: Dataset, others: Sequence[Dataset], weights: Path | None) -> str:
        self._publish()
        try:
            outcome = self._train(dataset, others, weights)
        except Exception as error:
            self._publish(outcome=f"Training failed, and the live version is unchanged: {error}")
            raise
        self._publish(done=1.0, outcome=outcome)
        return outcome

    def _train(self, dataset: Dataset, others: Sequence[Dataset], weights: Path | None) -> str:
        recipe, versions, folder = self._recipe, self._workspace.versions, _folder(self._workspace)
        for left_over in (*folder.glob("examples-*"), *folder.glob("model")):
            shutil.rmtree(left_over)
        training, held_out = promotion.split(dataset.cases)
        unseen = {case.patient for case in held_out}
        datasets = [
            replace(dataset, cases=training),
            *(replace(other, cases=[c for c in other.cases if c.patient not in unseen]) for other in others),
        ]
        if not (recipe.steps or recipe.from_scratch):
            # A handful of labels would be learnt by heart, at the cost of all else, well within the time.
            steps = STEPS_A_CASE * sum(len(each.cases) for each in datasets)
            recipe = replace(recipe, steps=steps, minutes=recipe.minutes or DEFAULT_MINUTES)
        live = versions.live(recipe.model)
        parent = None if weights or recipe.from_scratch else live
        trained = folder / "model"
        card = train(recipe, datasets, weights or versions.folder(recipe.model, live), trained, folder, self._progress)

        self._publish(doing="checking the new version")
        old, new = (catalogue.load(path) for path in (versions.folder(recipe.model, live), trained))
        verdict = promotion.compare(old, new, held_out or training, held_out=bool(held_out))
        replace(card, parent=None if parent is None else f"v{parent}", scores=asdict(verdict)).write(trained)
        version = versions.add(recipe.model, trained, parent, str(verdict))
        for checkpoint in folder.glob("*.safetensors"):
            checkpoint.unlink()
        self._status = replace(self._status, dice=verdict.after)
        if not verdict.passes:
            return f"{recipe.model} v{version.number} is worse, so v{live} stays live: {verdict}{unused(card.data)}"
        versions.promote(recipe.model, version.number)
        return f"{recipe.model} v{version.number} is live: {verdict}{unused(card.data)}"

    def _progress(self, doing: str, done: float, loss: float) -> None:
        self._report(doing, done, loss)
        if time.monotonic() - self._published > 1:
            self._publish(doing=doing, done=0.95 * done)

    def _publish(self, **changes: Any) -> None:
        self._status, self._published = replace(self._status, **changes), time.monotonic()
        publish(self._workspace, self._status)
