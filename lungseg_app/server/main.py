"""The app class. MONAI Label looks for it in a file of this name."""

import gc
import logging
from pathlib import Path
from typing import Any

from monailabel.interfaces.app import MONAILabelApp

from lungseg_app import __version__
from lungseg_app.errors import NotFoundError
from lungseg_app.labelling.queue import CaseQueue
from lungseg_app.labelling.strategies import STRATEGIES
from lungseg_app.labelling.workspace import Workspace
from lungseg_app.models import catalogue
from lungseg_app.models.catalogue import AUTO
from lungseg_app.pacs import address
from lungseg_app.pacs.link import Link
from lungseg_app.server import infers, tasks, web
from lungseg_app.server.datastore import WorkspaceDatastore
from lungseg_app.server.jobs import Jobs
from lungseg_app.server.uploads import Uploads


class LungsegApp(MONAILabelApp):
    def __init__(self, app_dir: str, studies: str, conf: dict[str, str]) -> None:
        self.pacs: Link | None = None
        if address.is_address(studies):
            studies = address.without_credentials(studies)
            self.workspace = Workspace(address.folder_for(studies))
            self.pacs = Link(self.workspace, studies)
            self.pacs.list_if_due()
        else:
            self.workspace = Workspace(Path(studies))
        self.case_queue = CaseQueue(self.workspace)
        self.jobs = Jobs(self.workspace)
        self.uploads = Uploads(self.workspace.database.folder / "uploads")
        super().__init__(
            app_dir,
            studies,
            conf,
            name="Lungseg",
            description="Subpleural lesions in ultrasound and nodules in CT. A research tool, not a medical device.",
            version=__version__,
            labels=infers.LABELS,
        )

    def init_datastore(self) -> WorkspaceDatastore:
        self.workspace.refresh()
        return WorkspaceDatastore(self.workspace)

    def init_infers(self) -> dict[str, infers.Infer]:
        parts = (self.workspace, self.uploads)
        return {
            **{name: infers.Segment(*parts, name) for name in (AUTO, *catalogue.MODELS)},
            "submitted": infers.Submitted(*parts),
            "click": infers.Click(*parts),
            "scribble": infers.Scribble(*parts),
        }

    def init_trainers(self) -> dict[str, tasks.Retrain]:
        return {name: tasks.Retrain(self.workspace.database, self.jobs, name) for name in catalogue.MODELS}

    def init_strategies(self) -> dict[str, tasks.NextCase]:
        return {name: tasks.NextCase(self.case_queue, name) for name in STRATEGIES}

    def _load_sessions(self, load: bool = False) -> None:
        """Sessions are kept by ``Uploads``, inside the studies folder."""

    def on_init_complete(self) -> None:
        self.uploads.clear()
        if problems := self.workspace.problems():
            # File names may hold patients' names, so the log only counts them.
            logging.getLogger(__name__).warning("%d files are left out; 'lungseg labels' lists them", len(problems))
        for problem in self.pacs.problems() if self.pacs else ():
            logging.getLogger(__name__).warning(problem)
        web.take_over(self)
        # Listing many cases sets off full collections, and each would walk torch's objects and every case again.
        gc.freeze()
        self.jobs.keep_up(*((self.pacs.list_if_due, self.pacs.fetch_ahead, self.pacs.send) if self.pacs else ()))

    def problems(self) -> list[str]:
        return [*(self.pacs.problems() if self.pacs else ()), *self.workspace.problems()]

    def info(self) -> dict[str, Any]:
        info = super().info()
        # Slicer's progress bar reads only the first entry, so the latest run goes first.
        info["train_stats"] = dict(sorted(info["train_stats"].items(), key=lambda item: not item[1]))
        return info

    def infer(self, request: dict[str, Any], datastore: object = None) -> dict[str, Any]:
        """Unlike the base class, this never takes ``image`` for a path, and never saves a final label."""
        if request["model"] not in self._infers:
            raise NotFoundError(f"there is no model {request['model']!r}; expected one of {', '.join(self._infers)}")
        file, params = self._infers[request["model"]](request)
        return {"file": file, "params": params}

    def next_sample(self, request: dict[str, Any]) -> dict[str, Any]:
        if request["strategy"] not in self._strategies:
            raise NotFoundError(f"there is no strategy {request['strategy']!r}; expected {' or '.join(STRATEGIES)}")
        return self._strategies[request["strategy"]](request, self._datastore)
