"""The whole loop, through the real server, the Slicer plugin's client and Slicer's mask logic."""

import json
import math
from dataclasses import dataclass, field

import numpy as np
import pytest
from scipy import ndimage
from scipy.spatial import KDTree

from lungseg_app.imaging.dicom_writer import write_series
from lungseg_app.imaging.files import write_image
from lungseg_app.imaging.labels import read_mask
from lungseg_app.store.folder import discover
from tests.support.images import dice, restored, shipped, sonogram, world_points
from tests.support.server import WITHOUT_BFLOAT16, serving
from tests.support.slicer_scene import SlicerScene

FAINTEST = 0.3


@dataclass
class Retrained:
    """``cases`` holds each one's first proposal, its correction, and the new version's proposal.

    ``rises`` are how much surer the new version is of each of its false marks than the old one was.
    """

    best_metric: float
    cases: list = field(default_factory=list)
    rises: list = field(default_factory=list)

    def gain(self, judged=lambda marked, _edited: marked):
        return np.mean([dice(judged(new, edited), edited) - dice(old, edited) for old, edited, new in self.cases])


def write_cases(folder):
    """Gives their true masks."""
    folder.mkdir()
    flipped = restored(1, lambda v: v[::-1, ::-1], np.diag([-1, -1, 1, 1]), (0, 0, 0))
    sagittal = restored(2, np.transpose, np.eye(4)[:, [2, 1, 0, 3]], (9, -14, 21))
    oblique = restored(3, lambda v: v[:, :, ::-1], np.diag([1, 1, -1, 1]), (15, 8, -10))
    write_image(flipped[0], folder / "flipped.visit1.nii.gz")
    write_image(sagittal[0], folder / "sagittal.nrrd")
    write_series(oblique[0], folder / "oblique", "P3")
    write_image(sonogram(0)[0], folder / "still é.png")
    write_image(sonogram(1, frames=6)[0], folder / "clip.nrrd")
    masks = (flipped[1], sagittal[1], oblique[1], sonogram(0)[1], sonogram(1, frames=6)[1])
    return dict(zip(("flipped.visit1", "sagittal", "oblique", "still é", "clip"), masks, strict=True))


def overlap_in_space(first, second):
    """Dice by position in the patient, whatever the grids."""
    ours, theirs = world_points(first), world_points(second)
    return 2 * (KDTree(theirs).query(ours)[0] < 0.05).sum() / (len(ours) + len(theirs))


def segment(server, scene, case, model="auto"):
    file, params = server.client.infer(model, case, {"result_extension": ".nrrd", "result_dtype": "uint8"})
    [label] = params["label_names"]
    scene.take_result(file, [label])
    return label, params


def false_marks(server, case, model, label):
    """With their scores, also those that the default sensitivity only just leaves out."""
    params = {"params": json.dumps({"sensitivity": 1 - FAINTEST})}
    lesions = server.call("POST", f"/infer/{model}", params={"image": case, "output": "json"}, data=params).json()[
        "lesions"
    ]
    marks = {(lesion["k"], lesion["j"], lesion["i"]): lesion["confidence"] or 0 for lesion in lesions}
    score = shipped(model).calibration.score
    return {point: score(confidence) or FAINTEST for point, confidence in marks.items() if not label[point]}


WAYS = [("lungseg", ".nii.gz", {}), ("monailabel", ".seg.nrrd", WITHOUT_BFLOAT16)]


@pytest.fixture(scope="module", params=WAYS, ids=lambda way: way[0])
def retrained(request, tmp_path_factory):
    """Propose, correct, retrain and propose again. Gives what came of each model's run."""
    (launcher, ending, settings), tmp_path, results = request.param, tmp_path_factory.mktemp("loop"), {}
    truths = write_cases(tmp_path / "studies")
    with serving(tmp_path / "studies", launcher, settings=settings) as server:
        client = server.client
        assert not client.auth_enabled() and not client.train_status(check_if_running=True)
        info = client.info()
        assert info["labels"] == ["subpleural_lesion", "nodule"] and "config" not in info
        assert list(info["models"])[:3] == ["auto", "brn", "wi_unetpp"] and list(info["trainers"]) == [
            "brn",
            "wi_unetpp",
        ]

        opened = {}
        for strategy in ("diversity", "random", "diversity", "diversity", "random"):
            sample = client.next_sample(strategy, {})
            case, download = sample["id"], tmp_path / sample["name"]
            download.write_bytes(server.call("GET", "/datastore/image", params={"image": case}).content)
            scene = SlicerScene(download, info["labels"])
            label, params = segment(server, scene, case)
            proposal = scene.segment(label)
            assert (
                label == ("subpleural_lesion" if case in ("still é", "clip") else "nodule") and params["version"] == 0
            )
            assert overlap_in_space(proposal, truths[case]) > 0.75, case

            # This reader draws wider than the model, and the model is to learn that.
            reach = (1, 3, 3) if label == "nodule" else (1, 11, 11)
            scene.paint(label, ndimage.maximum_filter(proposal.voxels, reach))
            edited = scene.segment(label)
            file = tmp_path / f"label{ending}"
            client.save_label(case, str(file), params=scene.save(file))
            [source] = [source for source in discover(server.studies).sources if source.id == case]
            [mirror] = (server.studies / "labels/final").glob(f"{case}.*")
            assert overlap_in_space(read_mask(mirror, source.read()), edited) == 1, case
            opened[case] = scene, proposal.voxels.copy(), edited.voxels.copy()
        assert set(opened) == set(truths) and client.next_sample("random", {}) == {}

        for model, cases in (("brn", ("still é", "clip")), ("wi_unetpp", ("flipped.visit1", "sagittal", "oblique"))):
            earlier = {case: false_marks(server, case, model, opened[case][2]) for case in cases}
            client.train_start(model, {"minutes": 10, "steps": 25})
            assert client.train_status(check_if_running=True)
            status = server.training_ended()
            assert status["status"] == "DONE" and "too few cases" in status["outcome"], status
            assert server.call("POST", f"/versions/{model}/promote?version=1").ok
            name, stats = next(iter(client.info()["train_stats"].items()))
            assert (name, stats["epoch"]) == (model, stats["total_epochs"])
            results[model] = Retrained(stats["best_metric"])
            for case in cases:
                scene, proposal, edited = opened[case]
                label, params = segment(server, scene, case, model)
                assert params["version"] == 1
                results[model].cases.append((proposal, edited, scene.segment(label).voxels.copy()))
                for point, score in false_marks(server, case, model, edited).items():
                    near = (was for at, was in earlier[case].items() if math.dist(at, point) < 5)
                    results[model].rises.append(score - max(near, default=FAINTEST))
    return results


@pytest.mark.parametrize("model", ["brn", "wi_unetpp"])
def test_the_new_version_outlines_as_the_reader_does(retrained, model):
    assert retrained[model].gain(lambda marked, edited: ndimage.binary_propagation(marked & edited, mask=marked)) > 0.01


@pytest.mark.parametrize("model", ["brn", "wi_unetpp"])
def test_the_new_version_is_nearer_to_the_corrections_with_its_false_marks_counted(retrained, model):
    # Whether such a mark crosses the threshold, and so costs Dice, turns on the processor's rounding.
    assert retrained[model].gain() > 0.01 and max(retrained[model].rises, default=0) < 0.05


@pytest.mark.parametrize("model", ["brn", "wi_unetpp"])
def test_slicer_is_shown_the_new_versions_dice(retrained, model):
    assert retrained[model].best_metric > 0.5
