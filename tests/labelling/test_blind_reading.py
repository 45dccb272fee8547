"""A reader study's rules, and the agreement between its readers."""

import json
from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest

from lungseg_app.errors import ConflictError
from lungseg_app.imaging import Geometry, Mask
from lungseg_app.imaging.files import write_image
from lungseg_app.imaging.labels import write_mask
from lungseg_app.labelling.adjudication import Adjudication
from lungseg_app.labelling.panel import MAJORITY
from lungseg_app.labelling.queue import CaseQueue
from lungseg_app.measurements.records import LesionRecord
from lungseg_app.store.revisions import Act
from lungseg_app.store.users import User
from tests.support.images import dice, frames_image, noise_ct, sonogram
from tests.support.labels import opened, submit

GRID = Geometry.upright((12, 48, 48), (2.0, 1.0, 1.0))
READERS = ("ann", "bob", "cy")


def boxes(*sides):
    """One after another along the diagonal. A side of 0 leaves its box out."""
    mask = Mask.empty(GRID)
    for number, side in enumerate(sides):
        mask.voxels[3:8, 2 + 15 * number : 2 + 15 * number + side, 3 + 15 * number : 3 + 15 * number + side] = True
    return mask


def study(folder, cases=1, **settings):
    for number in range(cases):
        write_image(noise_ct(GRID, number), folder / f"{number}.nrrd")
    (workspace := opened(folder)).blind_reading.configure("boss", **{"readers": 3} | settings)
    return workspace


def state(workspace, name="0"):
    return workspace.labels.standing(workspace.cases.get(name)).state


@pytest.mark.parametrize(
    ("readings", "outcome"),
    [
        (((10, 6), (11, 6), (12, 7)), "agreed"),
        (((), (), ()), "agreed"),
        (((12, 2), (12, 2), (12, 0)), "disputed"),
        (((12, 3), (12, 3), (12, 6)), "disputed"),
    ],
    ids=["alike", "all healthy", "a small lesion missed", "a small lesion drawn wide"],
)
def test_readers_agree_only_if_they_do_on_every_lesion(tmp_path, readings, outcome):
    workspace = study(tmp_path)
    for reader, sides in zip(READERS, readings, strict=True):
        assert state(workspace) in ("unread", "in study") and not workspace.dataset().cases
        # A reader who submits again is still one reader.
        for _ in range(1 + (reader != "cy")):
            submit(workspace, "0", boxes(*sides), reader)
    assert state(opened(tmp_path)) == outcome
    label = workspace.label(workspace.cases.get("0"))
    assert np.array_equal(label.voxels, boxes(*readings[1]).voxels) if outcome == "agreed" else not label


def test_as_many_readers_hold_a_case_as_it_needs_and_none_gets_it_twice(tmp_path):
    queue = CaseQueue(workspace := study(tmp_path, 2, readers=2))
    first, second, third = (queue.next_case("random", reader).id for reader in READERS)
    assert first == second != third
    submit(workspace, first, boxes(8), "ann")
    assert queue.next_case("random", "ann").id == third and not queue.next_case("random", "dee")
    submit(workspace, third, boxes(8), "ann")
    assert not queue.next_case("random", "ann")


def test_disputes_are_served_worst_first_until_they_are_settled(tmp_path):
    queue = CaseQueue(workspace := study(tmp_path, 3, readers=2))
    for name, side in (("0", 8), ("1", 0), ("2", 5)):
        submit(workspace, name, boxes(12, 12), "ann")
        submit(workspace, name, boxes(12, side), "bob")
    for name in "120":
        case = queue.next_case("review", "rev")
        assert case.id == name
        seen = (adjudication := Adjudication(workspace, case)).overview()["seen"]
        with pytest.raises(ConflictError, match="has changed"):
            adjudication.settle([0, 0], seen - 1, User("rev", "reviewer"), as_draft=False)
        adjudication.settle([MAJORITY, 0], seen, User("rev", "reviewer"), as_draft=False)
        assert state(workspace, name) == "approved" and np.array_equal(
            workspace.label(case).voxels, boxes(12, 12).voxels
        )


def test_a_late_reader_overrules_neither_a_consensus_nor_an_open_dispute(tmp_path):
    workspace = study(tmp_path, 2, readers=2)
    for name, side in (("0", 12), ("1", 0)):
        submit(workspace, name, boxes(12), "ann")
        submit(workspace, name, boxes(side), "bob")
        label = workspace.labels.standing(case := workspace.cases.get(name)).label
        submit(workspace, name, boxes(5), "cy", started_from=label and label.number)
        assert state(workspace, name) == "disputed" and workspace.labels.standing(case).label == label


def test_a_clips_consensus_has_the_frames_that_all_checked(tmp_path):
    image, truth = sonogram(1, frames=6)
    write_image(frames_image(image.voxels), tmp_path / "clip.nrrd")
    workspace = study(tmp_path, 0, readers=2)
    submit(workspace, "clip", replace(truth, frames=(0, 1, 2)), "ann")
    submit(workspace, "clip", replace(truth, frames=(1, 2, 5)), "bob")
    assert workspace.label(workspace.cases.get("clip")).frames == (1, 2)


def test_a_file_cannot_cut_a_blind_reading_short_and_fewer_readers_complete_it(tmp_path):
    workspace = study(tmp_path)
    for reader in READERS[:2]:
        submit(workspace, "0", boxes(9), reader)
    (file := tmp_path / "labels/final/0.nrrd").parent.mkdir(parents=True, exist_ok=True)
    write_mask(boxes(4), file)
    workspace.refresh()
    assert state(workspace) == "in study" and "read blind" in workspace.problems()[0]
    file.unlink()
    workspace.blind_reading.configure("boss", readers=2)
    assert state(workspace) == "agreed"


def test_earlier_labels_stay_outside_a_study_until_they_are_read_again(tmp_path, lungseg):
    submit(study(tmp_path, readers=1), "0", boxes(9))
    out = lungseg("study", tmp_path, "--readers", 2)[1]
    assert "not part of it: 1 case" in out and "Too few people can sign in" in out and "Cases: 1 read" in out
    assert "Cases: 1 unread" in lungseg("study", tmp_path, "--reread")[1]
    workspace = opened(tmp_path)
    assert not workspace.labels.record(workspace.cases.get("0"), "bob").revisions


def test_nothing_changes_a_locked_study(tmp_path, lungseg):
    workspace = study(tmp_path, readers=2)
    first = submit(workspace, "0", boxes(9), "ann")
    assert "1 in study" in lungseg("study", tmp_path, "--lock")[2]
    submit(workspace, "0", boxes(9), "bob")
    assert lungseg("study", tmp_path, "--lock")[0] == 0 and "unlock it" in lungseg("study", tmp_path, "--readers", 3)[2]
    with pytest.raises(ConflictError, match="locked"):
        submit(workspace, "0", boxes(3), "rev", "reviewer", approves=True)
    with pytest.raises(ConflictError, match="locked"):
        workspace.decide(case := workspace.cases.get("0"), Act.CHOOSE, first.number, "rev")
    write_mask(boxes(4), tmp_path / "labels/final/0.nrrd")
    workspace.refresh()
    assert "locked" in workspace.problems()[0] and workspace.label(case).voxels.sum() == 5 * 81
    assert lungseg("study", tmp_path, "--unlock")[0] == 0 and workspace.decide(case, Act.CHOOSE, first.number, "rev")


def test_agreement_is_by_pair_of_readers_with_the_model_as_one_more(tmp_path, lungseg):
    workspace, rng, dices = study(tmp_path, 6), np.random.default_rng(0), []
    for name in "01234":
        side = int(rng.integers(5, 10))
        masks = [boxes(side, 5), boxes(side + 2, 5), boxes(side, 0)]
        for reader, mask in zip(READERS, masks, strict=True):
            margin = "smooth" if name in ("01" if reader == "ann" else "012") else "spiculated"
            submit(workspace, name, mask, reader, lesions=(LesionRecord(1, (5, 4, 5), 2, {"margin": margin}),))
        dices.append(np.mean([dice(a.voxels, b.voxels) for a, b in combinations(masks, 2)]))
    submit(workspace, "5", boxes(9), "ann")
    status, out, _ = lungseg("agreement", tmp_path, "--json")
    found = json.loads(out)
    pairs = {tuple(pair["readers"]): pair for pair in found["pairs"]}
    assert status == 0 and found["dice"] == pytest.approx(np.mean(dices)) and found["cases"] == 5
    assert list(pairs) == [*combinations(READERS, 2), *((reader, "wi_unetpp v0") for reader in READERS)]
    wider, fewer = pairs["ann", "bob"], pairs["ann", "cy"]
    assert (wider["both"], wider["alone"], fewer["both"], fewer["alone"]) == (10, [0, 0], 5, [5, 0])
    assert wider["size_limits"]["bias"]["high"] < 0 == fewer["size_limits"]["bias"]["mean"]
    assert (
        fewer["size_icc"]["mean"] == 1 > wider["size_icc"]["mean"]
        and wider["assd"]["mean"] > fewer["assd"]["mean"] == 0
    )
    assert wider["attributes"]["margin"]["kappa"]["mean"] == pytest.approx((0.8 - 0.48) / 0.52)
    text = lungseg("agreement", tmp_path)[1]
    assert f"Dice {np.mean(dices):.3f}, over 5 cases" in text and "have submitted: 1 case" in text


def test_a_correction_of_anothers_mask_is_no_second_opinion(tmp_path, lungseg):
    workspace = study(tmp_path, 2, readers=1)
    submit(workspace, "0", boxes(9), "bob", started_from=submit(workspace, "0", boxes(8), "ann").number)
    assert json.loads(lungseg("agreement", tmp_path, "--json")[1])["dice"] is None
    submit(workspace, "1", boxes(8), "ann")
    submit(workspace, "1", boxes(4), "bob")
    assert json.loads(lungseg("agreement", tmp_path, "--json")[1])["dice"] == pytest.approx(0.4)
