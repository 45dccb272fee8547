from dataclasses import replace

import numpy as np
import pytest

from lungseg_app.errors import InputError
from lungseg_app.imaging import Geometry, Mask, components
from lungseg_app.imaging.components import block, bounds, deepest, numbered, parts, size, start
from lungseg_app.imaging.files import read_image
from lungseg_app.imaging.runs import from_runs, to_runs
from lungseg_app.models.correction import correct, correct_in_place, follow_strokes, prompted_frames, without_lesion
from lungseg_app.models.prompts import Prompt, as_point
from tests.support.images import SAMPLES, awkward_grid, dice, ell, largest_part, noise_ct, phantom, shipped, sonogram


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


def edge_of(voxels, frame):
    return (frame, *as_point(np.argwhere(voxels[frame])[-1]))


def box_of(voxels):
    window = bounds(voxels)
    return as_point(start(window)), as_point(start(window) + size(window) - 1)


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


def test_a_remove_click_trims_an_outline_that_reaches_too_far(case):
    model, image, lesion, others = case
    # A copy of the lesion, pushed sideways, makes an outline that reaches too far.
    excess = np.roll(lesion, int(0.4 * size(bounds(lesion))[2]), axis=2) & ~lesion
    excess &= np.arange(lesion.shape[2]) > bounds(lesion)[2].start
    before, trimmed = others | lesion | excess, middle_of(excess, image)
    kept = middle_of(lesion, image)
    for inside in ((), (kept,)):
        result = corrected(model, image, before, inside=inside, outside=(trimmed,))
        assert result[kept] and not result[trimmed] and result[others].all() and not (result & ~before).any()
        assert result[lesion].mean() > 0.7 and result[trimmed[0]][excess[trimmed[0]]].mean() < 0.4


def test_a_remove_click_on_the_edge_of_a_good_outline_leaves_most_of_it_in_one_piece(case):
    model, image, lesion, others = case
    edge = edge_of(lesion, middle_of(lesion, image)[0])
    result = corrected(model, image, others | lesion, outside=(edge,))
    assert not result[edge] and result[others].all() and result[edge[0]][lesion[edge[0]]].mean() > 0.7
    assert numbered(result & lesion)[1] == 1


def test_a_remove_click_at_the_middle_deletes_the_lesion(case):
    model, image, lesion, others = case
    for off_centre in ((0, 0, 0), (0, 1, 0), (0, 0, -1)):
        click = as_point(np.add(middle_of(lesion, image), off_centre))
        assert np.array_equal(corrected(model, image, others | lesion, outside=(click,)), others)


def test_a_lesion_with_an_add_click_or_a_box_is_only_trimmed(case):
    model, image, lesion, others = case
    middle = middle_of(lesion, image)
    for prompt in ({"inside": (edge_of(lesion, middle[0]),)}, {"box": box_of(lesion)}):
        before = corrected(model, image, others | lesion, **prompt) & ~others
        click = middle_of(before, image)
        result = corrected(model, image, others | lesion, outside=(click,), **prompt)
        assert not result[click] and result[click[0]][before[click[0]]].mean() > 0.5


@pytest.mark.parametrize("shape", [(1, 1, 1), (1, 1, 2), (1, 2, 2), (2, 2, 3), (2, 5, 5), (1, 7, 7), (3, 3, 12)])
def test_a_tiny_mark_in_thick_slices_is_deleted_at_its_deepest_voxel(shape):
    image = noise_ct(awkward_grid((9, 24, 24)))
    mark = Mask.empty(image.geometry).voxels
    mark[block(np.array([3, 6, 6]), np.array(shape))] = True
    assert not corrected(shipped("wi_unetpp"), image, mark, outside=(middle_of(mark, image),)).any()


def test_the_last_thick_slice_of_a_nodule_is_not_its_middle_though_it_is_as_deep():
    image = noise_ct(awkward_grid((9, 24, 24)))
    mark = Mask.empty(image.geometry).voxels
    mark[3:6, 6:13, 6:15] = True
    assert corrected(shipped("wi_unetpp"), image, mark, outside=((5, 9, 10),))[mark].mean() > 0.5


def test_the_end_of_a_long_lesion_is_not_its_middle_though_it_is_as_deep():
    image, truth = sonogram()
    mark = np.zeros_like(truth.voxels)
    mark[0, 80:111, 40:200] = True
    assert corrected(shipped("brn"), image, mark, outside=((0, 95, 60),))[mark].mean() > 0.5


@pytest.mark.parametrize("seed", range(3))
def test_no_trim_takes_most_of_a_mark_even_where_the_model_sees_no_lesion(case, seed):
    model, image, lesion, _ = case
    rng, mark = np.random.default_rng(seed), np.zeros_like(lesion)
    mark[0, 30 : 30 + rng.integers(2, 14), 30 : 30 + rng.integers(2, 14)] = True
    click = as_point(rng.choice(np.argwhere(mark)))
    correct_in_place(model, image, result := mark.copy(), Prompt(outside=(click,)), (), trim_only=True)
    assert not result[click] and result[mark].mean() > 0.5


def test_remove_clicks_do_the_same_whether_resent_from_the_start_or_sent_with_the_current_mask(case):
    model, image, lesion, others = case
    frame, now, clicks = middle_of(lesion, image)[0], others | lesion, ()
    for step in ("trim", "trim", "delete"):
        left = now & lesion & (np.arange(len(now)) == frame)[:, None, None] if model.name == "brn" else now & lesion
        clicks += (edge_of(left, frame) if step == "trim" else middle_of(left, image),)
        now = corrected(model, image, now, outside=clicks)
        assert np.array_equal(corrected(model, image, others | lesion, outside=clicks), now)
        assert (now & lesion).any() == (step == "trim")


def test_a_box_outlines_what_is_in_it(case):
    model, image, lesion, others = case
    box, blob = box_of(lesion), np.zeros_like(lesion)
    blob[bounds(lesion)] = True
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


@pytest.fixture(scope="module")
def clip():
    """The model, the sample clip, and its proposal, which marks all 12 frames."""
    image = read_image(SAMPLES / "us-clip.nrrd")
    return shipped("brn"), image, shipped("brn").segment(image).mask


def changed_frames(before, after):
    return set(np.flatnonzero((before.voxels != after.voxels).any(axis=(1, 2))).tolist())


def test_an_add_click_carries_to_unchecked_frames_and_leaves_erased_ones_empty(clip):
    model, image, proposal = clip
    erased, click = replace(proposal, voxels=proposal.voxels.copy()), Prompt(inside=((5, 69, 172),))
    erased.voxels[4:] = False
    result = correct(model, image, erased, click, checked=range(4, 12))
    assert changed_frames(erased, result) - {0, 1, 2, 3} == {5} and dice(result.voxels[5], proposal.voxels[5]) > 0.8
    assert changed_frames(erased, correct(model, image, erased, click, checked=[6])) >= {4, 5, 7, 8}


def test_a_trimming_click_changes_its_own_frame_only(clip):
    model, image, proposal = clip
    for before, added in ((proposal, ()), (Mask.empty(image.geometry), ((5, 69, 172),))):
        untrimmed = correct(model, image, before, Prompt(added))
        trimmed = correct(model, image, before, Prompt(added, (edge_of(untrimmed.voxels, 5),)))
        assert changed_frames(untrimmed, trimmed) == {5} and trimmed.voxels[5].any()


def test_a_middle_click_deletes_from_its_own_frame_and_the_unchecked_ones(clip):
    model, image, proposal = clip
    # The browser sends an earlier click along, which gives the new one no say over that click's frame.
    earlier, middle = (7, 2, 2), (3, *as_point(deepest(proposal.voxels[3], np.ones(2))))
    result = correct(model, image, proposal, Prompt(outside=(earlier, middle)), checked={3, 7, 8})
    assert result.labelled_frames == (7, 8) and np.array_equal(result.voxels[7:9], proposal.voxels[7:9])


def test_a_clips_middle_is_judged_within_the_clicked_frame(clip):
    model, image, _ = clip
    mask = Mask.empty(image.geometry)
    mask.voxels[2, 50:110, 130:190] = mask.voxels[3, 50:61, 130:141] = True
    assert not correct(model, image, mask, Prompt(outside=((3, 55, 135),))).voxels.any()


@pytest.mark.parametrize("seed", range(12))
def test_no_click_box_or_stroke_changes_a_checked_frame_other_than_its_own(clip, seed):
    model, image, proposal = clip
    rng, window = np.random.default_rng(seed), bounds(proposal.voxels)
    before = replace(proposal, voxels=proposal.voxels & (rng.random((12, 1, 1)) < 0.7))
    checked = set(np.flatnonzero(rng.random(12) < 0.6).tolist())
    near = start(window) + rng.uniform(0, 1, (3, 3)) * (size(window) - 1)
    points = [middle_of(before.voxels, image), *map(as_point, near)]
    adds, removes = tuple(points[2 : 2 + seed % 3]), tuple(points[:2])
    prompt = Prompt(adds, removes, box_of(proposal.voxels) if seed % 4 == 1 else None)
    changed = changed_frames(before, correct(model, image, before, prompt, checked=checked))
    assert changed and changed & checked <= prompted_frames(prompt)

    inside, outside = np.zeros((2, *before.voxels.shape), bool)
    for stroke, places in ((inside, adds), (outside, removes)):
        for k, j, i in places:
            stroke[k, j, i : i + 5] = True
    changed = changed_frames(before, follow_strokes(model, image, before, inside, outside, checked=checked))
    assert changed and changed & checked <= prompted_frames(Prompt(adds, removes))


def test_a_scans_slices_are_not_frames_that_could_be_checked():
    image, truth = phantom()
    click, model = Prompt(outside=(middle_of(truth.voxels, image),)), shipped("wi_unetpp")
    result = correct(model, image, truth, click, checked=range(len(truth.voxels)))
    assert np.array_equal(result.voxels, without_lesion(truth, click.outside[0]).voxels)


def test_a_prompt_is_in_its_clicks_frames_and_its_boxs_middle_one():
    assert prompted_frames(Prompt()) == set()
    assert prompted_frames(Prompt(((1, 9, 9),), ((8, 9, 9),), ((2, 0, 0), (7, 5, 5)))) == {1, 4, 8}


def test_without_lesion_takes_the_whole_lesion_at_a_voxel_and_nothing_else():
    mask, other = ell(awkward_grid()), Mask.empty(awkward_grid())
    mask.voxels[2, 2, 5] = mask.voxels[1, 7, 5] = other.voxels[1, 7, 5] = True
    given = mask.voxels.copy()
    assert np.array_equal(without_lesion(mask, (1, 2, 1)).voxels, other.voxels)
    assert np.array_equal(without_lesion(mask, (0, 0, 0)).voxels, given) and np.array_equal(mask.voxels, given)
    with pytest.raises(InputError, match="lies outside the image"):
        without_lesion(mask, (0, -1, 0))


@pytest.mark.parametrize("seed", range(10))
def test_runs_and_parts_lose_nothing(seed, monkeypatch):
    monkeypatch.setattr(components, "MAX_NUMBERED", seed % 2 * 10**9)
    rng = np.random.default_rng(seed)
    voxels = rng.random((12, 70, 90)) < [0.0005, 0.01, 0.09, 0.5, seed - 8][seed // 2]
    geometry = Geometry.of_frames(voxels.shape, None)
    assert np.array_equal(from_runs(to_runs(Mask(voxels, geometry)), geometry).voxels, voxels)
    rebuilt = np.zeros(voxels.shape, int)
    for window, part in parts(voxels):
        rebuilt[window] += part
    assert np.array_equal(rebuilt, voxels) and len(parts(voxels)) == numbered(voxels)[1]
    for runs in ([3], [5, 2], [-1, 4], [0, voxels.size + 1]):
        with pytest.raises(InputError, match="rising starts and stops"):
            from_runs(runs, geometry)
