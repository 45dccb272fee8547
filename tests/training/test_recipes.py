"""What the recipes for the shipped ultrasound weights add to the training loop."""

import numpy as np
import pytest
import torch

from lungseg_app.models.catalogue import save_network
from lungseg_app.models.subpleural.brn import BRN
from lungseg_app.models.task import Batch, outline_loss
from recipes.parallel import drawn_ahead, on_all_cores
from recipes.ultrasound.frames import Subject
from recipes.ultrasound.stages import PARTS, WARNINGS, AnatomyTask, start_from


class Echo:
    """Its inputs are random, and its target is the last answer that it reviewed."""

    loss = staticmethod(outline_loss)

    def __init__(self, rng):
        self.rng, self.seen = rng, np.zeros((2, 1, 3, 3), np.float32)

    def draw(self):
        return Batch(self.rng.random(self.seen.shape, np.float32), self.seen, np.ones((2, 1, 1, 1)), cases={"a"})

    def review(self, batch, probability):
        self.seen = probability.copy()


def drawn(count):
    rng, batches = np.random.default_rng(0), []
    with drawn_ahead(Echo(rng), rng, 2) as task:
        for number in range(count):
            batch = task.draw()
            batches.append((float(batch.inputs.sum()), float(batch.target.mean()), batch.cases))
            if number:
                task.review(batch, np.full_like(batch.target, number))
    return batches


def test_each_process_draws_its_own_seeded_batches_and_reviews_the_answers_to_them():
    inputs, targets, cases = zip(*(batches := drawn(6)), strict=True)
    assert len(set(inputs)) == 6 and targets == (0, 0, 0, 1, 2, 3) and cases[0] == {"a"}
    assert batches == drawn(6)


def test_a_drawing_process_that_fails_ends_the_run():
    task = Echo(rng := np.random.default_rng(0))
    task.review = None
    with drawn_ahead(task, rng, 1) as ahead, pytest.raises(EOFError):
        ahead.review(batch := ahead.draw(), batch.target)
        ahead.draw()


def test_work_on_all_cores_comes_back_in_order():
    assert on_all_cores(lambda number: number**2, 70) == [number**2 for number in range(70)]


def test_anatomy_is_learnt_only_where_it_is_known():
    logits, target = torch.zeros(2, 1 + len(PARTS) + len(WARNINGS), 8, 8, requires_grad=True), torch.zeros(2, 3, 8, 8)
    target[0, 1], target[0, 2] = PARTS[2], Subject.OTHER_ORGAN
    AnatomyTask.loss(logits, target, torch.ones(2, 1, 1, 1)).backward()
    raised = [each is PARTS[2] or each is Subject.OTHER_ORGAN for each in (*PARTS, *WARNINGS)]
    assert logits.grad[0, 1:].sum((1, 2)).sign().tolist() == [-1 if each else 1 for each in raised]
    assert not logits.grad[1, 1:].any() and (logits.grad[:, 0] > 0).all()


def test_weights_without_the_anatomy_start_a_network_that_marks_the_same(tmp_path):
    old, new = (BRN("resnet18", 1, (4, 6, 8, 10, 12), outputs=outputs).eval() for outputs in (1, 9))
    save_network(old, tmp_path / "old")
    start_from(new, tmp_path / "old")
    assert torch.allclose(new(image := torch.randn(1, 1, 64, 64))[:, :1], old(image), atol=1e-3)
