"""The shipped ultrasound model on what is no lesion, on what is no lung, and over time."""

import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from skimage import data

from lungseg_app import api
from lungseg_app.evaluation.label_quality import label_quality
from lungseg_app.imaging import Image
from lungseg_app.imaging.components import bounds
from lungseg_app.imaging.sector import Sector
from lungseg_app.labelling.datasets import read_dataset
from lungseg_app.measurements import measure
from lungseg_app.measurements.records import LesionRecord
from lungseg_app.models import catalogue
from lungseg_app.models.correction import correct
from lungseg_app.models.nodule.enhancement import lung_window
from lungseg_app.models.prompts import Prompt
from lungseg_app.models.subpleural.anatomy import NO_ULTRASOUND, OTHER_ORGAN, pleural_line
from lungseg_app.simulators.ultrasound.other_organs import OtherOrgan
from lungseg_app.simulators.ultrasound.scene import Part
from lungseg_app.simulators.ultrasound.simulator import Simulator
from tests.support.images import dice, first_format_brn, phantom, shipped, sonogram
from tests.support.marks import not_yet


def proposed(frames, frame_ms=None):
    return shipped("brn").segment(replace(Image.of_frames(frames), frame_ms=frame_ms))


@pytest.mark.parametrize("seed", range(6))
def test_a_blank_patch_is_no_lesion(seed):
    image, _ = sonogram(seed, lesions=0)
    rows, columns = Sector.of(image).inside.shape
    for depth, grey in ((0.2, 0), (0.35, 0), (0.5, 30)):
        frames, top, left = image.voxels.copy(), int(depth * rows), int(0.41 * columns)
        frames[0, top : top + int(0.18 * rows), left : left + int(0.18 * columns)] = grey
        assert not proposed(frames).mask.voxels.any()


@pytest.fixture(scope="module")
def organs():
    return [proposed(Simulator(scene=OtherOrgan).clip((78, seed), view="fan").frames) for seed in range(20)]


def test_other_organs_are_warned_about_and_lung_is_not(organs):
    assert sum(each.warning == OTHER_ORGAN for each in organs) >= 14
    assert not any(proposed(sonogram(seed, lesions=seed % 2)[0].voxels).warning for seed in range(20))


@pytest.mark.parametrize("most", [not_yet(1, "two of the twenty are marked")])
def test_other_organs_are_left_unmarked(organs, most):
    assert sum(each.mask.voxels.any() for each in organs) <= most


def test_real_healthy_liver_is_warned_about_and_left_unmarked(real):
    cases = read_dataset(real("liver_masses_val")).where("finding=normal").cases
    proposals = [shipped("brn").segment(case.read()[0]) for case in cases]
    assert len(cases) == 27 and sum(each.mask.voxels.any() for each in proposals) <= 1
    assert {each.warning for each in proposals} == {OTHER_ORGAN}


def ct_slice():
    return (255 * lung_window(phantom()[0].voxels[10])).astype(np.uint8)


@pytest.mark.parametrize(
    "picture",
    [data.camera, data.astronaut, data.page, data.coins, lambda: np.zeros((90, 90), np.uint8), ct_slice],
)
def test_a_picture_that_is_no_ultrasound_is_warned_about(picture):
    with pytest.warns(UserWarning, match=NO_ULTRASOUND):
        api.segment(Image.of_frames([picture()]))


def test_the_pleural_line_is_found_and_depth_and_contact_are_measured_from_it():
    gaps, errors = [], []
    for seed in range(12):
        clip = Simulator().clip((79, seed), lesions=1, view="fan")
        (image, truth), pleura = clip.labelled(), np.argwhere(clip.parts[0] == Part.PLEURA)
        gaps.append(np.median([np.hypot(*(pleura - point).T).min() for point in pleural_line(image, 0)]))
        [lesion, *_] = measure(image, truth)
        deepest_point = max(np.hypot(*(pleura - point).T).min() for point in np.argwhere(truth.voxels[0])[::7])
        errors.append(abs(lesion.figures.depth / clip.pixel_mm - deepest_point))
        assert 0 < lesion.figures.pleural_contact < 1.6 * lesion.figures.long_axis
    assert np.median(gaps) < 1 and np.median(errors) < 5


@pytest.mark.parametrize("frame_ms", [20, 40, 100])
def test_a_lesion_that_lasts_is_marked_in_its_own_frames_and_a_flicker_is_not(frame_ms):
    (sick, truth), healthy, second = sonogram(1), sonogram(1, lesions=0)[0].voxels, round(1000 / frame_ms)
    assert not proposed(healthy).mask.voxels.any()

    def clip(sick_frames):
        return np.concatenate([*[healthy] * second, *[sick.voxels] * sick_frames, *[healthy] * second])

    assert not proposed(clip(second // 4), frame_ms).mask.voxels.any()
    proposal, edge = proposed(clip(second), frame_ms), second // 8
    marked = proposal.mask.voxels
    assert min(dice(frame, truth.voxels[0]) for frame in marked[second + edge : 2 * second - edge]) > 0.7
    assert not marked[: second - edge].any() and not marked[2 * second + edge :].any()
    assert [bool(marked[finding.point]) for finding in proposal.findings] == [True]


def test_a_long_clip_is_segmented_measured_and_clicked_in_memory_that_follows_its_size():
    image, _ = sonogram(1, frames=4)
    clip = replace(Image.of_frames(np.tile(image.voxels.repeat(3, 1).repeat(3, 2), (50, 1, 1))), frame_ms=20)
    model = shipped("brn")
    model.segment(image)
    tracemalloc.start()
    mask = (proposal := model.segment(clip)).mask
    [lesion] = measure(clip, mask)
    beside = (lesion.k, bounds(mask.voxels)[1].stop + 5, lesion.i)
    assert correct(model, clip, mask, Prompt(inside=(beside,))).voxels[beside]
    assert not correct(model, clip, mask, Prompt(outside=(lesion.at,))).voxels.any()
    assert label_quality(model, clip, mask, proposal) > 0.9
    astray = LesionRecord(7, beside, lesion.diameter / 2)
    assert [each.number for each in measure(clip, mask, records=[astray])] == [7]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(lesion.areas) == 200 and peak < 3 * clip.voxels.nbytes


def test_a_version_from_before_the_anatomy_marks_as_its_weights_do_and_still_warns(tmp_path):
    old, (image, _) = catalogue.load(first_format_brn(tmp_path / "v1")), sonogram()
    assert dice(old.segment(image).mask.voxels, shipped("brn").segment(image).mask.voxels) > 0.99
    assert old.segment(Image.of_frames([data.camera()])).warning == NO_ULTRASOUND
