"""Keeping a GPU busy: examples are made and batches drawn on every core, and networks are trained side by side."""

import mmap
import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from multiprocessing import get_context
from multiprocessing.connection import Connection
from typing import Any

import cv2
import numpy as np

from lungseg_app.models.task import Batch, Task

CORES = len(os.sched_getaffinity(0))
_inherited: list[Callable[[int], Any]] = []


def on_all_cores[Result](work: Callable[[int], Result], count: int) -> list[Result]:
    """The results for 0 to ``count`` - 1. Forked processes inherit ``work``, so it may hold many frames."""
    cv2.setNumThreads(0)
    with ProcessPoolExecutor(CORES, get_context("fork"), _inherited.append, (work,)) as pool:
        return list(pool.map(_work, range(count), chunksize=32))


def _work(number: int) -> Any:
    return _inherited[-1](number)


def side_by_side[Result](jobs: Iterable[Callable[[], Result]]) -> list[Result]:
    """Each job in a new process. A small network leaves a GPU idle for most of a step."""
    jobs = list(jobs)
    with ProcessPoolExecutor(len(jobs), get_context("spawn")) as pool:
        return [future.result() for future in list(map(pool.submit, jobs))]


class _Worker:
    """A process with a copy of a task. It draws into shared arrays, and the last of those takes the answers."""

    def __init__(self, task: Task, rng: np.random.Generator, own: np.random.Generator, like: Batch) -> None:
        shapes = (like.inputs.shape, like.target.shape, like.weight.shape, like.target[:, :1].shape)
        self.arrays = [np.ndarray(shape, np.float32, mmap.mmap(-1, 4 * int(np.prod(shape)))) for shape in shapes]
        self.pipe, other_end = get_context("fork").Pipe()
        self.process = get_context("fork").Process(target=self._serve, args=(task, rng, own, other_end), daemon=True)
        self.process.start()
        other_end.close()

    def _serve(self, task: Task, rng: np.random.Generator, own: np.random.Generator, pipe: Connection) -> None:
        self.pipe.close()
        rng.bit_generator.state = own.bit_generator.state
        while True:
            batch = task.draw()
            for shared, drawn in zip(self.arrays, (batch.inputs, batch.target, batch.weight), strict=False):
                shared[:] = drawn
            pipe.send(batch.cases)
            if pipe.recv():
                task.review(batch, self.arrays[-1])


class _InTurn:
    """A batch is good until the next is drawn."""

    def __init__(self, task: Task, workers: list[_Worker]) -> None:
        self.loss, self._workers = task.loss, workers
        self._drawn, self._reviewed = 0, False

    def draw(self) -> Batch:
        if self._drawn:
            self._latest.pipe.send(self._reviewed)
        self._drawn, self._reviewed = self._drawn + 1, False
        return Batch(*self._latest.arrays[:3], cases=self._latest.pipe.recv())

    @property
    def _latest(self) -> _Worker:
        return self._workers[self._drawn % len(self._workers)]

    def review(self, batch: Batch, probability: np.ndarray) -> None:
        self._latest.arrays[-1][:], self._reviewed = probability, True


@contextmanager
def drawn_ahead(task: Task, rng: np.random.Generator, processes: int) -> Iterator[Task]:
    """The same task, drawn by other processes in turn. Each seeds its copy of ``rng``, which the task draws from."""
    cv2.setNumThreads(0)
    like = task.draw()
    workers = [_Worker(task, rng, own, like) for own in rng.spawn(processes)]
    try:
        yield _InTurn(task, workers)
    finally:
        for worker in workers:
            worker.process.kill()
            worker.process.join()
