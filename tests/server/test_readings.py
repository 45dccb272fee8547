"""Whose label counts, and which frames, through the requests that Slicer and scripts send."""

import shutil
from dataclasses import replace
from itertools import count

import numpy as np
import pytest

from lungseg_app.imaging.files import read_image, write_image
from lungseg_app.imaging.labels import read_mask, write_mask
from lungseg_app.models.weights import SHIPPED
from lungseg_app.store.users import Users
from tests.support.images import SAMPLES, frames_image, labelled_folder, phantom, sonogram
from tests.support.labels import opened
from tests.support.reader import Reader
from tests.support.server import plugin, serving

IN_LESION = [172, 69]
_numbers = count(1)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    (folder := tmp_path_factory.mktemp("readings") / "studies").mkdir()
    users, roles = Users(opened(folder).database), {"ann": "annotator", "bob": "annotator", "rev": "admin"}
    secrets = {name: users.add(name, role) for name, role in roles.items()}
    with serving(folder) as running:
        running.secrets = secrets
        yield running


@pytest.fixture
def readers(server, tmp_path):
    """Gives two annotators and a reviewer at a new case. It is hidden afterwards, so that no other test gets it."""
    made = []

    def at(image=None):
        write_image(image or sonogram()[0], server.studies / f"{(case := f'case{next(_numbers)}')}.nrrd")
        made.extend(Reader(server, name, case, tmp_path) for name in server.secrets)
        return made[-3:]

    yield at
    for reviewer in made[2::3]:
        reviewer.call("DELETE", "/datastore/image", id=reviewer.case)


@pytest.fixture
def clip():
    return read_image(SAMPLES / "us-clip.nrrd")


def dabbed(voxels, *frames):
    voxels = voxels.copy()
    voxels[list(frames), 200:210, 100:110] = True
    return voxels


def trained_on(reader):
    return next(
        (case.read()[1] for case in opened(reader.server.studies).dataset().cases if case.id == reader.case), None
    )


def test_a_second_reader_is_kept_and_told_whose_label_counts(readers, clip):
    ann, bob, _ = readers(clip)
    first, second = (dabbed(reader.infer(sensitivity=0), *frames) for reader, frames in ((ann, (2, 3, 4)), (bob, (8,))))
    assert ann.submit(first)["state"] == "read"
    reply = bob.submit(second)
    assert (reply["state"], reply["checked_frames"]) == ("disputed", [8]) and "label of ann" in reply["message"]
    assert trained_on(ann).frames == (2, 3, 4) and np.array_equal(trained_on(ann).voxels, first)
    assert np.array_equal(bob.download(revision=reply["revision"]).voxels, second)
    reply = bob.submit(dabbed(bob.infer("submitted"), 8))
    assert (reply["state"], reply["checked_frames"]) == ("read", [2, 3, 4, 8]) and "3-5, 9 of 12" in reply["message"]


def test_a_held_case_is_not_handed_to_another_who_is_told_its_holder_by_name(readers):
    ann, bob, _ = readers()
    assert ann.client.next_sample("random", {})["id"] == ann.case and bob.client.next_sample("random", {}) == {}
    assert bob.call("GET", "/datastore/image/info").json()["held_by"] == ["ann"]
    assert bob.call("POST", "/dashboard/next").json()["message"] == "Every other case is with ann."


def test_every_route_gives_a_reviewers_edit_and_an_annotator_cannot_replace_it(readers):
    ann, bob, rev = readers()
    ann.submit(drawn := ann.infer())
    assert rev.note("final", "approved").ok
    assert rev.submit(edit := dabbed(drawn, 0), "version_1")["state"] == "approved"
    reply = bob.submit(np.zeros_like(bob.infer("submitted")))
    assert reply["state"] == "disputed" and "rev has approved" in reply["message"]
    [listed] = rev.call("GET", "/datastore/", output="train").json()
    files = (listed["label"], f"labels/final/{ann.case}.nrrd")
    for mask in (ann.download(), trained_on(ann), *(read_mask(ann.server.studies / f, ann.image) for f in files)):
        assert np.array_equal(mask.voxels, edit)
    report = ann.call("GET", "/report").text
    assert "Approved by rev" in report and "Disputed by bob" in report


def test_a_flag_takes_the_label_out_and_returns_it_to_its_reader_until_the_mask_changes(readers):
    ann, bob, rev = readers()
    number = ann.submit(drawn := dabbed(ann.infer(), 0))["revision"]
    assert rev.note("final", "flagged", "too wide").ok
    assert not (trained_on(ann) or ann.download() or rev.call("GET", "/datastore/", output="train").json())
    assert not list(ann.server.studies.glob(f"labels/final/{ann.case}.*")) and rev.download()
    assert [study["00081030"]["Value"] for study in ann.call("GET", "/dicomweb/studies").json()] == [["Flagged"]]
    assert ann.call("GET", "/datastore/").json()["completed"] == 0 and bob.client.next_sample("random", {}) == {}
    assert "flagged by rev: too wide" in ann.client.next_sample("diversity", {})["PatientID"]
    assert np.array_equal(ann.infer(), drawn)
    reply = ann.submit(drawn)
    assert reply["state"] == "flagged" and "too wide" in reply["message"]
    assert rev.call("POST", "/datastore/label/restore", revision=number).ok and ann.history()["state"] == "flagged"
    assert ann.submit(np.roll(drawn, 1, 2))["state"] == "read"
    steps = [(row["author"], row["act"]) for row in ann.history()["revisions"]]
    assert steps == [("ann", "read"), ("rev", "flagged"), ("ann", "read"), ("rev", "restored"), ("ann", "read")]


def test_a_flag_on_final_holds_after_an_edit_and_the_reviewer_resending_it_changes_nothing(readers):
    ann, _, rev = readers()
    ann.submit(drawn := ann.infer())
    rev.submit(dabbed(drawn, 0), "version_1")
    assert rev.note("final", "flagged").ok and ann.history()["state"] == "flagged"
    assert rev.note("version_1", "approved").ok and rev.note("final", "flagged").ok
    assert ann.history()["state"] == "approved"


def test_a_reviewer_cannot_approve_a_label_that_changed_after_they_loaded_it(readers):
    ann, _, rev = readers()
    ann.submit(drawn := ann.infer())
    rev.download()
    ann.submit(dabbed(drawn, 0))
    assert rev.note("final", "approved").status_code == 409 and ann.history()["state"] == "read"
    assert rev.download() and rev.note("final", "approved").ok and ann.history()["state"] == "approved"


def test_a_report_and_a_promotion_change_neither_the_checked_frames_nor_the_credit(readers, clip, tmp_path):
    ann, bob, rev = readers(clip)
    blank, workspace = ann.infer(sensitivity=0), opened(ann.server.studies)
    workspace.versions.add("brn", shutil.copytree(SHIPPED / "brn", tmp_path / "copy"), 0, "a copy")
    assert rev.call("POST", "/versions/brn/promote", version=1).ok and "brn v1" in bob.call("GET", "/report").text
    assert bob.infer().any() and bob.reply["version"] == 1
    assert ann.submit(dabbed(blank, 5))["checked_frames"] == [5]
    assert [row["proposed_by"] for row in ann.history()["revisions"]] == ["brn v0"]


def test_frames_that_a_click_was_carried_to_are_not_checked(readers, clip):
    ann, *_ = readers(clip)
    ann.infer(sensitivity=0)
    clicked = ann.infer("click", foreground=[[*IN_LESION, 1]])
    assert clicked.any(axis=(1, 2)).sum() > 6 and ann.submit(clicked)["checked_frames"] == [1]
    assert len(list(opened(ann.server.studies).models.named("brn").segmenter.examples(clip, trained_on(ann)))) == 1
    assert [(row["clicks"], row["checked"]) for row in ann.history()["revisions"]] == [(1, "2")]


def test_a_click_leaves_frames_that_the_reader_erased_or_had_checked(readers, clip):
    ann, *_ = readers(clip)
    erased = ann.infer() & (np.arange(12) < 4)[:, None, None]
    clicked = ann.infer("click", erased, foreground=[[*IN_LESION, 5]])
    assert np.flatnonzero(clicked.any(axis=(1, 2))).tolist() == [0, 1, 2, 3, 5]
    assert ann.submit(clicked)["checked_frames"] == [5]
    assert np.array_equal(ann.infer("click", foreground=[[*IN_LESION, 6]])[5], clicked[5])


@pytest.mark.parametrize(("kept", "checked"), [([0], [0]), ([], list(range(12))), (list(range(12)), list(range(12)))])
def test_without_a_frame_that_was_worked_in_the_marked_ones_are_checked(readers, clip, kept, checked):
    ann, *_ = readers(clip)
    assert ann.submit(ann.infer() & np.isin(range(12), kept)[:, None, None])["checked_frames"] == checked


@pytest.mark.parametrize("way", ["http", "folder"])
def test_a_label_that_comes_back_with_its_header_has_its_edited_frame_checked_too(readers, clip, way):
    ann, bob, _ = readers(clip)
    ann.submit(dabbed(ann.infer(), 3))
    path = ann.server.studies / f"labels/final/{ann.case}.nrrd"
    label = bob.download() if way == "http" else read_mask(path, clip)
    edited = replace(label, voxels=dabbed(label.voxels, 8))
    bob.submit(edited) if way == "http" else write_mask(edited, path)
    assert label.frames == (3,) and trained_on(ann).frames == (3, 8)


def test_a_script_can_say_what_it_started_from_and_checked(readers, clip):
    ann, bob, _ = readers(clip)
    number = ann.submit(drawn := ann.infer())["revision"]
    reply = bob.submit(drawn, started_from=number, checked_frames=[7, 2])
    assert (reply["state"], reply["checked_frames"]) == ("read", [2, 7])
    for params, cause in (
        ({"checked_frames": [12]}, "0 to 11"),
        ({"checked_frames": []}, "no frame"),
        ({"started_from": 1 << 70}, "no revision"),
    ):
        with pytest.raises(plugin.MONAILabelClientException, match=cause):
            bob.submit(drawn, **params)


@pytest.mark.parametrize("given", ["image", "mask"])
def test_looking_at_a_replaced_image_does_not_let_the_old_mask_land_on_it(readers, given):
    ann, *_ = readers()
    assert ann.call("GET", "/datastore/image").ok if given == "image" else ann.infer().any()
    write_image(frames_image(ann.image.voxels[:, :, ::-1]), ann.server.studies / f"{ann.case}.nrrd")
    for method, path in (("HEAD", "/datastore/image"), ("GET", "/datastore/image/info"), ("GET", "/report")):
        assert ann.call(method, path).ok
    with pytest.raises(plugin.MONAILabelClientException, match="replaced after you opened it"):
        ann.submit(sonogram()[1])
    assert ann.call("GET", "/datastore/image").ok and ann.submit(sonogram()[1])["state"] == "read"


def test_a_carried_outline_says_where_it_came_from(readers, server):
    image, truth = phantom()
    labelled_folder(server.studies, {"first": (image, truth)})
    ann, _, rev = readers(replace(image, voxels=image.voxels + np.int16(1)))
    (server.studies / "cases.csv").write_text(f"id,phantom\nfirst,P\n{ann.case},P\n")
    assert ann.call("GET", "/datastore/").ok and np.array_equal(ann.infer(), truth.voxels)
    assert (ann.reply["model"], ann.reply["version"], ann.reply["carried_from"]) == ("carried", None, "first")
    assert "carried from first" in ann.client.next_sample("random", {})["PatientID"]
    rev.call("DELETE", "/datastore/image", id="first")
