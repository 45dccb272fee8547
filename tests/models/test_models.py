"""The shipped models, on simulated cases that they never saw."""

from dataclasses import replace

import numpy as np
import pytest

from lungseg_app.errors import InputError
from lungseg_app.evaluation.metrics import score
from lungseg_app.evaluation.reader import corrections, prompted
from lungseg_app.imaging import Geometry, Image, Mask, Modality
from lungseg_app.imaging.components import bounds, deepest, parts, start
from lungseg_app.models.prompts import Prompt, as_point
from lungseg_app.simulators.ultrasound.screen import _doppler, dress
from tests.support.images import dice, frames_image, phantom, shipped, sonogram


def ct(image, **options):
    return shipped("wi_unetpp").segment(image, **options)


def ultrasound(frames):
    return shipped("brn").segment(frames_image(frames)).mask.voxels


def test_every_nodule_is_found_with_a_confidence():
    image, truth = phantom()
    proposal = ct(image)
    scores = score(proposal.mask, truth, Modality.CT)
    assert scores.found == 3 and scores.false_marks == 0 and scores.dice > 0.9
    assert len(proposal.findings) == 3 and all(
        truth.voxels[f.point] and 0.5 < f.confidence <= 1 for f in proposal.findings
    )


def test_a_scan_without_nodules_gives_an_empty_mask():
    assert not ct(phantom(nodules=0)[0]).mask.voxels.any()


def test_sensitivity_moves_the_threshold():
    image, _ = phantom()
    assert not ct(image, sensitivity=0).findings and len(ct(image, sensitivity=0.8).findings) >= 3
    with pytest.raises(InputError, match="from 0 to 1"):
        ct(image, sensitivity=2)


def test_storage_order_and_padding_change_nothing():
    image, _ = phantom()
    expected = ct(image).mask.voxels
    voxels = image.voxels[::-1].transpose(1, 2, 0)
    geometry = Geometry(voxels.shape, (image.geometry.affine * (-1, 1, 1, 1))[:, [1, 2, 0, 3]])
    proposal = ct(Image(voxels, geometry, Modality.CT))
    assert np.array_equal(proposal.mask.voxels, expected[::-1].transpose(1, 2, 0))
    assert all(proposal.mask.voxels[finding.point] for finding in proposal.findings)
    for padding in (-2048, -3024):
        padded = image.voxels.copy()
        padded[:, :25, :25] = padded[:, -25:, -25:] = padding
        assert dice(ct(replace(image, voxels=padded)).mask.voxels, expected) > 0.99


def test_a_crop_that_is_all_lung_is_searched():
    image, truth = phantom()
    low = np.maximum(start(parts(truth.voxels)[0][0]) - 6, 0)
    window = tuple(slice(first, first + 22) for first in low)
    crop = Image(image.voxels[window], image.geometry.moved_to(low, image.voxels[window].shape), Modality.CT)
    assert dice(ct(crop).mask.voxels, truth.voxels[window]) > 0.85


@pytest.mark.parametrize("padding", [-1024, -3024])
def test_lungs_as_dark_as_the_room_are_searched_where_the_field_of_view_cuts_them_open(padding):
    image, truth = phantom()
    assert np.median(image.voxels[:, 120:140, 70:90]) < -970
    rows, columns = np.indices(image.voxels.shape[1:])
    beyond = np.hypot(rows - 120, columns - 165) > 105
    whole = [(window, part) for window, part in parts(truth.voxels) if not beyond[window[1:]].any()]
    marked = ct(replace(image, voxels=np.where(beyond, padding, image.voxels).astype(np.int16))).mask.voxels
    assert whole and all(marked[window][part].any() for window, part in whole)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda v: v + 1024, "not in Hounsfield units"),
        (lambda v: (v + 1024) // 8, "not in Hounsfield units"),
        (lambda v: v // 1000, "not in Hounsfield units"),
        (lambda v: np.where(np.indices(v.shape)[2] < 20, -2048, v + 1024), "not in Hounsfield units"),
        (
            lambda v: np.pad(np.full_like(v, 40)[:, 30:-30, 30:-30], ((0,), (30,), (30,)), constant_values=-1000),
            "no lung",
        ),
        (lambda v: np.full_like(v, -1000), "no lung"),
        (lambda v: np.full_like(v[:, :50, :50], -1000), "no lung"),
    ],
)
def test_what_is_no_chest_ct_is_told_so(change, cause):
    image, _ = phantom()
    voxels = change(image.voxels).astype(np.int16)
    with pytest.raises(InputError, match=cause):
        ct(Image(voxels, image.geometry.moved_to((0, 0, 0), voxels.shape), Modality.CT))


@pytest.mark.parametrize(("model", "case"), [("wi_unetpp", phantom), ("brn", sonogram)])
def test_a_click_or_a_loose_box_outlines_a_lesion_and_clicks_are_obeyed(model, case):
    (image, truth), model = case(), shipped(model)
    for options in ({"clicks": 1}, {"box": 0.0}, {"box": 0.2}):
        assert dice(prompted(model, image, truth, **options).voxels, truth.voxels) > 0.8
    inside = as_point(deepest(truth.voxels, image.geometry.spacing * (1 if len(image.voxels) > 1 else 1e6, 1, 1)))
    beside, far = (*inside[:2], inside[2] + 1), (*inside[:2], bounds(truth.voxels)[2].stop + 8)
    mask = model.outline(image, Prompt((inside, far), (beside,))).voxels
    assert mask[inside] and mask[far] and not mask[beside]
    with pytest.raises(InputError, match="outside the image"):
        model.outline(image, Prompt(((0, -1, 0),)))


def test_further_clicks_mend_an_outline_that_a_reader_disagrees_with():
    image, truth = sonogram()
    half = truth.voxels & (np.indices(truth.voxels.shape)[2] < np.argwhere(truth.voxels)[:, 2].mean())
    first, *_, last = (
        dice(mask.voxels, half) for mask in corrections(shipped("brn"), image, Mask(half, truth.geometry), 4)
    )
    assert last > first + 0.1


def test_most_simulated_lesions_are_outlined_and_healthy_lung_is_left_alone():
    assert np.mean([dice(ultrasound(i.voxels), m.voxels) for i, m in map(sonogram, range(20))]) > 0.75
    assert sum(ultrasound(sonogram(seed, lesions=0)[0].voxels).any() for seed in range(20)) <= 1


@pytest.mark.parametrize("seed", range(3))
def test_a_whole_screen_gives_the_mask_of_its_fan_and_nothing_on_its_text(seed):
    [fan] = sonogram(seed)[0].voxels
    screen = np.pad(fan, ((70, 40), (110, 90)))
    screen = Image.of_frames([dress(screen, screen < 0, True, np.random.default_rng(1))]).voxels
    marked = ultrasound(screen)
    assert dice(marked, np.pad(ultrasound(fan[None]), ((0, 0), (70, 40), (110, 90)))) > 0.95
    screen[:, 70:-40, 110:-90] = 0
    assert not ultrasound(screen).any()


def test_tint_and_colour_doppler_leave_the_mask_alike():
    [frame] = sonogram()[0].voxels
    tinted = (255 * (frame[..., None] / 255) ** (0.7, 1, 1.6)).astype(np.uint8)
    for coloured in (tinted, _doppler(frame, np.random.default_rng(0))):
        assert dice(ultrasound(Image.of_frames([coloured]).voxels), ultrasound(frame[None])) > 0.85


def test_a_clips_mask_is_steady_and_bridges_a_bad_frame():
    image, truth = sonogram(1, frames=12)
    frames = image.voxels.copy()
    frames[6] = frames[6].mean()
    marked = ultrasound(frames)
    assert min(map(dice, marked, marked[1:], strict=False)) > 0.8 and dice(marked, truth.voxels) > 0.75


def test_a_click_on_one_frame_carries_to_its_neighbours():
    image, truth = sonogram(1, frames=12)
    marked = shipped("brn").outline(image, Prompt(((5, *as_point(deepest(truth.voxels[5], np.ones(2)))),))).voxels
    assert min(map(dice, marked, truth.voxels, strict=True)) > 0.7
