"""MONAI Label's train tasks and strategies, each a thin layer over the workspace."""

from typing import Any

import psutil
from monailabel.interfaces.datastore import Datastore
from monailabel.interfaces.tasks.strategy import Strategy
from monailabel.interfaces.tasks.train import TrainTask

from lungseg_app import retraining
from lungseg_app.desk import Desk
from lungseg_app.errors import InputError, TrainingError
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
        try:
            return {"outcome": retraining.retrain(self._workspace, recipe)}
        except (InputError, TrainingError, OSError):
            # This process writes to the server's log, and the reason may name a case.
            raise SystemExit("Training failed; GET /train/ gives the reason") from None


class NextCase(Strategy):
    def __init__(self, desk: Desk, strategy: str) -> None:
        super().__init__(STRATEGIES[strategy])
        self._desk, self._strategy = desk, strategy

    def __call__(self, request: dict[str, Any], datastore: Datastore) -> dict[str, Any]:
        case = self._desk.next_case(self._strategy, request.get("reader", ""))
        return {"id": case.id} if case else {}
