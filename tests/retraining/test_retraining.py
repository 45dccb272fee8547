"""Making versions, and which of them go live."""

import subprocess
import sys
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from safetensors.torch import load_file

from lungseg_app.errors import TrainingError
from lungseg_app.imaging import Mask
from lungseg_app.imaging.components import parts, size
from lungseg_app.labelling.new_labels import AUTOMATIC, is_due, new_labels
from lungseg_app.labelling.workspace import Workspace
from lungseg_app.models import catalogue
from lungseg_app.models.regions import Patch, Raster
from lungseg_app.models.weights import SHIPPED, Card
from lungseg_app.retraining.comparing import Comparison
from lungseg_app.retraining.plan import make_plan
from lungseg_app.retraining.run import retrain
from lungseg_app.store import training_status
from lungseg_app.training import loop
from lungseg_app.training.recipe import Recipe
from tests.support.images import drawn_wider, labelled_folder, phantom, shipped, sonogram
from tests.support.labels import proposed, submit
from tests.support.marks import not_yet
from tests.support.server import wait_for


def frames(folder, count=10, change=lambda image, mask: (image, mask)):
    return Workspace(labelled_folder(folder, {f"f{seed}": change(*sonogram(seed)) for seed in range(count)}))


def test_ten_corrections_make_a_version_that_goes_live(tmp_path):
    assert retrain(frames(tmp_path, 10, drawn_wider), Recipe("brn", steps=12)).startswith("brn v1 is live")


def test_twenty_corrections_make_a_version_that_goes_live_and_the_next_run_favours_new_ones(tmp_path):
    workspace = frames(tmp_path, 20, drawn_wider)
    assert retrain(workspace, Recipe("brn", steps=40)).startswith("brn v1 is live: Dice")
    folders = [workspace.versions.folder("brn", number) for number in range(2)]
    for stage in ("global", "local"):
        before, after = (load_file(folder / f"{stage}.safetensors")["head.weight"].float() for folder in folders)
        assert 0 < (after - before).abs().max() < 0.02
    card = Card.read(folders[1])
    assert card.parent == "v0" and card.steps("local") == Card.read(folders[0]).steps("local") + 40
    assert card.scores["after"]["dice"] > card.scores["before"]["dice"] and card.scores["gain"]["low"] > 0
    assert (card.scores["cases"], card.scores["held_out"]) == (20, 4) and not new_labels(workspace, "brn")

    accepted, redrawn, *others = learnt = list(card.data[tmp_path.name]["labels"])
    for name, change in ((accepted, np.copy), (redrawn, np.zeros_like)):
        proposal, mask = proposed(workspace, name)
        mask = Mask(change(mask.voxels), mask.geometry)
        submit(workspace, name, mask, "rev", "reviewer", started_from=proposal.number, approves=True)
    plan = make_plan(workspace, "brn", workspace.dataset(), card, 1)
    assert plan.new == {accepted: 1, redrawn: 4} and set(plan.replayed) == set(others)
    assert len(plan.held_out) == 20 - len(learnt) and not set(plan.held_out) & set(learnt)
    assert sorted(plan.folds) == sorted([[accepted], [redrawn]]) and len(new_labels(workspace, "brn")) == 2

    assert workspace.versions.roll_back("brn") == 0 and len(new_labels(workspace, "brn")) == 20
    assert training_status.latest(workspace.database).outcome.startswith("brn v1 was live, and v0 is now: Dice")


def test_a_run_of_one_step_is_a_tie_and_its_labels_stay_new(tmp_path):
    workspace = frames(tmp_path, 30, drawn_wider)
    workspace.database.set_setting(AUTOMATIC, 8)
    workspace.refresh()
    assert is_due(workspace, "brn")
    outcome = retrain(workspace, Recipe("brn", steps=1))
    assert outcome.startswith("brn v1 stays a candidate, and v0 live: it is not clearly better")
    assert len(new_labels(workspace, "brn")) == 30

    for name, due in (("f0", False), ("f1", False), ("f2", True)):
        assert is_due(workspace, "brn") == due
        submit(workspace, name, sonogram(int(name[1]))[1], "rev", "reviewer", approves=True)

    # Promoted by hand, it has learnt only the two batches that it drew.
    workspace.versions.promote("brn", 1)
    learnt = set(workspace.versions.card("brn", 1).data[tmp_path.name]["labels"])
    plan = make_plan(workspace, "brn", workspace.dataset(), workspace.versions.card("brn", 1), 1)
    assert 4 <= len(learnt) <= 16 and set(plan.replayed) == learnt - {"f0", "f1", "f2"} and len(plan.new) >= 8


def test_no_label_is_scored_by_a_copy_that_drew_its_patient(tmp_path, monkeypatch):
    workspace, drawn, scored = frames(tmp_path, 20), [set()], []
    (tmp_path / "cases.csv").write_text("id,patient\n" + "".join(f"f{n},p{n // 2}\n" for n in range(20)))
    step, add = loop.Step.__call__, Comparison.add

    def noting_draws(self, batch):
        drawn[-1] |= {int(case.rpartition("/f")[2]) // 2 for case in batch.cases}
        return step(self, batch)

    def noting_scores(self, model, names, held_out):
        scored.append({int(name[1:]) // 2 for name in names})
        drawn.append(set())
        add(self, model, names, held_out)

    monkeypatch.setattr(loop.Step, "__call__", noting_draws)
    monkeypatch.setattr(Comparison, "add", noting_scores)
    assert "on 20 cases that it had not learnt" in retrain(workspace, Recipe("brn", steps=12))
    first, second, held_out = scored
    assert (drawn[0], drawn[1], drawn[2]) == (second, first, first | second)
    assert not first & second and len(held_out - first - second) == 2


def test_a_default_run_gives_the_same_weights_however_slow_the_machine(tmp_path, monkeypatch):
    weights = []
    for name in ("quick", "slow"):
        retrain(workspace := frames(tmp_path / name, 1), Recipe("brn"))
        weights.append(
            [file.read_bytes() for file in sorted(workspace.versions.folder("brn", 1).glob("*.safetensors"))]
        )
        clock = iter(range(0, 10**6, 10))
        monkeypatch.setattr(loop, "time", type("Clock", (), {"monotonic": partial(next, clock)}))
    assert weights[0] == weights[1] and weights[0][0] != (SHIPPED / "brn/global.safetensors").read_bytes()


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


def test_scans_of_one_phantom_are_enough_to_judge_by(tmp_path):
    image, truth = phantom()
    noises = np.random.default_rng(0).integers(-20, 20, (9, *image.voxels.shape), np.int16)
    labelled_folder(
        tmp_path, {f"s{n}": (replace(image, voxels=image.voxels + noise), truth) for n, noise in enumerate(noises)}
    )
    (tmp_path / "cases.csv").write_text("id,patient\n" + "".join(f"s{n},phantom\n" for n in range(9)))
    outcome = retrain(Workspace(tmp_path), Recipe("wi_unetpp", steps=1))
    assert "on 9 cases of a patient or phantom that it also trained on" in outcome and "too few" not in outcome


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


@pytest.mark.parametrize("steps", [25, 80])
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
    assert len(new_labels(workspace, "brn")) == 2
