import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from torch import nn

from lungseg_app.errors import InputError, TrainingError
from lungseg_app.imaging import Mask
from lungseg_app.imaging.files import write_image
from lungseg_app.imaging.labels import write_mask
from lungseg_app.learning import loop, promotion
from lungseg_app.learning.dataset import Dataset, Labelled
from lungseg_app.learning.training import Recipe, train
from lungseg_app.models import catalogue
from lungseg_app.models.layers import conv, conv_block
from lungseg_app.models.lessons import Batch, outline_loss
from lungseg_app.models.runtime import place
from lungseg_app.models.weights import SHIPPED, Card
from lungseg_app.retraining import retrain, status
from lungseg_app.workspace import Workspace
from tests.support import phantom, sonogram


class Threshold:
    """One fixed batch: mark the positive pixels."""

    loss = staticmethod(outline_loss)

    def __init__(self, scale=1.0):
        self.inputs = scale * np.random.default_rng(0).standard_normal((4, 1, 12, 12), np.float32)

    def draw(self):
        return Batch(self.inputs, self.inputs > 0, np.ones(1))

    def review(self, probability):
        self.accuracy = np.mean((probability > 0.5) == (self.inputs > 0))


def small_network():
    torch.manual_seed(0)
    return place(nn.Sequential(conv_block(2, 1, 16), conv_block(2, 16, 16), conv(2, 16, 1, 1)))


def quiet(*_):
    pass


def test_the_loop_learns_and_ends_at_its_step_count(tmp_path):
    lesson, shares = Threshold(), []
    done = loop.fit(
        small_network(), lambda _: lesson, loop.Schedule(0.02, steps=60), tmp_path / "c", lambda s, _: shares.append(s)
    )
    assert done.steps == 60 and lesson.accuracy > 0.95 and shares == pytest.approx(np.arange(1, 61) / 60)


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


def test_mixed_precision_is_dropped_when_its_gradients_are_wrong():
    class Faulty(nn.Module):
        def forward(self, features):
            return (
                features.detach() + 9 * (features - features.detach()) if features.dtype == torch.bfloat16 else features
            )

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
    assert catalogue.load(tmp_path / "model").networks["outliner"].dims == int(variant[0])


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


def test_the_shipped_weights_are_small_credited_and_saw_no_validation_data():
    assert sum(path.stat().st_size for path in SHIPPED.rglob("*")) < 25e6
    for model in catalogue.MODELS:
        card = Card.read(SHIPPED / model)
        assert card.credits and card.limits and card.scores
        assert all(name.endswith("_train") or "origin" in entry for name, entry in card.data.items())


def test_a_patient_stays_on_one_side_of_the_split():
    cases = [Labelled(f"{p}-{n}", f"patient{p}", None) for p in range(200) for n in range(2)]
    training, held_out = ({case.patient for case in side} for side in promotion.split(cases))
    assert not training & held_out and 25 < len(held_out) < 55
    assert {case.patient for case in promotion.split(cases[:100])[1]} <= held_out


def labelled_frames(folder, spoil=lambda name, mask: mask):
    (folder / "labels/final").mkdir(parents=True)
    for seed in range(8):
        image, mask = sonogram(seed)
        write_image(image, folder / f"f{seed}.png")
        write_mask(spoil(f"f{seed}", mask), folder / f"labels/final/f{seed}.png")
    return Workspace(folder)


def test_retraining_starts_from_the_live_version_and_can_be_rolled_back(tmp_path):
    workspace = labelled_frames(tmp_path)
    for number in (1, 2):
        assert retrain(workspace, Recipe("brn", steps=2)).startswith(f"brn v{number} is live")
    folders = [workspace.versions.folder("brn", number) for number in range(3)]
    before, after = (load_file(folder / "local.safetensors")["head.weight"].float() for folder in folders[1:])
    assert 0 < (after - before).abs().max() < 0.01
    card = Card.read(folders[2])
    assert card.parent == "v1" and card.steps("local") == Card.read(folders[0]).steps("local") + 4
    held_out = {case.id for case in promotion.split(workspace.dataset().cases)[1]}
    assert held_out and not held_out & set(card.data[tmp_path.name]["labels"])
    assert [workspace.versions.roll_back("brn") for _ in range(2)] == [1, 0]
    with pytest.raises(InputError, match="nothing to roll back"):
        workspace.versions.roll_back("brn")


def test_a_version_that_learnt_wrong_labels_does_not_go_live(tmp_path):
    def spoil(name, mask):
        held_out = promotion.split([Labelled(name, name, None), Labelled("", "f0", None)])[1]
        return mask if name in [case.id for case in held_out] else Mask(mask.voxels[:, ::-1], mask.geometry)

    workspace = labelled_frames(tmp_path, spoil)
    outcome = retrain(workspace, Recipe("brn", steps=20, rate=0.003))
    assert outcome.startswith("brn v1 is worse, so v0 stays live") and "held-out" in outcome
    assert workspace.versions.live("brn") == 0 and status(workspace).outcome == outcome


def test_labels_without_a_lesion_or_on_an_unusable_scan_do_not_stop_training(tmp_path):
    image, empty = phantom(nodules=0)
    (tmp_path / "labels/final").mkdir(parents=True)
    for name, voxels in (("healthy", image.voxels), ("unscaled", image.voxels + 1024)):
        write_image(replace(image, voxels=voxels), tmp_path / f"{name}.nrrd")
        write_mask(empty, tmp_path / f"labels/final/{name}.nrrd")
    (tmp_path / "cases.csv").write_text("id,patient\nhealthy,p\nunscaled,p\n")
    outcome = retrain(Workspace(tmp_path), Recipe("wi_unetpp", steps=1))
    assert outcome.startswith("wi_unetpp v1 is live") and "Left out 1, such as unscaled: its values" in outcome
