"""Learning a kind of image that the ultrasound model has not seen, and leaving lung as it was."""

import shutil

import numpy as np
import pytest

from lungseg_app.errors import InputError
from lungseg_app.evaluation.plausibility import border_rank
from lungseg_app.imaging import Mask
from lungseg_app.imaging.components import deepest, dice
from lungseg_app.labelling.workspace import Workspace
from lungseg_app.models import catalogue
from lungseg_app.models.prompts import Prompt, as_point
from lungseg_app.retraining.run import retrain
from lungseg_app.simulators.ultrasound import masses
from lungseg_app.simulators.ultrasound.fields import speckle
from lungseg_app.training.recipe import Recipe
from tests.support.images import frames_image, labelled_folder, shipped, sonogram


def organ(seed):
    """Even tissue with a mass in it."""
    rng = np.random.default_rng(seed)
    tissue = (100 + 14 * speckle(rng, (200, 240), 0.8, 1.8)).astype(np.uint8)
    frame, mass = masses.paint(tissue, np.zeros(tissue.shape, bool), rng)
    return (image := frames_image(frame[None])), Mask(mass[None], image.geometry)


def mean_dice(model, cases):
    return np.mean([dice(model.segment(image).mask.voxels, label.voxels) for image, label in cases])


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    workspace = Workspace(labelled_folder(tmp_path_factory.mktemp("organ"), {f"m{n}": organ(n) for n in range(16)}))
    assert retrain(workspace, Recipe("brn", steps=24)).startswith("brn v1 is live")
    return workspace


def test_it_is_learnt(workspace):
    unseen = [organ(seed) for seed in range(100, 120)]
    assert mean_dice(workspace.models.named("brn").segmenter, unseen) > mean_dice(shipped("brn"), unseen) + 0.25


@pytest.mark.parametrize("runs", [1, 2])
def test_lung_gets_the_masks_that_it_got_before(workspace, runs):
    if runs == 2:
        retrain(workspace, Recipe("brn", steps=2))
    model = catalogue.load(workspace.versions.folder("brn", runs))
    for image, label in (sonogram(0), sonogram(2), sonogram(1, frames=6)):
        click = Prompt(inside=(as_point(deepest(label.voxels, np.ones(3))),))
        for answer in (lambda m, i=image: m.segment(i).mask, lambda m, i=image, c=click: m.outline(i, c)):
            assert np.array_equal(answer(model).voxels, answer(shipped("brn")).voxels)
    assert model.scope.covers(organ(100)[0])


@pytest.mark.parametrize("name", ["scope.safetensors", "general/local.safetensors"])
def test_a_version_with_a_damaged_part_never_answers(workspace, tmp_path, name):
    (shutil.copytree(workspace.versions.folder("brn", 1), tmp_path / "v1") / name).write_bytes(b"junk")
    with pytest.raises(InputError, match=name):
        catalogue.load(tmp_path / "v1")


def test_a_true_outline_follows_a_border_and_that_of_another_image_does_not():
    cases = [organ(seed) for seed in range(30)]
    assert np.mean([border_rank(image, label) for image, label in cases]) > 0.9
    assert np.mean([border_rank(cases[n][0], cases[n - 1][1]) for n in range(30)]) < 0.7
    image, label = cases[0]
    assert border_rank(image, Mask(~label.voxels, label.geometry)) == 0
    assert border_rank(image, Mask.empty(label.geometry)) is None
