"""MONAI Label's train tasks and strategies, each a thin layer over the workspace."""

from typing import Any

import psutil
from monailabel.interfaces.datastore import Datastore
from monailabel.interfaces.tasks.strategy import Strategy
from monailabel.interfaces.tasks.train import TrainTask

from lungseg_app import retraining
from lungseg_app.learning.selection import STRATEGIES
from lungseg_app.learning.training import Recipe
from lungseg_app.server.infers import DESCRIPTIONS
from lungseg_app.server.params import TrainParams
from lungseg_app.workspace import Workspace


class Retrain(TrainTask):
    def __init__(self, workspace: Workspace, model: str) -> None:
        super().__init__(f"Retrain on the submitted labels: {DESCRIPTIONS[model]}")
        self._workspace, self._model = workspace, model

    def config(self) -> dict[str, Any]:
        return TrainParams().model_dump()

    def stats(self) -> dict[str, Any]:
        """Slicer knows only epochs, so it is given percentages as such."""
        status = retraining.status(self._workspace)
        if status is None or status.model != self._model:
            return {}
        message = status.outcome or status.doing
        return {
            "epoch": int(100 * status.done),
            "total_epochs": 100,
            "best_metric": status.dice or 0,
            "message": message,
        }

    def __call__(self, request: dict[str, Any], datastore: Datastore) -> dict[str, Any]:
        params = TrainParams.model_validate(request)
        # This runs in a process of its own, which is to give way to the annotators' clicks.
        psutil.Process().nice(getattr(psutil, "BELOW_NORMAL_PRIORITY_CLASS", 10))
        recipe = Recipe(self._model, params.minutes, params.steps or None, command=f"POST /train/{self._model}")
        return {"outcome": retraining.retrain(self._workspace, recipe)}


class NextCase(Strategy):
    def __init__(self, workspace: Workspace, strategy: str) -> None:
        super().__init__(STRATEGIES[strategy])
        self._workspace, self._strategy = workspace, strategy

    def __call__(self, request: dict[str, Any], datastore: Datastore) -> dict[str, Any]:
        case = self._workspace.next_case(self._strategy)
        return {"id": case.id} if case else {}
