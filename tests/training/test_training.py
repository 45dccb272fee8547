import json
import shutil

import numpy as np
import pytest
import torch
from torch import nn

from lungseg_app.errors import InputError, TrainingError
from lungseg_app.models import catalogue
from lungseg_app.models.examples import Example, Group, WeightedSampler
from lungseg_app.models.layers import conv, conv_block
from lungseg_app.models.runtime import place, probabilities
from lungseg_app.models.task import Batch, outline_loss
from lungseg_app.models.weights import SHIPPED, Card
from lungseg_app.training import loop
from lungseg_app.training.dataset import Dataset, Labelled
from lungseg_app.training.recipe import Recipe
from lungseg_app.training.trainer import train
from tests.support.images import phantom, sonogram


class Threshold:
    """One fixed batch: mark the positive pixels."""

    loss = staticmethod(outline_loss)

    def __init__(self, scale=1.0):
        self.inputs = scale * np.random.default_rng(0).standard_normal((4, 1, 12, 12), np.float32)

    def draw(self):
        return Batch(self.inputs, self.inputs > 0, np.ones((len(self.inputs), 1, 1, 1)))

    def review(self, batch, probability):
        self.accuracy = np.mean((probability > 0.5) == batch.target)


def small_network():
    torch.manual_seed(0)
    return place(nn.Sequential(conv_block(2, 1, 16), conv_block(2, 16, 16), conv(2, 16, 1, 1)))


def quiet(*_):
    pass


def test_the_loop_learns_and_ends_at_its_step_count(tmp_path):
    task, shares = Threshold(), []
    done = loop.fit(
        small_network(), lambda _: task, loop.Schedule(0.02, steps=60), tmp_path / "c", lambda s, _: shares.append(s)
    )
    assert done.steps == 60 and task.accuracy > 0.95 and shares == pytest.approx(np.arange(1, 61) / 60)


def test_the_loop_ends_when_its_time_is_up(tmp_path, monkeypatch):
    clock = iter(range(1000))
    monkeypatch.setattr(loop, "time", type("Clock", (), {"monotonic": lambda: next(clock)}))
    assert (
        loop.fit(small_network(), lambda _: Threshold(), loop.Schedule(0.02, seconds=7), tmp_path / "c", quiet).steps
        == 7
    )


def test_an_interrupted_run_resumes_to_the_same_weights(tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
    schedule, whole, resumed, starts = loop.Schedule(0.02, steps=12), small_network(), small_network(), []
    loop.fit(whole, lambda _: Threshold(), schedule, tmp_path / "whole", quiet)

    def interrupt(_, progress):
        if progress.steps == 5:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        loop.fit(small_network(), lambda _: Threshold(), schedule, tmp_path / "parts", interrupt)
    loop.fit(resumed, lambda done: starts.append(done) or Threshold(), schedule, tmp_path / "parts", quiet)
    assert starts == [5]
    torch.testing.assert_close(resumed.state_dict(), whole.state_dict())


def test_a_gradient_that_is_not_finite_stops_the_run(tmp_path):
    with pytest.raises(TrainingError, match="not finite at step 1"):
        loop.fit(small_network(), lambda _: Threshold(np.nan), loop.Schedule(0.02, steps=3), tmp_path / "c", quiet)
    assert not (tmp_path / "c").exists()


def test_mixed_precision_is_dropped_when_its_gradients_are_wrong(monkeypatch):
    class Faulty(nn.Module):
        def forward(self, features):
            return (
                features.detach() + 9 * (features - features.detach()) if features.dtype == torch.bfloat16 else features
            )

    monkeypatch.setattr(loop, "has_bfloat16", lambda: True)
    assert loop.mixed_precision_is_sound(small_network(), Threshold())
    assert not loop.mixed_precision_is_sound(small_network().append(Faulty()), Threshold())


@pytest.mark.parametrize("variant", ["2d", "3d"])
def test_both_forms_of_the_ct_model_train_from_scratch_but_answer_only_when_whole(tmp_path, variant):
    data = [Dataset("phantom", [Labelled("one", "p", phantom)])]
    first = Recipe("wi_unetpp", steps=1, from_scratch=True, variant=variant, only="finder")
    train(first, data, SHIPPED, tmp_path / "model", tmp_path / "work", quiet)
    with pytest.raises(InputError, match=r"outliner network .* has never been trained"):
        catalogue.load(tmp_path / "model")
    card = train(
        Recipe("wi_unetpp", steps=1, only="outliner"),
        data,
        tmp_path / "model",
        tmp_path / "model",
        tmp_path / "work",
        quiet,
    )
    assert [(run.network, run.steps) for run in card.runs] == [("finder", 1), ("outliner", 1)]
    assert card.data["phantom"]["labels"] == {"one": phantom()[1].digest()[:12]}
    assert catalogue.load(tmp_path / "model").networks["outliner"].module.dims == int(variant[0])


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda folder: (folder / "local.safetensors").unlink(), "local.safetensors"),
        (lambda folder: (folder / "global.safetensors").write_bytes(b"junk"), "global.safetensors"),
        (lambda folder: (folder / "card.json").write_text(json.dumps({"format_version": 99})), "format 99"),
    ],
)
def test_damaged_weights_never_answer(tmp_path, damage, cause):
    damage(shutil.copytree(SHIPPED / "brn", tmp_path / "brn"))
    with pytest.raises(InputError, match=cause):
        catalogue.load(tmp_path / "brn")


def test_the_weights_of_another_network_never_answer(tmp_path):
    folder = shutil.copytree(SHIPPED / "brn", tmp_path / "brn")
    shutil.copy(folder / "local.safetensors", folder / "global.safetensors")
    with pytest.raises(InputError, match=r"brn/global\.safetensors"):
        catalogue.load(folder).segment(sonogram()[0])


def test_the_shipped_weights_are_small_credited_and_saw_no_validation_data():
    assert sum(path.stat().st_size for path in SHIPPED.rglob("*")) < 25e6
    for model in catalogue.MODELS:
        card = Card.read(SHIPPED / model)
        assert card.credits and card.limits and card.scores
        assert all(name.endswith("_train") or "origin" in entry for name, entry in card.data.items())


def test_the_anatomy_network_is_credited_and_saw_no_validation_scan():
    card = Card.read(SHIPPED / "anatomy")
    held_out = {"LIDC-IDRI-0001", "LIDC-IDRI-0003", "LIDC-IDRI-0010", "LIDC-IDRI-0306", "QIN-LSC-0055", "Lung_Dx-A0001"}
    assert card.data["scans"] and not held_out & set(card.data["scans"])
    assert any("LUNA16" in credit for credit in card.credits)


def test_a_batch_that_does_not_fit_the_gpu_goes_through_in_parts_with_the_same_gradient():
    class Cramped(nn.Module):
        def forward(self, inputs):
            if len(inputs) > 1:
                raise torch.OutOfMemoryError
            return inputs

    task, roomy, cramped = Threshold(), small_network(), small_network().append(Cramped())
    results = [loop.Step(network, task, mixed=False)(task.draw()) for network in (roomy, cramped)]
    torch.testing.assert_close(*results, rtol=1e-3, atol=1e-3)
    torch.testing.assert_close(
        *([p.grad for p in network.parameters()] for network in (roomy, cramped)), rtol=1e-2, atol=1e-3
    )
    np.testing.assert_allclose(probabilities(cramped, task.inputs), results[0][1], atol=0.02)


def test_examples_are_drawn_by_their_weight():
    examples = [Example(None, None, [], None, weight) for weight in (1, 3)]
    sampler, rng = WeightedSampler([Group(examples, 1)], lambda example: [example.weight]), np.random.default_rng(0)
    assert np.mean([sampler.draw(rng) == 3 for _ in range(2000)]) == pytest.approx(0.75, abs=0.03)
