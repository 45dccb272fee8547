from dataclasses import replace

import numpy as np
import pytest

from lungseg_app.errors import InputError
from lungseg_app.imaging import Geometry, Mask
from lungseg_app.imaging.components import bounds, deepest, numbered, parts, size, start
from lungseg_app.imaging.runs import from_runs, to_runs
from lungseg_app.models.correction import correct, follow_strokes
from lungseg_app.models.prompts import Prompt, as_point
from tests.support.images import dice, largest_part, phantom, shipped, sonogram


@pytest.fixture(params=["ct", "still", "clip"])
def case(request):
    """The model, the image, its largest lesion, and the other lesions, with one that only a reader could have drawn."""
    image, truth = {"ct": phantom, "still": sonogram, "clip": lambda: sonogram(1, frames=6)}[request.param]()
    window, part = largest_part(truth.voxels)
    lesion = np.zeros_like(truth.voxels)
    lesion[window] = part
    others = truth.voxels & ~lesion
    others[0, 3:9, 2:4] = True
    return shipped("wi_unetpp" if request.param == "ct" else "brn"), image, lesion, others


def middle_of(voxels, image):
    return as_point(deepest(voxels, image.spacing_in_frames))


def corrected(model, image, voxels, **prompt):
    return correct(model, image, Mask(voxels, image.geometry), Prompt(**prompt)).voxels


def left_part(lesion, share):
    columns = bounds(lesion)[2]
    return lesion & (np.arange(lesion.shape[2]) < columns.start + share * (columns.stop - columns.start))


def test_a_click_adds_a_missed_lesion_the_same_way_each_time(case):
    model, image, lesion, others = case
    first, second = (corrected(model, image, others, inside=(middle_of(lesion, image),)) for _ in range(2))
    assert np.array_equal(first, second) and first[others].all() and dice(first & ~others, lesion) > 0.75


def test_a_click_grows_a_lesion(case):
    model, image, lesion, others = case
    part = left_part(lesion, 0.6)
    result = corrected(model, image, others | part, inside=(middle_of(lesion & ~part, image),))
    assert result[others | part].all() and dice(result & ~others, lesion) > dice(part, lesion) + 0.04


def test_a_negative_click_removes_an_unprompted_lesion_and_trims_a_prompted_one(case):
    model, image, lesion, others = case
    # A copy of the lesion, pushed sideways, makes an outline that reaches too far.
    excess = np.roll(lesion, int(0.4 * size(bounds(lesion))[2]), axis=2) & ~lesion
    excess &= np.arange(lesion.shape[2]) > bounds(lesion)[2].start
    before, trimmed = others | lesion | excess, middle_of(excess, image)
    kept = middle_of(lesion, image)
    assert np.array_equal(corrected(model, image, before, outside=(trimmed,)), others)
    result = corrected(model, image, before, inside=(kept,), outside=(trimmed,))
    assert result[kept] and not result[trimmed] and result[others].all() and not (result & ~before).any()
    assert result[lesion].mean() > 0.7 and result[trimmed[0]][excess[trimmed[0]]].mean() < 0.4


def test_a_box_outlines_what_is_in_it(case):
    model, image, lesion, others = case
    window = bounds(lesion)
    box = as_point(start(window)), as_point(start(window) + size(window) - 1)
    blob = np.zeros_like(lesion)
    blob[window] = True
    for before in (others, others | blob):
        result = corrected(model, image, before, box=box)
        assert result[others].all() and dice(result & ~others, lesion) > 0.8


def test_clicks_that_are_already_met_change_nothing(case):
    model, image, lesion, others = case
    result = corrected(model, image, others | lesion, inside=(middle_of(lesion, image),), outside=((0, 30, 1),))
    assert np.array_equal(result, others | lesion)


@pytest.mark.parametrize("seed", range(3))
def test_any_clicked_voxel_ends_up_on_the_side_that_was_asked(case, seed):
    model, image, lesion, others = case
    rng, window = np.random.default_rng(seed), bounds(lesion)
    near = start(window) + rng.uniform(-0.3, 1.3, (5, 3)) * size(window)
    points = list(dict.fromkeys(as_point(p) for p in near.clip(0, np.subtract(lesion.shape, 1))))
    result = corrected(model, image, others | lesion, inside=tuple(points[::2]), outside=tuple(points[1::2]))
    assert [result[point] for point in points] == [n % 2 == 0 for n in range(len(points))]


def test_impossible_clicks_are_named(case):
    model, image, _, others = case
    with pytest.raises(InputError, match=r"point \[5000, 2, 0\] lies outside the image"):
        corrected(model, image, others, outside=((0, 2, 5000),))
    with pytest.raises(InputError, match="both inside and outside"):
        corrected(model, image, others, inside=((0, 2, 2),), outside=((0, 2, 2),))


def test_strokes_change_the_mask_near_them_only(case):
    model, image, lesion, others = case
    part = left_part(lesion, 0.55)
    k, j, i = middle_of(lesion & ~part, image)
    inside, outside = np.zeros((2, *lesion.shape), bool)
    inside[k, j - 1 : j + 2, i] = True
    before = Mask(others | part, image.geometry)
    result = follow_strokes(model, image, before, inside, outside).voxels
    changed = np.argwhere(result != before.voxels)
    assert result[inside].all() and (result & lesion).sum() > part.sum() + 5 * inside.sum()
    assert np.linalg.norm((changed - (k, j, i)) * image.spacing_in_frames, axis=1).max() < (
        12 if model.name != "brn" else 37
    )

    whole = replace(before, voxels=(others | lesion) & ~inside)
    result = follow_strokes(model, image, whole, outside, inside).voxels
    assert not result[inside].any() and result[others].all() and (result & part).sum() > 0.6 * part.sum()
    roi = (slice(k, k + 1), slice(j - 2, j + 3), slice(i - 2, i + 3))
    assert 3 <= (follow_strokes(model, image, before, inside, outside, roi).voxels != before.voxels).sum() <= 25


@pytest.mark.parametrize("seed", range(10))
def test_runs_and_parts_lose_nothing(seed):
    rng = np.random.default_rng(seed)
    voxels = rng.random((12, 70, 90)) < rng.choice([0, 0.0005, 0.01, 0.5, 1])
    geometry = Geometry.of_frames(voxels.shape, None)
    assert np.array_equal(from_runs(to_runs(Mask(voxels, geometry)), geometry).voxels, voxels)
    rebuilt = np.zeros(voxels.shape, int)
    for window, part in parts(voxels):
        rebuilt[window] += part
    assert np.array_equal(rebuilt, voxels) and len(parts(voxels)) == numbered(voxels)[1]
    for runs in ([3], [5, 2], [-1, 4], [0, voxels.size + 1]):
        with pytest.raises(InputError, match="rising starts and stops"):
            from_runs(runs, geometry)
