"""What a workspace's latest training run is doing, or why it ended. Any process can read it, and stop the run."""

import json
import time
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

import psutil

from lungseg_app.imaging.files import replacing
from lungseg_app.store.database import Database
from lungseg_app.store.versions import Versions

RUNNING, DONE, STOPPED, FAILED = "RUNNING", "DONE", "STOPPED", "ERROR"
UNCHANGED = "and the live version is unchanged"


@dataclass(frozen=True)
class Status:
    """``process`` is an id and its time of creation. ``curve`` holds the network, the share done and the loss."""

    model: str
    state: str = RUNNING
    process: tuple[int, float] = (0, 0.0)
    started: float = field(default_factory=time.time)
    ended: float | None = None
    done: float = 0.0
    doing: str = "starting"
    curve: tuple[tuple[str, float, float], ...] = ()
    dice: float | None = None
    outcome: str | None = None

    @classmethod
    def of_process(cls, model: str, pid: int | None = None) -> Status:
        process = psutil.Process(pid)
        return cls(model, process=(process.pid, process.create_time()))

    def ending(self, state: str, outcome: str) -> Status:
        return replace(self, state=state, outcome=outcome, ended=time.time())

    def living(self) -> psutil.Process | None:
        with suppress(psutil.Error):
            process = psutil.Process(self.process[0])
            if abs(process.create_time() - self.process[1]) < 2 and process.status() != psutil.STATUS_ZOMBIE:
                return process
        return None


def folder(database: Database) -> Path:
    return database.folder / "training"


def publish(database: Database, status: Status) -> None:
    with replacing(folder(database) / "run.json") as draft:
        draft.write_text(json.dumps(asdict(status)), "utf-8")


def _read(database: Database) -> Status | None:
    path = folder(database) / "run.json"
    return Status(**json.loads(path.read_text("utf-8"))) if path.exists() else None


def latest(database: Database) -> Status | None:
    """A finished run's outcome says where its version stands now."""
    status = _read(database)
    if status and status.state == DONE:
        return replace(status, outcome=Versions(database).newest_described(status.model))
    if status is None or status.state != RUNNING or status.living():
        return status
    # It may have ended properly a moment ago.
    if _read(database) != status:
        return latest(database)
    outcome = f"Training was killed at {status.done:.0%} ({status.doing}), {UNCHANGED}; start it again to resume"
    return replace(status, state=FAILED, outcome=outcome)


def running(database: Database) -> Status | None:
    status = latest(database)
    return status if status and status.state == RUNNING else None


def stop(database: Database) -> Status | None:
    """A run holds the lock while it adds and promotes its version, so it is stopped before that or not at all."""
    with database.lock:
        if not (status := running(database)) or not (process := status.living()):
            return None
        with suppress(psutil.NoSuchProcess):
            for each in (process, *process.children(recursive=True)):
                each.kill()
        while status.living():
            time.sleep(0.01)
        publish(database, status := status.ending(STOPPED, f"Training was stopped, {UNCHANGED}"))
    return status
