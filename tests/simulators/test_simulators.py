import csv

import numpy as np
import pytest

from lungseg_app.imaging.components import parts
from lungseg_app.imaging.files import write_image
from lungseg_app.imaging.labels import write_mask
from lungseg_app.imaging.volumes import read_volume
from lungseg_app.labelling.datasets import read_dataset
from lungseg_app.simulators.ct import scanner
from lungseg_app.simulators.ct.nodule import Nodule
from lungseg_app.simulators.ultrasound.simulator import Simulator
from tests.support.images import dice, sonogram


@pytest.mark.parametrize("seed", range(8))
def test_a_nodule_has_its_stated_volume_to_a_fraction_of_a_voxel(seed):
    rng, spacing = np.random.default_rng(seed), np.array([0.625, 0.7, 0.7])
    nodule = Nodule.random(rng, rng.uniform(15, 16, 3), rng.uniform(2, 8), 50, "AB"[seed % 2])
    _, share = nodule.fractions(spacing, (60, 60, 60))
    assert share.sum() * spacing.prod() == pytest.approx(nodule.volume_mm3, rel=0.02)
    assert ((share > 0) & (share < 1)).any()


def test_the_scanner_adds_correlated_noise_of_the_noise_index():
    water = np.zeros((4, 128, 128), np.float32)
    noise = scanner.scan(water, np.array([0.625, 0.7, 0.7]), scanner.Protocol(120, 30), np.random.default_rng(0)) * 1.0
    assert noise.std() == pytest.approx(30, rel=0.03) and abs(noise.mean()) < 2
    assert np.mean(noise[..., 1:] * noise[..., :-1]) > 0.1 * noise.var()


def test_the_papers_phantom_is_seeded_tabled_and_the_same_as_dicom_and_nifti(lungseg, tmp_path):
    for name in ("nifti", "dicom"):
        assert lungseg("simulate", "ct", tmp_path / name, "--length-mm", 24, "--format", name, "--seed", 4)[0] == 0
    (image, mask), (as_dicom, _) = (read_dataset(tmp_path / name).cases[0].read() for name in ("nifti", "dicom"))
    assert image.digest() == as_dicom.digest() and image.geometry.matches(as_dicom.geometry)
    rows = list(csv.DictReader((tmp_path / "nifti/nodules.csv").read_text("utf-8-sig").splitlines()))
    assert sorted(row["type"] for row in rows) == ["A"] * 30 + ["B"] * 30
    for row in rows:
        centre = tuple(round(float(row[axis])) for axis in "kji")
        assert 2 <= float(row["diameter_mm"]) <= 8 and 20 <= float(row["hounsfield"]) <= 100
        assert mask.voxels[centre] and image.voxels[centre] > -400
    [fractions] = (tmp_path / "nifti/labels/fraction").iterdir()
    volume = read_volume(fractions).layers.sum() / 255 * image.geometry.spacing.prod()
    assert volume == pytest.approx(sum(float(row["volume_mm3"]) for row in rows), rel=0.01)


def test_ultrasound_is_seeded_varied_and_darker_in_a_lesion_than_behind_it():
    clips = [Simulator().clip((3, number)) for number in range(80)]
    assert np.array_equal(clips[7].frames, Simulator().clip((3, 7)).frames)
    assert {clip.probe for clip in clips} == {"convex", "linear", "phased"}
    assert {0, 1, 2} <= {len(parts(clip.masks)) for clip in clips}
    darker = []
    for clip in clips:
        behind = np.roll(clip.masks, 6, axis=1) & ~clip.masks
        darker += [clip.frames[clip.masks].mean() < clip.frames[behind].mean()] if behind.any() else []
    assert np.mean(darker) > 0.85


@pytest.mark.parametrize("seed", range(4))
def test_a_clip_shows_one_lesion_sliding(seed):
    image, mask = sonogram(seed, frames=12)
    assert (
        min(map(dice, mask.voxels, mask.voxels[1:], strict=False)) > 0.8
        and 0 < dice(mask.voxels[0], mask.voxels[-1]) < 1
    )
    assert np.corrcoef(image.voxels[5].ravel(), image.voxels[6].ravel())[0, 1] > 0.8


def test_real_frames_lend_their_texture_and_take_lesions(lungseg, tmp_path):
    for name, lesions in (("with", 1), ("without", 0)):
        (tmp_path / name / "labels/final").mkdir(parents=True)
        for seed in range(4):
            image, mask = sonogram(seed, lesions=lesions)
            write_image(image, tmp_path / name / f"{seed}.png")
            write_mask(mask, tmp_path / name / f"labels/final/{seed}.png")
    lungseg(
        "simulate",
        "ultrasound",
        tmp_path / "out",
        "--count",
        60,
        "--textures",
        tmp_path / "with",
        "--backgrounds",
        tmp_path / "without",
    )
    dataset = read_dataset(tmp_path / "out")
    implanted = [case.read() for case in dataset.cases if case.columns["probe"] == "real"]
    assert len(dataset.cases) == 60 and dataset.origin.endswith("out --count 60 --textures with --backgrounds without")
    assert implanted and all(mask.voxels.any() and not image.geometry.calibrated for image, mask in implanted)
