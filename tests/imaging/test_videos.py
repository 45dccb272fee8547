"""Videos, colours and frame rates."""

import subprocess

import numpy as np
import pydicom
import pytest
from PIL import Image as Picture

from lungseg_app.errors import InputError
from lungseg_app.imaging import Image
from lungseg_app.imaging.dicom_writer import write_series
from lungseg_app.imaging.files import read_image, write_image
from lungseg_app.imaging.videos import write_video
from lungseg_app.store.folder import discover
from tests.support.programs import program
from tests.support.videos import save_video, set_display_matrix

# It brightens to the right, faster downwards, and with time, so that no turn or mirror maps it onto itself.
CLIP = np.dot(np.indices((12, 48, 64)).T, (6, 2, 1)).T.astype(np.uint8) + 10
DOPPLER = np.repeat(CLIP[..., None], 3, axis=3)
DOPPLER[3:, 8:24, 16:32] = (230, 40, 20)


def gap(image, frames):
    return np.abs(image.voxels - frames.astype(int)).mean()


@pytest.mark.parametrize(
    ("name", "codec", "layout", "rate"),
    [
        ("a.mp4", "libx264", "yuv420p", 17),
        ("a.MOV", "mpeg4", "yuv420p", 50),
        ("a.avi", "mjpeg", "yuvj420p", 9),
        ("a.mpeg", "mpeg1video", "yuv420p", 30),
        ("a.wmv", "wmv2", "yuv420p", 20),
        ("a.gif", "gif", "gray", 10),
        ("a.webm", "libvpx-vp9", "yuv420p", 25),
        ("a.mkv", "ffv1", "gray16le", 20),
        ("a.ts", "libx264", "yuv420p", 15),
    ],
)
def test_a_video_is_a_case_with_its_frames_in_order_and_its_own_rate(tmp_path, name, codec, layout, rate):
    save_video(CLIP, tmp_path / name, codec, rate, layout)
    [source] = discover(tmp_path).sources
    image = source.read()
    assert source.id == "a" and gap(image, CLIP) < 2 and not image.colours
    assert image.frame_ms == pytest.approx(1000 / rate, rel=0.02)


@pytest.mark.parametrize("swapped", [False, True])
@pytest.mark.parametrize("across", [1, -1])
@pytest.mark.parametrize("down", [1, -1])
def test_a_video_is_turned_and_mirrored_as_its_player_shows_it(tmp_path, swapped, across, down):
    stored = CLIP[:, ::down, ::across].swapaxes(1, 1 + swapped)
    matrix = (0, down, across, 0) if swapped else (across, 0, 0, down)
    path = set_display_matrix(save_video(stored, tmp_path / "a.mp4"), *matrix)
    assert gap(read_image(path), CLIP) < 2 and gap(read_image(path, upright=False), stored) < 2


def test_a_video_with_an_odd_height_is_decoded_rightly(real):
    """OpenCV gives noise for this one."""
    frames = read_image(real("lung_clips_val") / "Reg-NormalLungs.mp4").voxels
    assert frames.shape == (131, 141, 148) and np.corrcoef(frames[0].ravel(), frames[60].ravel())[0, 1] > 0.8


def test_wide_pixels_are_measured_as_wide(tmp_path):
    save_video(CLIP, tmp_path / "a.mp4", aspect=(9, 8))
    write_image(image := read_image(tmp_path / "a.mp4"), tmp_path / "b.nrrd")
    assert image.geometry.unit == read_image(tmp_path / "b.nrrd").geometry.unit == "px"
    (tmp_path / "cases.csv").write_text("id,pixel_mm\na,0.4\n")
    assert discover(tmp_path).sources[0].read().geometry.voxel_size[1:] == pytest.approx([0.4, 0.45])


def test_a_video_that_is_cut_short_is_refused(tmp_path):
    noise = np.random.default_rng(0).integers(256, size=(40, 48, 64), dtype=np.uint8)
    content = (path := save_video(noise, tmp_path / "a.avi", "mjpeg", layout="yuvj420p")).read_bytes()
    path.write_bytes(content[: content.index(b"00dc", len(content) // 2)])
    with pytest.raises(InputError, match=r"a.avi: only \d+ of its 40 frames"):
        read_image(path)


def test_a_written_video_has_the_frames_and_the_rate_even_with_odd_sides(tmp_path):
    write_video(DOPPLER[:, 1:, 1:], 1000 / 22.24, tmp_path / "a.mp4")
    image = read_image(tmp_path / "a.mp4")
    assert image.frame_ms == pytest.approx(1000 / 22.24) and np.abs(image.shown(5) - DOPPLER[5].astype(int)).mean() < 6


def test_colours_are_kept_exactly_beside_the_grey_levels(tmp_path):
    Picture.fromarray(DOPPLER[5]).save(tmp_path / "a.png")
    still, clip = read_image(tmp_path / "a.png"), Image.of_frames(DOPPLER)
    assert np.array_equal(still.shown(0), DOPPLER[5]) and np.array_equal(still.voxels[0], clip.voxels[5])
    assert np.array_equal(list(map(clip.shown, range(12))), DOPPLER) and sum(map(len, clip.colours)) < CLIP.size / 4


@pytest.mark.parametrize("frames", [DOPPLER[:, 1:, 1:], DOPPLER[5:6], CLIP[:3, 1:, 1:]], ids=["cine", "still", "grey"])
def test_written_dicom_has_the_colours_the_rate_and_the_pixel_size(tmp_path, frames):
    source = Image.of_frames(frames, (0.25, 0.5))
    [path] = write_series(Image(**vars(source) | {"frame_ms": 62.5}), tmp_path, "p")
    assert np.array_equal(pydicom.dcmread(path).pixel_array, frames.squeeze())
    image = read_image(path)
    assert np.array_equal(image.shown(0), frames[0]) and image.geometry.spacing[1:].tolist() == [0.25, 0.5]
    assert image.frame_ms == (62.5 if len(frames) > 1 else None)
    verdict = subprocess.run([program("dciodvfy", "dicom3tools"), path], capture_output=True, text=True, check=False)
    assert "Error" not in verdict.stderr


@pytest.mark.parametrize("said", [{"FrameTimeVector": [0, 40, 60]}, {"CineRate": 20}, {"FrameTime": 0, "CineRate": 20}])
def test_a_cines_rate_is_read_however_it_is_given(tmp_path, said):
    [path] = write_series(Image.of_frames(CLIP[:3]), tmp_path, "p")
    del (data := pydicom.dcmread(path)).FrameTime
    data.update(said)
    data.save_as(path)
    assert read_image(path).frame_ms == 50
