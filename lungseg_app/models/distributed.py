"""The processes that torchrun started together. Without torchrun there is one, and it leads."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

import torch
from torch import distributed

from lungseg_app.errors import InputError, TrainingError
from lungseg_app.models.runtime import device

# The others wait for as long as the leader reads or checks, or the slowest of them segments.
PATIENCE = timedelta(days=2)


@contextmanager
def joined() -> Iterator[None]:
    if int(os.environ.get("WORLD_SIZE", "1")) == 1:
        yield
        return
    if on_gpu := device().type == "cuda":
        torch.cuda.set_device(device())
    distributed.init_process_group("cpu:gloo,cuda:nccl" if on_gpu else "gloo", timeout=PATIENCE)
    try:
        yield
    finally:
        distributed.destroy_process_group()


def rank() -> int:
    return distributed.get_rank() if distributed.is_initialized() else 0


def size() -> int:
    return distributed.get_world_size() if distributed.is_initialized() else 1


def gathered[Value](value: Value) -> list[Value]:
    """Every process's value, the leader's first."""
    values: list[Any] = [value] * size()
    if size() > 1:
        distributed.all_gather_object(values, value)
    return values


def by_leader[Value](work: Callable[[], Value]) -> Value:
    """Only the leader does the work. All get its result, or the error that users are to read."""
    if size() == 1:
        return work()
    try:
        outcome: Any = None if rank() else work()
    except (InputError, TrainingError) as error:
        outcome = error
    if isinstance(outcome := gathered(outcome)[0], Exception):
        raise outcome
    return outcome
