"""What the routes need of the app, which imports them and so cannot be imported by them."""

from typing import Any, Protocol

from lungseg_app.labelling.queue import CaseQueue
from lungseg_app.labelling.workspace import Workspace
from lungseg_app.server.datastore import WorkspaceDatastore
from lungseg_app.server.uploads import Uploads


class Services(Protocol):
    """The methods are those of MONAI Label's app, whose requests and replies are dictionaries."""

    name: str
    version: str
    workspace: Workspace
    case_queue: CaseQueue
    uploads: Uploads

    def datastore(self) -> WorkspaceDatastore: ...

    def info(self) -> dict[str, Any]: ...

    def infer(self, request: dict[str, Any]) -> dict[str, Any]: ...

    def next_sample(self, request: dict[str, Any]) -> dict[str, Any]: ...

    def train(self, request: dict[str, Any]) -> dict[str, Any]: ...

    def problems(self) -> list[str]: ...
