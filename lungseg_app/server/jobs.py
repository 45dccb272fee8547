"""Training and working ahead, each a ``lungseg`` command that gives way to readers and ends with the server."""

import logging
import os
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress

import psutil
import torch

from lungseg_app.errors import ConflictError, InputError
from lungseg_app.labelling.new_labels import is_due, note_attempt
from lungseg_app.labelling.presegmenting import Presegmenter
from lungseg_app.labelling.workspace import Workspace
from lungseg_app.models import catalogue
from lungseg_app.retraining import run as retraining
from lungseg_app.server.child_process import CHILD
from lungseg_app.server.params import TrainParams
from lungseg_app.store import training_status
from lungseg_app.store.training_status import Status
from lungseg_app.training.recipe import Recipe

PAUSE_SECONDS, AFTER_FAILURE_SECONDS, LINGERING_SECONDS = 2.0, 300.0, 60
_LOW = getattr(psutil, "BELOW_NORMAL_PRIORITY_CLASS", 10)
_LOWEST = getattr(psutil, "IDLE_PRIORITY_CLASS", 19)
log = logging.getLogger(__name__)


class Jobs:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace, self._studies = workspace, str(workspace.database.studies)
        self._trainer: subprocess.Popen[bytes] | None = None
        self._preparer: subprocess.Popen[bytes] | None = None
        self._resting_until = 0.0

    def train(self, model: str, params: TrainParams) -> Status:
        retraining.labelled(self._workspace, model)
        # Whatever is wrong with the request is said now, since the run's own errors are not read.
        Recipe(model, params.minutes or None, params.steps or None, overnight=params.overnight)
        words = ["-m", "lungseg_app", "train", self._studies, "--model", model]
        words += ["--minutes", str(params.minutes)] if params.minutes else []
        words += ["--overnight"] * params.overnight
        words += ["--steps", str(params.steps)] if params.steps else []
        if params.multi_gpu and torch.cuda.device_count() > 1:
            words = ["-m", "torch.distributed.run", "--standalone", "--nproc-per-node", "gpu", *words]
        database = self._workspace.database
        with database.lock:
            if training_status.running(database):
                raise ConflictError("a training run is going on; wait for it or stop it")
            note_attempt(self._workspace, model, time.time())
            self._trainer = _start(words, _LOW)
            training_status.publish(database, status := Status.of_process(model, self._trainer.pid))
        return status

    def keep_up(self, *further: Callable[[], object]) -> None:
        """From now on, look for work every few seconds. Each chore has a thread, so that none holds up another."""
        for chore in (self._look_around, self._train_if_due, self._prepare_if_due, *further):
            threading.Thread(target=_repeat, args=(chore,), daemon=True).start()

    def _look_around(self) -> None:
        self._workspace.keep_fresh()
        for name in catalogue.MODELS:
            self._workspace.models.named(name).segmenter.warm_up()

    def _train_if_due(self) -> None:
        if self._trainer:
            self._trainer.poll()
        for model in catalogue.MODELS:
            if is_due(self._workspace, model) and not training_status.running(self._workspace.database):
                self.train(model, TrainParams())

    def _prepare_if_due(self) -> None:
        if self._preparer and self._preparer.poll() is None:
            return
        if self._preparer and self._preparer.returncode:
            log.warning("Pre-segmenting failed; 'lungseg prepare' gives the reason")
            self._preparer, self._resting_until = None, time.monotonic() + AFTER_FAILURE_SECONDS
        if time.monotonic() > self._resting_until and Presegmenter(self._workspace).pending():
            words = ["-m", "lungseg_app", "prepare", self._studies, "--linger", str(LINGERING_SECONDS)]
            self._preparer = _start(words, _LOWEST)


def _start(words: Sequence[str], priority: int) -> subprocess.Popen[bytes]:
    # What a command prints may name a case, so it stays out of the log. -P keeps the working folder off the path.
    process = subprocess.Popen(
        [sys.executable, "-P", *words],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        env=os.environ | {CHILD: "1", "OMP_WAIT_POLICY": "PASSIVE"},
    )
    with suppress(psutil.Error):
        psutil.Process(process.pid).nice(priority)
    return process


def _repeat(chore: Callable[[], object]) -> None:
    reported: type | None = None
    while True:
        began = time.thread_time()
        try:
            chore()
            reported = None
        except Exception as error:
            # A traceback would put file names in the log. Whoever next asks for the same thing is told the cause.
            if type(error) is not reported and not isinstance(error, InputError):
                log.warning("Background work failed with %s", type(error).__name__)
            reported = type(error)
        time.sleep(max(PAUSE_SECONDS, 100 * min(time.thread_time() - began, 0.1)))
