"""Ultrasound in a real browser, as the scanner showed it."""

import base64
import io
import re

import numpy as np
import pytest
from PIL import Image as Picture
from playwright.sync_api import expect
from skimage import data

from lungseg_app.imaging import Image
from lungseg_app.imaging.dicom_writer import write_series
from lungseg_app.imaging.files import write_image
from tests.support.browser import loaded
from tests.support.images import dice, phantom, sonogram
from tests.support.server import serving
from tests.support.videos import save_video

FRAMES, RATE = 40, 8
FLOW = (slice(150, 170), slice(130, 160))


def doppler():
    """Blue flow, which no outline is drawn in."""
    image, _ = sonogram(1, frames=4)
    frames = np.repeat(image.voxels[np.arange(FRAMES) % 4, ..., None], 3, axis=3)
    frames[:, *FLOW] = (0, 60, 240)
    return frames


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ultrasound") / "studies"
    folder.mkdir()
    save_video(doppler(), folder / "clip.mov", rate=RATE)
    write_series(Image.of_frames(doppler()[:1], (0.25, 0.4)), folder / "calibrated", "P")[0].rename(folder / "mm.dcm")
    write_image(phantom()[0], folder / "ct.nii.gz")
    Picture.fromarray(data.camera()).save(folder / "photo.png")
    with serving(folder) as running:
        yield running


def blue_pixels(picture):
    red, _, blue = np.asarray(Picture.open(io.BytesIO(picture)).convert("RGB"), int).T
    return np.count_nonzero((blue > 200) & (red < 30))


def frames_a_second(viewer):
    """By the page's own clock, from when each frame came on screen."""
    shown = viewer.page.evaluate("""() => new Promise((done) => {
      const shown = [];
      document.addEventListener(cornerstone.Enums.Events.STACK_NEW_IMAGE, ({ detail }) => {
        shown.push([performance.now() / 1000, detail.imageIdIndex]);
        if (shown.at(-1)[0] - shown[0][0] > 4) done(shown);
      }, true);
    })""")
    seconds, frames = np.transpose(shown)
    return np.polyfit(seconds, np.r_[0, (np.diff(frames) % FRAMES).cumsum()], 1)[0]


def test_a_clip_plays_in_colour_at_its_own_rate_and_a_stroke_stops_it_in_one_frame(viewer):
    viewer.open("clip")
    page, shape = viewer.page, doppler().shape[:3]
    before = viewer.mask(shape)
    assert dice(before[:4], sonogram(1, frames=4)[1].voxels) > 0.7
    assert blue_pixels(page.locator("[data-viewport-uid=default]").screenshot()) > 1000
    expect(page.get_by_text(re.compile(rf"^{RATE}\s*FPS"))).to_be_visible()
    page.locator("[data-cy=cine-player-play-pause]").click()
    assert frames_a_second(viewer) == pytest.approx(RATE, rel=0.2)

    viewer.press("b")
    viewer.stroke((0, 200, 120), (0, 200, 170))
    assert np.flatnonzero((viewer.mask(shape) != before).any(axis=(1, 2))).tolist() == [viewer.slice_shown()]
    expect(page.locator("#lungseg-checked")).to_contain_text("1 checked")
    viewer.press("Space")
    assert frames_a_second(viewer) == pytest.approx(RATE, rel=0.2)


def test_a_clips_report_is_in_colour_and_has_each_lesions_curve(viewer, server):
    viewer.page.goto(f"{server.url}/report?image=clip")
    picture = viewer.page.get_by_alt_text("Where lesion 1 lies").get_attribute("src")
    assert blue_pixels(base64.b64decode(picture.partition(",")[2])) > 200
    assert loaded(viewer.page.get_by_alt_text("The area of lesion 1 in each frame")) == 1
    expect(viewer.page.locator("h3").first).to_contain_text("where it is largest")


@pytest.mark.parametrize(
    ("case", "length", "unit"), [("mm", np.hypot(15, 32), "mm"), ("ct", 100, "mm"), ("clip", 100, "px")]
)
def test_the_ruler_gives_the_units_of_the_lesion_list(viewer, case, length, unit):
    viewer.open(case)
    viewer.page.locator("[data-cy=Length]").click()
    viewer.stroke((0, 100, 100), (0, 160, 180))
    label = viewer.page.locator("svg.svg-layer text")
    value, shown_unit = label.text_content().split()
    assert (float(value), shown_unit) == (pytest.approx(length, rel=0.02), unit)
    expect(viewer.status).to_have_text("Not submitted")
    viewer.press("Backspace")
    expect(label).to_have_count(0)


def test_a_picture_that_is_no_ultrasound_is_warned_about_in_the_viewer_the_report_and_the_reply(viewer, server):
    viewer.open("photo")
    expect(viewer.notices).to_contain_text("does not look like an ultrasound scan")
    viewer.page.goto(f"{server.url}/report?image=photo")
    expect(viewer.page.get_by_role("alert")).to_contain_text("does not look like an ultrasound scan")
    replies = [server.call("POST", "/infer/auto", params={"image": case, "output": "json"}) for case in ("photo", "mm")]
    assert [bool(reply.json()["warning"]) for reply in replies] == [True, False]
    names = [server.client.next_sample("random", {"modality": "ultrasound"}).get("PatientID") for _ in range(3)]
    assert "photo (does not look like lung ultrasound)" in names
