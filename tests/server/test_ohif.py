"""The lung mode in a real browser, against the real server."""

import numpy as np
import pytest
from playwright.sync_api import expect
from scipy.spatial.transform import Rotation

from lungseg_app.imaging import Geometry, Image, Mask, Modality
from lungseg_app.imaging.components import bounds, deepest, parts, start
from lungseg_app.imaging.dicom_writer import write_series
from lungseg_app.imaging.files import write_image
from lungseg_app.imaging.labels import read_mask
from lungseg_app.store.folder import discover
from tests.support.browser import Viewer, chromium
from tests.support.images import dice, largest_part, phantom, sonogram
from tests.support.server import serving


def scan(seed, descending=False, degrees=(0, 0, 0)):
    image, truth = phantom(seed=seed)
    order = slice(None, None, -1 if descending else 1)
    affine = image.geometry.affine @ np.diag([-1 if descending else 1, 1, 1, 1])
    affine[:3] = Rotation.from_euler("xyz", degrees, degrees=True).as_matrix() @ affine[:3]
    affine[:3, 3] = (-150, -90, 40)
    geometry = Geometry(image.voxels.shape, affine)
    return Image(image.voxels[order], geometry, Modality.CT), Mask(truth.voxels[order], geometry)


CASES = {
    "ascending": lambda: scan(1),
    "descending": lambda: scan(2, descending=True),
    "oblique": lambda: scan(3, degrees=(14, -9, 11)),
    "still": lambda: sonogram(0),
    "cine": lambda: sonogram(1, frames=6),
}
MARKUP = "<img src=x onerror=alert(1)>"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ohif") / "studies"
    folder.mkdir()
    for name, ending in (("ascending", ".nii.gz"), ("descending", ".nrrd"), ("still", ".png"), ("cine", ".nrrd")):
        write_image(CASES[name]()[0], folder / f"{name}{ending}")
    write_series(CASES["oblique"]()[0], folder / "oblique", "P")
    for seed, name in enumerate(("spare", "other", MARKUP), 2):
        write_image(sonogram(seed)[0], folder / f"{name}.png")
    for name, descending in (("mpr-up", False), ("mpr-down", True)):
        write_image(scan(4 + descending, descending)[0], folder / f"{name}.nrrd")
    image, _ = phantom()
    write_image(Image(image.voxels + 1024, image.geometry, Modality.CT), folder / "unscaled.nrrd")
    with serving(folder) as running:
        yield running


@pytest.fixture(scope="module")
def browser():
    with chromium() as running:
        yield running


@pytest.fixture
def viewer(browser, server):
    opened = Viewer(browser, server)
    yield opened
    opened.page.context.close()
    assert not opened.errors and not opened.foreign


def stored(server, case):
    [source] = [source for source in discover(server.studies).sources if source.id == case]
    [file] = (server.studies / "labels/final").glob(f"{case}.*")
    return read_mask(file, source.read()).voxels


def row_in_the_open(mask, k):
    """Two voxels of one slice, off the middle and well away from any lesion."""
    rows, columns = mask.shape[1:]
    spots = [(k, int(rows * y), int(columns * x)) for y in (0.3, 0.7, 0.5) for x in (0.3, 0.7, 0.45)]
    k, j, i = next(s for s in spots if not mask[:, s[1] - 25 : s[1] + 25, s[2] - 25 : s[2] + 35].any())
    return (k, j, i), (k, j, i + 12)


@pytest.mark.parametrize("case", CASES)
def test_open_click_paint_erase_submit_and_reload(viewer, server, case):
    image, truth = CASES[case]()
    shape, place = truth.voxels.shape, {"geometry": image.geometry if image.modality is Modality.CT else None}
    viewer.open(case)
    proposal = viewer.mask(shape)
    assert dice(proposal, truth.voxels) > 0.75 and viewer.lesions.count() == len(parts(proposal))

    # The viewer opens on the largest lesion. One click takes that away, and another brings it back.
    k = viewer.slice_shown()
    window, largest = largest_part(proposal)
    centre = (k, *(start(window)[1:] + deepest(largest[k - window[0].start], np.ones(2))))
    viewer.press("d")
    viewer.stroke(centre, **place)
    others = viewer.mask(shape)
    assert not others[window][largest].any() and others.sum() == proposal.sum() - largest.sum()
    viewer.press("a")
    viewer.stroke(centre, **place)
    clicked = viewer.mask(shape)
    assert clicked[centre] and dice(clicked, truth.voxels) > 0.75 and clicked[others].all()

    first, last = row_in_the_open(clicked, k)
    viewer.press("b")
    viewer.stroke(first, last, **place)
    painted = viewer.mask(shape)
    # OHIF's brush starts once the mouse has moved a few pixels.
    assert painted[k, first[1], first[2] + 3 : last[2] + 1].all() and bounds(painted & ~clicked)[0] == slice(k, k + 1)
    expect(viewer.status).to_have_text("Edited, not submitted")
    viewer.press("e")
    viewer.stroke(centre, **place)
    erased = viewer.mask(shape)
    assert not erased[centre] and 0.8 * painted.sum() < erased.sum() < painted.sum()
    for key, expected in (
        ("Control+z", painted),
        ("Control+z", clicked),
        ("Control+y", painted),
        ("Control+y", erased),
    ):
        viewer.press(key)
        assert np.array_equal(viewer.mask(shape), expected)

    viewer.press("s")
    expect(viewer.status).to_have_text("Submitted")
    assert np.array_equal(stored(server, case), erased)
    viewer.page.reload()
    viewer.settled()
    assert np.array_equal(viewer.mask(shape), erased)


@pytest.mark.parametrize(("case", "seed"), [("mpr-up", 4), ("mpr-down", 5)])
def test_clicks_and_strokes_land_in_the_same_place_in_mpr(viewer, server, case, seed):
    image, truth = scan(seed, descending=case == "mpr-down")
    viewer.open(case)
    proposal = viewer.mask(truth.voxels.shape)
    viewer.page.locator("[data-cy=Layout]").click()
    viewer.page.get_by_text("MPR", exact=True).click()
    viewer.page.wait_for_function(
        "cornerstoneTools.segmentation.state.getSegmentationRepresentations('mpr-coronal')?.length"
    )
    viewer.settled()
    window, largest = largest_part(proposal)
    centre = tuple(start(window) + deepest(largest, image.geometry.spacing))
    coronal = {"geometry": image.geometry, "viewport": "mpr-coronal"}
    viewer.lesions.first.click()
    lit = viewer.outline_pixels("mpr-coronal")
    viewer.press("d")
    viewer.stroke(centre, **coronal)
    assert not viewer.mask(proposal.shape)[window][largest].any() and viewer.outline_pixels("mpr-coronal") < lit - 20
    viewer.press("b")
    viewer.stroke(centre, **coronal)
    painted = viewer.mask(proposal.shape)
    assert painted[centre] and bounds(painted[window])[1].stop - bounds(painted[window])[1].start == 1
    viewer.press("s")
    assert np.array_equal(stored(server, case), painted)


def test_the_list_jumps_to_a_lesion_and_deletes_it(viewer):
    viewer.open("ascending")
    viewer.press("g")
    shape = phantom()[1].voxels.shape
    before = viewer.mask(shape)
    window, smallest = min(parts(before), key=lambda part: part[1].sum())
    expect(viewer.lesions.last).to_contain_text(" mm")
    expect(viewer.lesions.last).to_contain_text(" %")
    viewer.lesions.last.click()
    viewer.page.wait_for_timeout(500)
    assert window[0].start <= viewer.slice_shown() < window[0].stop
    count = len(parts(before))
    viewer.page.get_by_title(f"Delete lesion {count}").click()
    expect(viewer.lesions).to_have_count(count - 1)
    assert viewer.mask(shape).sum() == before.sum() - smallest.sum()


def test_edits_survive_a_failed_submit_and_leaving_asks_first(viewer, server):
    page, asked = viewer.page, []
    page.goto(f"{server.url}/ohif/")
    page.get_by_text("spare").first.click()
    page.get_by_text("Lung lesions").click()
    viewer.settled()
    shape = sonogram(2)[1].voxels.shape
    viewer.press("b")
    viewer.stroke(*row_in_the_open(viewer.mask(shape), 0))
    edited = viewer.mask(shape)

    page.route("**/submit", lambda route: route.abort())
    viewer.press("s")
    expect(page.get_by_text("The server does not answer")).to_be_visible()
    page.on("dialog", lambda dialog: (asked.append(dialog.type), dialog.dismiss()))
    viewer.press("n")
    page.locator("[data-cy=return-to-work-list]").click()
    for leave in ("history.back()", "location.reload()"):
        page.evaluate(leave)
        page.wait_for_timeout(1000)
    assert asked == ["confirm"] * 3 + ["beforeunload"] and "/lung" in page.url
    assert np.array_equal(viewer.mask(shape), edited)
    page.unroute("**/submit")
    viewer.press("s")
    assert np.array_equal(stored(server, "spare"), edited)


def test_no_lesion_is_saved_and_next_and_skip_move_on(viewer, server):
    viewer.open("other")
    viewer.press("x")
    assert not stored(server, "other").any()
    seen = [viewer.page.url]
    for key in "nk":
        with viewer.page.expect_navigation():
            viewer.page.keyboard.press(key)
        viewer.settled()
        seen.append(viewer.page.url)
    assert len(set(seen)) == 3


def test_the_servers_message_is_shown_and_names_stay_text(viewer):
    viewer.open("unscaled")
    expect(viewer.page.get_by_text("not in Hounsfield units")).to_be_visible()
    viewer.open(MARKUP)
    expect(viewer.page.locator("#lungseg-status").locator("..")).to_contain_text(MARKUP)
    assert not viewer.page.locator("img[src=x]").count()
