"""MONAI Label's train tasks and strategies, each a thin layer over the workspace."""

from typing import Any

from monailabel.interfaces.datastore import Datastore
from monailabel.interfaces.tasks.strategy import Strategy
from monailabel.interfaces.tasks.train import TrainTask

from lungseg_app.imaging import Modality
from lungseg_app.labelling.queue import CaseQueue
from lungseg_app.labelling.strategies import STRATEGIES
from lungseg_app.server.infers import DESCRIPTIONS
from lungseg_app.server.jobs import Jobs
from lungseg_app.server.params import ANY_MODALITY, TrainParams
from lungseg_app.store import training_status
from lungseg_app.store.database import Database
from lungseg_app.store.users import LOCAL


class Retrain(TrainTask):
    def __init__(self, database: Database, jobs: Jobs, model: str) -> None:
        super().__init__(f"Retrain on the submitted labels: {DESCRIPTIONS[model]}")
        self._database, self._jobs, self._model = database, jobs, model

    def config(self) -> dict[str, Any]:
        return TrainParams().model_dump()

    def stats(self) -> dict[str, Any]:
        """Slicer knows only epochs, so it is given percentages as such."""
        status = training_status.latest(self._database)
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
        """Only starts the run."""
        return {"run": self._jobs.train(self._model, TrainParams.model_validate(request))}


class NextCase(Strategy):
    def __init__(self, case_queue: CaseQueue, strategy: str) -> None:
        super().__init__(STRATEGIES[strategy].description)
        self._case_queue, self._strategy = case_queue, strategy

    def info(self) -> dict[str, Any]:
        """Slicer shows a list as a choice under Options."""
        return super().info() | {"config": {"modality": [ANY_MODALITY, *Modality]}}

    def __call__(self, request: dict[str, Any], datastore: Datastore) -> dict[str, Any]:
        case = self._case_queue.next_case(
            self._strategy, request.get("reader", LOCAL.name), modality=request.get("only")
        )
        return {"id": case.id} if case else {}
