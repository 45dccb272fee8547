"""Making versions, and which of them go live."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from safetensors.torch import load_file

from lungseg_app.errors import InputError, TrainingError
from lungseg_app.imaging import Mask
from lungseg_app.imaging.components import parts, size
from lungseg_app.labelling.workspace import Workspace
from lungseg_app.models import catalogue
from lungseg_app.models.regions import Patch, Raster
from lungseg_app.models.weights import Card
from lungseg_app.retraining.plan import make_plan
from lungseg_app.retraining.run import retrain
from lungseg_app.retraining.verdict import Validation, Verdict
from lungseg_app.store import training_status
from lungseg_app.training.trainer import Recipe
from tests.support.images import drawn_wider, labelled_folder, phantom, shipped, sonogram
from tests.support.labels import proposed, submit
from tests.support.marks import not_yet
from tests.support.server import wait_for


def frames(folder, count=10, change=lambda image, mask: (image, mask)):
    return Workspace(labelled_folder(folder, {f"f{seed}": change(*sonogram(seed)) for seed in range(count)}))


def test_ten_corrections_make_a_version_that_goes_live_and_the_next_run_favours_new_ones(tmp_path):
    workspace = frames(tmp_path, change=drawn_wider)
    assert retrain(workspace, Recipe("brn", steps=12)).startswith("brn v1 is live: Dice")
    folders = [workspace.versions.folder("brn", number) for number in range(2)]
    for stage in ("global", "local"):
        before, after = (load_file(folder / f"{stage}.safetensors")["head.weight"].float() for folder in folders)
        assert 0 < (after - before).abs().max() < 0.02
    card = Card.read(folders[1])
    assert card.parent == "v0" and card.steps("local") == Card.read(folders[0]).steps("local") + 12
    assert card.scores["after"]["dice"] > card.scores["before"]["dice"]

    accepted, redrawn, *others = learnt = list(card.data[tmp_path.name]["labels"])
    for name, change in ((accepted, np.copy), (redrawn, np.zeros_like)):
        proposal, mask = proposed(workspace, name)
        mask = Mask(change(mask.voxels), mask.geometry)
        submit(workspace, name, mask, "rev", "reviewer", started_from=proposal.number, approves=True)
    plan = make_plan(workspace, "brn", workspace.dataset(), card, 1)
    assert plan.new == {accepted: 1, redrawn: 4} and set(plan.replayed) == set(others)
    assert len(plan.validated) == 10 - len(learnt) and not set(plan.validated) & set(learnt)

    assert workspace.versions.roll_back("brn") == 0
    with pytest.raises(InputError, match="nothing to roll back"):
        workspace.versions.roll_back("brn")


@pytest.mark.parametrize(
    "spoil",
    [lambda voxels: np.roll(voxels, voxels.shape[1] // 3, axis=1), np.zeros_like, np.logical_not],
    ids=["shifted", "empty", "inverted"],
)
def test_a_run_on_wrong_labels_is_not_promoted_though_the_held_out_ones_are_wrong_too(tmp_path, spoil):
    workspace = frames(tmp_path, change=lambda image, mask: (image, Mask(spoil(mask.voxels), mask.geometry)))
    outcome = retrain(workspace, Recipe("brn", steps=6))
    assert outcome.startswith("brn v1 stays a candidate, and v0 live") and "too few" not in outcome
    assert workspace.versions.live("brn") == 0 and training_status.latest(workspace.database).outcome == outcome


@pytest.mark.parametrize(
    ("before", "after", "objection"),
    [
        ({}, {"dice": 0.8}, None),
        ({}, {"dice": 0.799}, "Dice is lower"),
        ({}, {"dice": 0.9, "errors": 2}, "more misses and false marks"),
        ({"cases": 2}, {"dice": 0.9}, "too few cases"),
        ({"lesions": 0}, {"dice": 1.0}, "no held-out case has a lesion"),
        ({"plausible": 0.3}, {"dice": 0.9}, "labels may be wrong"),
    ],
)
def test_a_version_goes_live_only_on_evidence_that_it_is_no_worse(before, after, objection):
    usual = Validation(cases=5, lesions=4, dice=0.8, errors=1, plausible=0.9)
    found = Verdict(replace(usual, **before), replace(usual, **after)).objection
    assert objection in found if objection else found is None


def test_scans_of_one_phantom_are_enough_to_judge_by(tmp_path):
    image, truth = phantom()
    noises = np.random.default_rng(0).integers(-20, 20, (9, *image.voxels.shape), np.int16)
    labelled_folder(
        tmp_path, {f"s{n}": (replace(image, voxels=image.voxels + noise), truth) for n, noise in enumerate(noises)}
    )
    (tmp_path / "cases.csv").write_text("id,patient\n" + "".join(f"s{n},phantom\n" for n in range(9)))
    outcome = retrain(Workspace(tmp_path), Recipe("wi_unetpp", steps=1))
    assert "on 3 held-out cases of a patient or phantom that it also trained on" in outcome and "too few" not in outcome


def taught_the_finder(folder, voxels, label, window, steps):
    """Its probability in the window, before and after it is retrained on that one scan."""
    image = replace(phantom()[0], voxels=voxels)
    workspace = Workspace(labelled_folder(folder, {"scan": (image, Mask(label, image.geometry))}))
    retrain(workspace, Recipe("wi_unetpp", steps=steps, only="finder"))
    for model in (shipped("wi_unetpp"), catalogue.load(workspace.versions.folder("wi_unetpp", 1))):
        found = model.candidates(Raster(voxels, image.geometry.spacing), 0.01)
        yield max((c.probability for c in found if Patch(window, np.ones(size(window))).at(c.point)), default=0)


def with_faint(pattern):
    """The phantom's voxels with something faint in open lung, its label, and where that lies."""
    image, truth = phantom()
    free = np.argwhere(image.voxels[14, 60:180, 50:110] < -900)[200] + (60, 50)
    voxels, window = image.voxels.copy(), (slice(11, 17), *(slice(at, at + 8) for at in free))
    voxels[window] += np.int16(pattern)
    return voxels, truth.voxels.copy(), window


@pytest.mark.parametrize("mark", ["faint block", not_yet("nodule", "it keeps a mark that looks just like a nodule")])
def test_a_deleted_mark_teaches_the_finder(tmp_path, mark):
    voxels, label, window = with_faint(110 * (mark == "faint block"))
    if mark == "nodule":
        (window, part), *_ = parts(label)
        label[window] &= ~part
    before, after = taught_the_finder(tmp_path, voxels, label, window, 25)
    assert before > 0.5 and after < before - 0.2


@pytest.mark.parametrize("steps", [not_yet(25, "it needs three times as many steps"), 80])
def test_an_added_lesion_teaches_the_finder(tmp_path, steps):
    # Two faint plates, like nothing that the finder has learnt.
    voxels, label, window = with_faint(170 * (np.arange(8) % 4 < 2))
    label[window] = True
    before, after = taught_the_finder(tmp_path, voxels, label, window, steps)
    assert after > before + 0.2


def test_labels_without_a_lesion_or_on_an_unusable_scan_do_not_stop_training(tmp_path):
    image, empty = phantom(nodules=0)
    labelled_folder(
        tmp_path, {"healthy": (image, empty), "unscaled": (replace(image, voxels=image.voxels + 1024), empty)}
    )
    outcome = retrain(Workspace(tmp_path), Recipe("wi_unetpp", steps=1))
    assert "too few cases" in outcome and "Left out 1, such as unscaled: its values" in outcome


def test_a_run_that_fails_or_is_killed_changes_nothing_and_says_why(tmp_path):
    workspace = frames(tmp_path, 2)
    with pytest.raises(TrainingError):
        retrain(workspace, Recipe("brn", steps=5, rate=1e12))
    assert (
        "failed, and the live version is unchanged: the gradient" in training_status.latest(workspace.database).outcome
    )

    words = ["train", tmp_path, "--model", "brn", "--steps", "1000"]
    with subprocess.Popen([sys.executable, "-m", "lungseg_app", *words]) as process:
        try:
            wait_for(lambda: training_status.running(workspace.database), 120, "the run")
        finally:
            process.kill()
    assert "killed" in training_status.latest(workspace.database).outcome
    assert len(workspace.versions.all("brn")) == 1 and workspace.models.named("brn").version == 0
