"""Who is held out, over random histories of labelling."""

import cv2
import numpy as np
import pytest

from lungseg_app.imaging import Geometry, Image
from lungseg_app.imaging.files import read_image
from lungseg_app.imaging.perceptual_hash import SAME, perceptual_hash
from lungseg_app.retraining.split import Member, assign, is_held_out
from lungseg_app.simulators.ct import scanner
from tests.support.images import SAMPLES, frames_image, phantom, sonogram


def member(number, patient, picture=None):
    vector = np.random.default_rng(number if picture is None else picture).standard_normal(64)
    return Member(f"case{number}", f"patient{patient}", f"digest{number}", vector / np.linalg.norm(vector))


def held_out(members, assigned):
    return [each for each in members if is_held_out(each, assigned)]


@pytest.mark.parametrize("seed", range(30))
def test_no_side_changes_and_nothing_that_was_trained_on_is_ever_held_out_in_a_copy(seed):
    rng = np.random.default_rng(seed)
    pictures = [int(rng.integers(n + 1)) if rng.random() < 0.15 else n for n in range(60)]
    members = [member(n, rng.integers(40), picture) for n, picture in enumerate(pictures)]
    assigned, trained, held = {}, set(), set()
    for count in sorted(rng.integers(1, 61, 8)):
        added = assign(members[:count], assigned, ())
        assert not added.keys() & assigned.keys()
        assigned |= added
        trained |= {n for n in range(count) if is_held_out(members[n], assigned) is False}
        held |= {n for n in range(count) if is_held_out(members[n], assigned)}
    assert not {pictures[n] for n in trained} & {pictures[n] for n in held}
    assert not any(assigned[members[n].names[0]] for n in trained) and any(assigned[members[n].names[0]] for n in held)


@pytest.mark.parametrize("seed", range(20))
@pytest.mark.parametrize("at_once", [1, 10])
def test_ten_cases_give_enough_to_judge_by_and_to_train_on(seed, at_once):
    members, assigned = [member(n, f"{seed}-{n}") for n in range(10)], {}
    for count in range(at_once, 11, at_once):
        assigned |= assign(members[:count], assigned, ())
    assert 3 <= len(held_out(members, assigned)) <= 5


def test_about_one_in_five_of_many_is_held_out_and_none_that_an_earlier_version_learnt():
    members = [member(n, n // 2) for n in range(600)]
    learnt = {each.id for each in members[:100]}
    held = held_out(members, assign(members, {}, learnt))
    assert 110 <= len(held) <= 180 and not learnt & {each.id for each in held}


def test_an_only_phantom_lends_some_of_its_scans():
    members = [member(n, "phantom") for n in range(10)]
    assert len(held_out(members, assign(members, {}, ()))) == 3


def test_a_frame_that_was_resized_and_compressed_is_a_copy_and_another_frame_is_not():
    frame = sonogram(0)[0]
    shrunk = cv2.resize(frame.voxels[0], None, fx=0.8, fy=0.8, interpolation=cv2.INTER_AREA)
    copy = cv2.imdecode(cv2.imencode(".jpg", shrunk, [cv2.IMWRITE_JPEG_QUALITY, 75])[1], cv2.IMREAD_GRAYSCALE)
    assert perceptual_hash(frame) @ perceptual_hash(frames_image(copy[None])) > SAME
    assert all(perceptual_hash(frame) @ perceptual_hash(sonogram(seed)[0]) < SAME for seed in range(1, 8))


@pytest.mark.parametrize(
    ("name", "digest", "signs"),
    [("ct-labelled.nii.gz", "b7f658d6d6c9", "f2274e8f2db0"), ("us-clip.nrrd", "9b0c37641d9d", "00181800001f")],
)
def test_an_image_keeps_the_digest_and_the_hash_that_earlier_stores_know_it_by(name, digest, signs):
    image = read_image(SAMPLES / name)
    assert (image.digest()[:12], np.packbits(perceptual_hash(image) > 0)[:6].tobytes().hex()) == (digest, signs)


def test_a_reoriented_scan_is_a_copy_and_another_scan_of_its_phantom_is_not():
    image = phantom()[0]
    turned = Image(
        image.voxels.T, Geometry(image.voxels.shape[::-1], image.geometry.affine[:, [2, 1, 0, 3]]), image.modality
    )
    again = scanner.scan(
        image.voxels.astype(np.float32), image.geometry.spacing, scanner.Protocol(), np.random.default_rng(0)
    )
    assert (
        perceptual_hash(image) @ perceptual_hash(turned)
        > SAME
        > perceptual_hash(image) @ perceptual_hash(Image(again, image.geometry, image.modality))
    )
