"""Which case comes next, and the work that is done ahead for it."""

from dataclasses import replace

import numpy as np
import pytest

from lungseg_app.imaging import Mask, Modality
from lungseg_app.imaging.files import write_image
from lungseg_app.labelling.presegmenting import Presegmenter
from lungseg_app.labelling.queue import CaseQueue
from lungseg_app.labelling.strategies import STRATEGIES
from lungseg_app.labelling.workspace import Workspace
from lungseg_app.store.labels import FINAL, PROPOSAL
from tests.support.images import frames_image, labelled_folder, phantom, sonogram


def prepared(folder):
    workspace = Workspace(folder)
    Presegmenter(workspace).finish()
    return workspace


@pytest.mark.parametrize("strategy", ["diversity", "combined"])
def test_the_frames_of_one_clip_are_not_served_in_a_row(tmp_path, strategy):
    for number, frame in enumerate(sonogram(1, frames=12)[0].voxels):
        write_image(frames_image(frame[None]), tmp_path / f"clip{number}.png")
    for seed in range(2, 8):
        write_image(sonogram(seed)[0], tmp_path / f"other{seed}.png")
    case_queue = CaseQueue(prepared(tmp_path))
    assert sum(case_queue.next_case(strategy).id.startswith("clip") for _ in range(6)) == 1


def test_scans_of_one_phantom_are_not_served_in_a_row(tmp_path):
    image = phantom()[0]
    for number, noise in enumerate(np.random.default_rng(0).integers(-40, 40, (6, *image.voxels.shape), np.int16)):
        write_image(replace(image, voxels=image.voxels + noise), tmp_path / f"same{number}.nrrd")
    for seed in (1, 2):
        write_image(phantom(seed=seed)[0], tmp_path / f"other{seed}.nrrd")
    case_queue = CaseQueue(prepared(tmp_path))
    assert sum(case_queue.next_case("combined").id.startswith("same") for _ in range(3)) == 1


def test_each_strategy_can_be_limited_to_a_modality(tmp_path):
    labelled_folder(tmp_path, {"ct-done": phantom(seed=1), "us-done": sonogram(1)})
    write_image(phantom()[0], tmp_path / "ct.nrrd")
    write_image(sonogram()[0], tmp_path / "us.png")
    case_queue = CaseQueue(prepared(tmp_path))
    for name, strategy in STRATEGIES.items():
        for modality in Modality:
            case = case_queue.next_case(name, modality=modality)
            assert case.modality is modality and case.id.endswith("done") == strategy.reopens


def test_review_serves_the_spoiled_labels_first_and_each_label_once(tmp_path):
    cases = {f"f{seed}": sonogram(seed) for seed in range(10)}
    for name, spoil in (("f3", np.zeros_like), ("f6", lambda voxels: np.roll(voxels, 70, axis=1))):
        image, mask = cases[name]
        cases[name] = image, Mask(spoil(mask.voxels), mask.geometry)
    workspace = prepared(labelled_folder(tmp_path, cases))
    case_queue, served = CaseQueue(workspace), []
    for _ in cases:
        served.append((case := case_queue.next_case("review")).id)
        assert np.array_equal(case_queue.first_look(case, "", "auto", 0.5).voxels, cases[case.id][1].voxels)
        workspace.submit(case, cases[case.id][1], FINAL, "reviewer", {})
    assert set(served[:2]) == {"f3", "f6"} and sorted(served) == sorted(cases)


def test_working_ahead_follows_a_new_version_but_leaves_what_a_reader_has_open(tmp_path, monkeypatch):
    for name in range(3):
        write_image(sonogram(name)[0], tmp_path / f"{name}.png")
    workspace = Workspace(tmp_path)
    workspace.refresh()
    keen, held, _ = cases = workspace.cases.all()
    workspace.proposals.make(keen, sensitivity=0.9)
    presegmenter = Presegmenter(workspace)
    presegmenter.work(presegmenter.pending(), seconds=600)
    assert [workspace.labels.get(case, PROPOSAL).info["sensitivity"] for case in cases] == [0.9, 0.5, 0.5]
    workspace.cases.hand_out(held)
    monkeypatch.setattr(workspace.models.named("brn").segmenter, "fingerprint", "newer")
    assert {case.id for case in presegmenter.pending()} == {"0", "2"}
