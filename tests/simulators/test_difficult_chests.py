"""The chests that the shipped ultrasound weights learn from, and their anatomy."""

import numpy as np
import pytest

from lungseg_app.imaging.components import bounds
from lungseg_app.simulators.ultrasound import wear
from lungseg_app.simulators.ultrasound.difficult import DifficultScene
from lungseg_app.simulators.ultrasound.implant import unfolded
from lungseg_app.simulators.ultrasound.scene import Part, Scene, Textures
from lungseg_app.simulators.ultrasound.simulator import Simulator
from tests.support.images import sonogram

LIVER = Textures(liver=[np.random.default_rng(0).integers(60, 140, (384, 240), np.uint8)])


@pytest.mark.parametrize(
    ("kind", "textures"), [(Scene, Textures()), (DifficultScene, Textures()), (DifficultScene, LIVER)]
)
def test_every_part_is_drawn_and_a_lesion_lies_only_in_the_lung(kind, textures):
    scenes = [kind(seed, textures) for seed in range(60)]
    echo, parts, mask = (np.stack([getattr(scene, name) for scene in scenes]) for name in ("echo", "parts", "mask"))
    assert np.isfinite(echo).all() and set(np.unique(parts)) == set(Part) - {Part.UNKNOWN}
    assert np.isin(parts[mask], (Part.LUNG, Part.PLEURA)).mean() > 0.98 and not (parts[mask] == Part.ORGAN).any()
    brightness = {part: np.median(echo[parts == part]) for part in set(Part) - {Part.UNKNOWN}}
    assert max(brightness[Part.FLUID], brightness[Part.SHADOW]) < brightness[Part.ORGAN] < brightness[Part.PLEURA]


def test_a_clips_parts_are_seeded_and_lie_where_its_picture_does():
    first, again = (Simulator(textures=LIVER, scene=DifficultScene).clip((4, 0), 2, 1, "fan") for _ in range(2))
    assert np.array_equal(first.frames, again.frames) and first.parts.shape == first.masks.shape
    assert np.isin(first.parts[first.masks], (Part.LUNG, Part.PLEURA)).mean() > 0.95


def test_an_unfolded_fan_has_a_row_for_each_range():
    rows, columns = np.mgrid[:400, -250:250]
    reach, angle = np.hypot(rows + 80, columns), np.arctan2(columns, rows + 80)
    fan = np.where((reach > 100) & (reach < 450) & (np.abs(angle) < 0.55), reach / 2, 0).astype(np.uint8)
    beams = unfolded(fan[bounds(fan > 0)]).astype(int)
    assert np.ptp(beams[5:], axis=1).max() <= 3 and beams[-1].mean() - beams[0].mean() > 160


@pytest.mark.parametrize("seed", range(5))
def test_wear_keeps_to_the_scan_and_a_blank_patch_has_one_grey(seed):
    [frame], rng = sonogram()[0].voxels, np.random.default_rng(seed)
    assert not wear.worn(frame, rng)[frame == 0].any()
    blanked, patch = wear.blanked(frame, rng)
    assert len(np.unique(blanked[patch])) == 1 and np.array_equal(blanked[~patch], frame[~patch])
