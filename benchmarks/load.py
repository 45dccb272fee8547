"""A server with 20,000 cases, and memory over time: ``python -m benchmarks.load``, on an idle machine."""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import psutil

from benchmarks.common import table
from lungseg_app.imaging.files import write_image
from lungseg_app.imaging.labels import write_mask
from lungseg_app.imaging.pictures import write_still
from lungseg_app.labelling.presegmenting import Presegmenter
from lungseg_app.labelling.strategies import DEFAULT
from lungseg_app.labelling.workspace import Workspace
from lungseg_app.store.cases import Case
from tests.support.images import phantom, sonogram
from tests.support.server import Server, serving


def fill(studies: Path, count: int) -> None:
    """Frames that differ in a few pixels. One in ten is labelled."""
    image, truth = sonogram()
    (studies / "labels/final").mkdir(parents=True)
    write_mask(truth, studies.parent / "mask.png")
    frame = image.voxels[0].copy()
    for number in range(count):
        frame[0, :4] = np.array([number], np.uint32).view(np.uint8)
        write_still(frame, studies / f"{number}.png")
        if number % 10 == 0:
            shutil.copy(studies.parent / "mask.png", studies / f"labels/final/{number}.png")


class Imitator(Presegmenter):
    """Gives every case a variant of the first one's result, since pre-segmenting them all would take half an hour."""

    first: tuple[float, np.ndarray] | None = None

    def _presegment(self, case: Case) -> tuple[float, np.ndarray]:
        uncertainty, embedding = self.first = self.first or super()._presegment(case)
        return uncertainty, embedding + np.random.default_rng(int(case.id)).normal(0, 0.02, embedding.shape)


def milliseconds(request: Callable[[int], object], times: int = 40) -> list[str]:
    waits = []
    for number in range(times):
        began = time.perf_counter()
        request(number)
        waits.append(1000 * (time.perf_counter() - began))
    return [f"{wait:.0f}" for wait in np.quantile(waits, (0.5, 0.95))]


def requests_table(server: Server, mask: str) -> None:
    client = server.client
    rows = [
        ["`/info/`", *milliseconds(lambda _: client.info())],
        ["Save", *milliseconds(lambda n: client.save_label(str(10 * n + 1), mask))],
        ["Next sample, `random`", *milliseconds(lambda _: client.next_sample("random", {}))],
        [f"Next sample, `{DEFAULT}`", *milliseconds(lambda _: client.next_sample(DEFAULT, {}))],
    ]
    table(["Milliseconds", "Median", "95th percentile"], rows)


def memory_over_requests(server: Server, mask: str) -> None:
    sizes = []
    for number in range(300):
        case = server.client.next_sample("random", {})["id"]
        server.client.infer("auto", case, {})
        server.client.save_label(case, mask)
        server.client.info()
        if number % 125 == 49:
            sizes.append(f"{psutil.Process(server.process.pid).memory_info().rss / 1e6:.0f} MB after {4 * number + 4}")
    print(f"Server memory by requests: {', '.join(sizes)}")


def training_memory(scratch: Path, scans: int) -> float:
    studies = scratch / f"scans-{scans}"
    (studies / "labels/final").mkdir(parents=True)
    for number in range(scans):
        write_image(phantom()[0], studies / f"{number}.nrrd")
        write_mask(phantom()[1], studies / f"labels/final/{number}.nrrd")
    options = ["--model", "wi_unetpp", "--steps", "5", "--out", scratch / f"model-{scans}"]
    process = subprocess.Popen(
        [sys.executable, "-m", "lungseg_app", "train", studies, *options], stdout=subprocess.DEVNULL
    )
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return usage.ru_maxrss / 1e3


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--cases", type=int, default=20_000)
    count = parser.parse_args().cases
    with tempfile.TemporaryDirectory() as folder:
        scratch, studies = Path(folder), Path(folder, "studies")
        for scans in (4, 100):
            print(f"Training on {scans} scans peaks at {training_memory(scratch, scans):.0f} MB")
        fill(studies, count)
        began = time.perf_counter()
        (workspace := Workspace(studies)).refresh()
        print(f"Reading {count} cases for the first time: {time.perf_counter() - began:.0f} s")
        Imitator(workspace).finish()
        began = time.perf_counter()
        with serving(studies) as server:
            print(f"Restart: {time.perf_counter() - began:.1f} s\n")
            requests_table(server, str(scratch / "mask.png"))
            time.sleep(5)
            memory_over_requests(server, str(scratch / "mask.png"))


if __name__ == "__main__":
    main()
