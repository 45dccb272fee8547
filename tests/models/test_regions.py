import numpy as np
import pytest

from lungseg_app.models.prompts import Prompt, next_click, prompt_channels
from lungseg_app.models.regions import Patch, Region


@pytest.mark.parametrize("seed", range(20))
def test_a_ramp_survives_cropping_and_pasting_back(seed):
    rng = np.random.default_rng(seed)
    dims = 2 + seed % 2
    shape, slopes = tuple(rng.integers(40, 50, dims)), rng.normal(size=dims)
    ramp = np.tensordot(slopes, np.indices(shape), 1)
    region = Region(rng.uniform(17, 23, dims), rng.uniform(0.3, 1.3, dims), tuple(rng.integers(9, 20, dims)))
    crop = region.sample(ramp)
    index = rng.integers(region.shape)
    assert crop[tuple(index)] == pytest.approx(slopes @ region.to_raster(index), abs=1e-3)
    patch, inner = region.paste(crop, shape), (slice(1, -1),) * dims
    assert np.allclose(patch.values[inner], ramp[patch.window][inner], atol=1e-3)


def test_shrinking_does_not_alias():
    stripes = np.tile([0.0, 1.0], (64, 32))
    assert np.abs(Region(np.array([32.0, 32.0]), np.full(2, 4.0), (9, 9)).sample(stripes) - 0.5).max() < 0.1


def test_a_patch_is_zero_beyond_its_block():
    patch = Patch((slice(2, 4), slice(5, 6)), np.array([[1], [2]]))
    assert patch.within((slice(3, 5), slice(4, 6))).tolist() == [[0, 2], [0, 0]]
    assert (patch.at((2, 5)), patch.at((9, 9))) == (1, 0)


def test_each_prompt_has_its_own_channel_at_its_own_place():
    region = Region(np.array([20.0, 30.0]), np.array([0.5, 1.0]), (33, 33))
    inside, outside, box, guess = prompt_channels(Prompt(((18, 35),), ((24, 20),), ((16, 25), (19, 28))), None, region)
    assert np.unravel_index(inside.argmax(), inside.shape) == (12, 21)
    assert np.unravel_index(outside.argmax(), outside.shape) == (24, 6)
    assert box.sum() * 0.5 == pytest.approx(16) and box[11, 12] == 1 and not guess.any()


def test_the_next_click_goes_deep_into_the_largest_error():
    truth, result = np.zeros((2, 30, 30), bool)
    truth[2:5, 2:5] = result[10:17, 20:27] = True
    assert next_click(truth, result, np.ones(2)) == ((13, 23), False)
    assert next_click(truth, 0 * truth > 0, np.ones(2)) == ((3, 3), True)
    assert next_click(truth, truth, np.ones(2)) is None
