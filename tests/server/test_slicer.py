"""Clicks, scribbles, reopening and review, with the requests that Slicer's two stock modules send."""

import sys

import numpy as np
import pytest

from lungseg_app.imaging.components import deepest, size, start
from lungseg_app.imaging.files import write_image
from lungseg_app.imaging.labels import read_mask
from lungseg_app.labelling.workspace import Workspace
from tests.support.images import dice, largest_part, phantom, sonogram
from tests.support.server import PLUGINS, plugin, serving
from tests.support.slicer_scene import SlicerScene

CASES = {"scan": phantom, "frame": sonogram}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("slicer") / "studies"
    folder.mkdir()
    write_image(phantom()[0], folder / "scan.nii.gz")
    write_image(sonogram()[0], folder / "frame.png")
    with serving(folder) as running:
        yield running


def opened(server, case):
    """As after Next Sample: the image is loaded, and the first model has run."""
    scene = SlicerScene(
        server.call("GET", "/datastore/image/info", params={"image": case}).json()["path"],
        server.client.info()["labels"],
    )
    file, params = server.client.infer("auto", case, {})
    [label] = params["label_names"]
    scene.take_result(file, [label])
    return scene, label


def ijk(index):
    return np.asarray(index)[::-1].tolist()


@pytest.mark.parametrize("case", CASES)
def test_clicks_and_a_box_replace_the_segment_and_keep_the_other_lesions(server, case):
    image, truth = CASES[case]()
    assert server.client.info()["models"]["click"]["type"] == "deepgrow"
    scene, label = opened(server, case)
    proposal = scene.segment(label).voxels
    window, part = largest_part(proposal)
    point = ijk(start(window) + deepest(part, image.spacing_in_frames))

    def click(**params):
        scene.take_result(server.client.infer("click", case, {"label": label, **params})[0], [label])
        return scene.segment(label).voxels

    others = proposal.copy()
    others[window] &= ~part
    assert np.array_equal(click(foreground=[], background=[point]), others)
    assert np.array_equal(click(foreground=[point], background=[]), proposal)
    reversed_pairs = np.ravel([ijk(start(window) + size(window)), ijk(start(window) - 1)], order="F").tolist()
    boxed = click(foreground=[], background=[], roi=reversed_pairs)
    others[window] = False
    assert boxed[others].all() and dice(boxed, truth.voxels) > 0.8 and not np.array_equal(boxed, others)

    wrong = "nodule" if label != "nodule" else "subpleural_lesion"
    for params, cause in (
        ({"foreground": [[-3, 5, 0]]}, r"point \[-3, 5, 0\] lies outside the image"),
        ({"roi": [-9, -5, 0, 5, 0, 0]}, "box lies outside"),
        ({"foreground": [[1, 1, 0]] * 201}, "at most 200"),
        ({"label": wrong, "foreground": [point]}, f"select {label}"),
    ):
        with pytest.raises(plugin.MONAILabelClientException) as refusal:
            click(**params)
        refusal.match(cause)


@pytest.mark.parametrize("ending", [".nii.gz", ".nrrd"])
@pytest.mark.parametrize("case", CASES)
def test_scribbles_mend_near_the_strokes_and_keep_the_readers_edits(server, tmp_path, case, ending):
    image, truth = CASES[case]()
    scene, label = opened(server, case)
    edited = scene.segment(label).voxels.copy()
    window, part = largest_part(edited)
    k, j, i = start(window) + deepest(part, image.spacing_in_frames)
    edited[window] &= ~part
    edited[0, 4:9, 4:7] = True
    stroke = np.zeros_like(edited)
    stroke[k, j, i - 2 : i + 3] = True
    scene.paint(label, edited)
    scene.add_segments(["background_scribbles", "foreground_scribbles"])
    scene.paint("foreground_scribbles", stroke)

    params = scene.save(tmp_path / f"strokes{ending}") | {"roi": [], "selected_label_name": label}
    file, _ = server.client.infer("scribble", case, params, str(tmp_path / f"strokes{ending}"))
    result = read_mask(tmp_path / file, image).voxels
    assert result[edited].all() and result[stroke].all()
    assert (result & ~edited).sum() > 200 and truth.voxels[result & ~edited].mean() > 0.75


def test_a_submitted_case_reopens_with_its_label_and_the_reviewer_has_the_last_word(server, tmp_path, monkeypatch):
    image, _ = phantom()
    scene, label = opened(server, "scan")
    proposal = scene.segment(label).voxels.copy()
    edited = proposal.copy()
    edited[2, 100:104, 90:97] = True
    scene.paint(label, edited)
    server.client.save_label("scan", str(tmp_path / "a.seg.nrrd"), params=scene.save(tmp_path / "a.seg.nrrd"))

    def answer(model):
        return read_mask(tmp_path / server.client.infer(model, "scan", {})[0], image).voxels

    assert server.client.next_sample("submitted", {})["id"] == "scan"
    assert np.array_equal(opened(server, "scan")[0].segment(label).voxels, edited)
    assert np.array_equal(answer("click"), edited)
    assert np.array_equal(answer("auto"), proposal) and np.array_equal(answer("click"), proposal)
    assert np.array_equal(answer("submitted"), edited) and np.array_equal(answer("click"), edited)

    monkeypatch.setattr(sys, "path", [str(PLUGINS / "MONAILabelReviewer"), *sys.path])
    from MONAILabelReviewerLib.ImageDataController import ImageDataController

    reviewer = ImageDataController()
    reviewer.setMonaiServer(server.url)
    assert reviewer.connectToMonaiServer(server.url) and reviewer.initMetaDataProcessing()
    [data] = reviewer.getImageDataByClientId("local", isApproved=False, isFlagged=False)
    assert (data.getName(), data.getClientId()) == ("scan", "local") and data.getTimeStamp()
    file = tmp_path / data.getSegmentationFileName()
    file.write_bytes(reviewer.reuqestSegmentation("scan", "final").content)
    assert np.array_equal(read_mask(file, image).voxels, edited)

    def trained_on():
        return [case.read()[1].voxels for case in Workspace(server.studies).dataset().cases]

    def review(tag, status):
        data.updateSegmentationMetaByVerionTag(tag=tag, status=status, level="easy", approvedBy="reviewer", comment="")
        assert reviewer.updateLabelInfo("scan", tag, data.getMetaByVersionTag(tag))

    review("final", "flagged")
    assert not trained_on()
    scene.paint(label, proposal)
    tag = data.getNewVersionName()
    scene.write_segmentation(tmp_path / "b.seg.nrrd")
    (tmp_path / "b.seg.nrrd").rename(tmp_path / "b.nrrd")
    reviewer.saveLabelInMonaiServer("scan", str(tmp_path / "b.nrrd"), tag, data.obtainUpdatedParams(tag))
    review(tag, "approved")
    review("final", "approved")
    assert np.array_equal(*trained_on(), proposal)
    assert reviewer.initMetaDataProcessing() and reviewer.getReviewers() == ["reviewer"]
    assert reviewer.deleteLabelByVersionTag("scan", tag) and np.array_equal(*trained_on(), edited)
