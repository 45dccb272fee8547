"""Which case comes next, and the work that is done ahead for it."""

from dataclasses import replace

import numpy as np
import pytest

from lungseg_app.imaging import Mask, Modality
from lungseg_app.imaging.files import write_image
from lungseg_app.labelling.presegmenting import Presegmenter
from lungseg_app.labelling.queue import CaseQueue
from lungseg_app.labelling.reader_session import ReaderSession
from lungseg_app.labelling.strategies import DEFAULT, STRATEGIES
from lungseg_app.labelling.workspace import Workspace
from lungseg_app.store import handouts
from lungseg_app.store.presegmentations import Presegmentation
from lungseg_app.store.revisions import Act
from tests.support.images import frames_image, labelled_folder, phantom, sonogram
from tests.support.labels import opened, submit


def prepared(folder):
    workspace = Workspace(folder)
    Presegmenter(workspace).finish()
    return workspace


def test_the_frames_of_one_clip_are_not_served_in_a_row(tmp_path):
    for number, frame in enumerate(sonogram(1, frames=12)[0].voxels):
        write_image(frames_image(frame[None]), tmp_path / f"clip{number}.png")
    for seed in range(2, 8):
        write_image(sonogram(seed)[0], tmp_path / f"other{seed}.png")
    case_queue = CaseQueue(prepared(tmp_path))
    assert sum(case_queue.next_case(DEFAULT, "ann").id.startswith("clip") for _ in range(6)) == 1


def test_scans_of_one_phantom_are_not_served_in_a_row(tmp_path):
    image = phantom()[0]
    for number, noise in enumerate(np.random.default_rng(0).integers(-40, 40, (6, *image.voxels.shape), np.int16)):
        write_image(replace(image, voxels=image.voxels + noise), tmp_path / f"same{number}.nrrd")
    for seed in (1, 2):
        write_image(phantom(seed=seed)[0], tmp_path / f"other{seed}.nrrd")
    case_queue = CaseQueue(prepared(tmp_path))
    assert sum(case_queue.next_case(DEFAULT, "ann").id.startswith("same") for _ in range(3)) == 1


@pytest.mark.parametrize("seed", range(10))
def test_each_kind_of_case_is_served_before_any_twice_however_common_or_uncertain(seed):
    rng = np.random.default_rng(seed)
    centres, kinds = rng.normal(size=(5, 30)), np.repeat(range(5), rng.permutation([200, 80, 20, 10, 5]))
    cases = {Presegmentation("", 1 / (1 + kind), centres[kind] + rng.normal(0, 0.05, 30)): kind for kind in kinds}
    waiting, done = list(cases), []
    for _ in centres:
        done.append(waiting.pop(STRATEGIES[DEFAULT].rule(waiting, done, rng)))
    assert sorted(cases[case] for case in done) == list(range(5))


def test_each_strategy_can_be_limited_to_a_modality(tmp_path):
    labelled_folder(tmp_path, {"ct-done": phantom(seed=1), "us-done": sonogram(1)})
    write_image(phantom()[0], tmp_path / "ct.nrrd")
    write_image(sonogram()[0], tmp_path / "us.png")
    case_queue = CaseQueue(prepared(tmp_path))
    for name, strategy in STRATEGIES.items():
        for modality in Modality:
            case = case_queue.next_case(name, "ann", modality=modality)
            assert case.modality is modality and case.id.endswith("done") == strategy.reopens


def test_review_serves_the_spoiled_labels_first_and_each_label_once(tmp_path):
    cases = {f"f{seed}": sonogram(seed) for seed in range(10)}
    for name, spoil in (("f3", np.zeros_like), ("f6", lambda voxels: np.roll(voxels, 70, axis=1))):
        image, mask = cases[name]
        cases[name] = image, Mask(spoil(mask.voxels), mask.geometry)
    workspace = prepared(labelled_folder(tmp_path, cases))
    case_queue, served = CaseQueue(workspace), []
    for _ in cases:
        served.append((case := case_queue.next_case("review", "rev")).id)
        assert np.array_equal(
            ReaderSession(workspace, case.id, "rev").first_look("auto", 0.5).voxels, cases[case.id][1].voxels
        )
        submit(workspace, case.id, cases[case.id][1], "rev", started_from=workspace.labels.standing(case).label.number)
    assert set(served[:2]) == {"f3", "f6"} and sorted(served) == sorted(cases)


def stills(folder, count):
    for seed in range(count):
        write_image(sonogram(seed)[0], folder / f"{seed}.png")
    return (workspace := opened(folder)), CaseQueue(workspace)


def test_working_ahead_follows_a_new_version_and_a_readers_clicks_keep_their_starting_mask(tmp_path, monkeypatch):
    workspace, _ = stills(tmp_path, 3)
    presegmenter = Presegmenter(workspace)
    assert presegmenter.work(presegmenter.pending(), seconds=600) == 3 and not presegmenter.pending()
    assert not ReaderSession(workspace, "0", "ann").first_look("auto", 0).voxels.any()
    monkeypatch.setattr(workspace.models.named("brn").segmenter, "fingerprint", "newer")
    assert presegmenter.work(presegmenter.pending(), seconds=600) == 3
    assert {record.proposal.maker.weights for _, record in workspace.labels.records()} == {"newer"}
    assert not ReaderSession(workspace, "0", "ann").starting_mask().voxels.any()
    assert ReaderSession(workspace, "0", "bob").starting_mask().voxels.any()


def test_a_held_case_goes_to_nobody_else_and_to_its_holder_last_until_the_hold_runs_out(tmp_path, monkeypatch):
    workspace, queue = stills(tmp_path, 4)
    Presegmenter(workspace).finish()
    order = [queue.next_case(DEFAULT, "ann").id for _ in range(4)]
    assert sorted(order) == list("0123")
    assert [queue.next_case("random", "ann").id for _ in range(2)] == order[:2]
    assert queue.next_case("random", "bob") is None
    assert queue.held_by_others("random", "bob") == {name: {"ann"} for name in order}
    monkeypatch.setattr(handouts, "HOLD_SECONDS", 0)
    assert queue.next_case(DEFAULT, "bob").id == order[0] and not workspace.labels.counting()


def test_a_skip_frees_a_case_and_sends_it_to_the_back(tmp_path, monkeypatch):
    workspace, queue = stills(tmp_path, 3)
    workspace.handouts.hold(workspace.cases.get("1"), "ann")
    workspace.handouts.release(workspace.cases.get("1"), "ann", skipped=True)
    assert [queue.next_case("random", "bob").id for _ in range(3)][2] == "1"
    monkeypatch.setattr(handouts, "HOLD_SECONDS", 0)
    assert {queue.next_case("random", "bob").id for _ in range(20)} == {"0", "2"}


@pytest.mark.parametrize("then", ["skips", "submits it unchanged", "stays away"])
def test_a_flagged_case_goes_first_to_its_reader_and_then_to_anyone(tmp_path, monkeypatch, then):
    workspace, queue = stills(tmp_path, 3)
    case, mask = workspace.cases.get("1"), sonogram(1)[1]
    workspace.decide(case, Act.FLAG, submit(workspace, "1", mask, "ann").number, "rev", "too wide")
    assert case not in [queue.next_case("random", "bob") for _ in range(4)]
    if then == "stays away":
        monkeypatch.setattr(handouts, "HOLD_SECONDS", 0)
        assert case in [queue.next_case("random", "cat") for _ in range(40)]
        return
    assert queue.next_case(DEFAULT, "ann") == case and queue.next_case("random", "cat") is None
    workspace.handouts.release(case, "ann", skipped=True) if then == "skips" else submit(workspace, "1", mask, "ann")
    assert queue.next_case("random", "cat") == case


def test_review_serves_disputes_first_and_approved_labels_last(tmp_path):
    workspace, queue = stills(tmp_path, 3)
    readings = [submit(workspace, str(seed), sonogram(seed)[1], "ann") for seed in range(3)]
    workspace.decide(workspace.cases.get("0"), Act.APPROVE, readings[0].number, "rev")
    submit(workspace, "2", sonogram(2)[1], "bob")
    assert [queue.next_case("review", "rev").id for _ in range(3)] == ["2", "1", "0"]
