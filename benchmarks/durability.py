"""Kill the server and the trainer at random while 16 clients save: ``python -m benchmarks.durability``.

Each server and trainer is forked from this process, which has done the imports, so that a restart takes a moment.
"""

import argparse
import itertools
import json
import os
import random
import signal
import socket
import sqlite3
import tempfile
import threading
import time
import traceback
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from importlib import import_module
from pathlib import Path

import numpy as np
import requests

from lungseg_app.imaging import Mask
from lungseg_app.imaging.files import write_image
from lungseg_app.imaging.labels import read_mask, write_mask
from lungseg_app.labelling.workspace import Workspace
from lungseg_app.models import catalogue
from lungseg_app.retraining.run import retrain
from lungseg_app.training.recipe import Recipe
from tests.support.images import sonogram
from tests.support.server import wait_for

CLIENTS, CASES = 16, 4


def forked(work: Callable[[], object]) -> int:
    if pid := os.fork():
        return pid
    try:
        work()
    except BaseException:
        traceback.print_exc()
    os._exit(1)


def kill(pid: int) -> None:
    os.kill(pid, signal.SIGKILL)
    assert os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) == -signal.SIGKILL, "it had ended by itself"


def mask_number(number: int) -> Mask:
    """The case's lesion, with the number written into its first row."""
    truth = sonogram(number % CASES)[1]
    mask = Mask(truth.voxels.copy(), truth.geometry)
    mask.voxels[0, 0, :32] = np.unpackbits(np.array([number], ">u4").view(np.uint8))
    return mask


def save_until_stopped(url: str, scratch: Path, numbers: itertools.count, saved: dict[int, int]) -> None:
    with suppress(requests.ConnectionError, requests.exceptions.ChunkedEncodingError):
        for number in numbers:
            file = scratch / f"{threading.get_ident()}.nrrd"
            write_mask(mask_number(number), file)
            # Each case's first revision is the folder's label, which a save must start from to replace it.
            address, start = f"{url}/datastore/label?image={number % CASES}", {"started_from": number % CASES + 1}
            reply = requests.put(
                address, {"params": json.dumps(start)}, files={"label": (file.name, file.read_bytes())}, timeout=120
            )
            reply.raise_for_status()
            saved[reply.json()["revision"]] = number


def keep_training(studies: Path) -> None:
    while True:
        retrain(Workspace(studies), Recipe("brn", steps=1))


def verify(studies: Path, saved: dict[int, int]) -> int:
    """Every acknowledged save, the mirror, and every version. Gives the number of versions made."""
    workspace = Workspace(studies)
    workspace.refresh()
    assert not workspace.problems()
    with closing(sqlite3.connect(studies / ".lungseg/index.sqlite")) as connection:
        assert connection.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
    found = {}
    for case in workspace.cases.all():
        history = workspace.labels.history(case)
        assert {reading.reader for reading in history[1:]} == {"local"}, "an old mirror came back as a new label"
        found |= {revision.number: workspace.labels.mask(case, revision).digest() for revision in history}
        mirror = read_mask(studies / f"labels/final/{case.id}.png", workspace.cases.image(case))
        assert mirror.digest() == found[history[-1].number]
    assert all(found.get(revision) == mask_number(number).digest() for revision, number in saved.items())
    versions = workspace.versions.all("brn")
    for version in versions:
        catalogue.load(workspace.versions.folder("brn", version.number))
    return len(versions) - 1


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--kills", type=int, default=200)
    wanted, rng = parser.parse_args().kills, random.Random(0)
    with tempfile.TemporaryDirectory() as folder, socket.socket() as probe:
        scratch, studies = Path(folder), Path(folder, "studies")
        (studies / "labels/final").mkdir(parents=True)
        for case in range(CASES):
            write_image(sonogram(case)[0], studies / f"{case}.png")
            write_mask(sonogram(case)[1], studies / f"labels/final/{case}.png")
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
        probe.close()
        url = f"http://127.0.0.1:{port}"
        launch = import_module("lungseg_app.server.launch")
        web = launch.prepare(str(studies))
        for module in ("lungseg_app.server.main", "torch._dynamo", "torch.distributed.tensor"):
            import_module(module)

        def answers() -> bool:
            with suppress(requests.ConnectionError):
                return requests.get(f"{url}/info/", timeout=60).ok
            return False

        def serve() -> None:
            launch.uvicorn.run(web, port=port, log_level="error")

        saved: dict[int, int] = {}
        numbers, kills = itertools.count(), {"server": 0, "trainer": 0}
        trainer = forked(lambda: keep_training(studies))
        try:
            while sum(kills.values()) < wanted:
                server = forked(serve)
                with ThreadPoolExecutor(CLIENTS) as pool:
                    try:
                        wait_for(answers, 60, "a clean restart")
                        clients = [
                            pool.submit(save_until_stopped, url, scratch, numbers, saved) for _ in range(CLIENTS)
                        ]
                        time.sleep(rng.uniform(0.05, 0.8))
                    finally:
                        kill(server)
                for client in clients:
                    client.result()
                kills["server"] += 1
                if rng.random() < 0.2 and sum(kills.values()) < wanted:
                    kill(trainer)
                    kills["trainer"] += 1
                    trainer = forked(lambda: keep_training(studies))
        finally:
            kill(trainer)
        assert saved, "no save got through"
        versions = verify(studies, saved)
    print(f"Killed the server {kills['server']} times and the trainer {kills['trainer']} times.")
    print(f"{len(saved)} acknowledged saves from {CLIENTS} clients, none lost; {versions} versions, all whole.")


if __name__ == "__main__":
    main()
