"""The lung mode in a real browser, against the real server."""

import re
from dataclasses import replace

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
from tests.support.images import dice, largest_part, phantom, restored, sonogram
from tests.support.server import serving, wait_for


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
STORED_OTHERWISE = {
    "RAS": lambda: restored(1, lambda voxels: voxels[:, ::-1, ::-1], np.diag([1, -1, -1, 1]), (0, 0, 0)),
    "sagittal": lambda: restored(
        2, lambda voxels: voxels[:, ::-1].T, np.diag([1, -1, 1, 1])[:, [2, 1, 0, 3]], (0, 0, 0)
    ),
    "numbered": lambda: phantom(seed=3),
}
MARKUP = "<img src=x onerror=alert(1)>"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ohif") / "studies"
    folder.mkdir()
    for name, ending in (("ascending", ".nii.gz"), ("descending", ".nrrd"), ("still", ".png"), ("cine", ".nrrd")):
        write_image(CASES[name]()[0], folder / f"{name}{ending}")
    write_series(CASES["oblique"]()[0], folder / "oblique", "P")
    for seed, name in enumerate(("spare", "other", MARKUP, "hasty", "patient"), 2):
        write_image(sonogram(seed)[0], folder / f"{name}.png")
    for name, descending in (("mpr-up", False), ("mpr-down", True)):
        write_image(scan(4 + descending, descending)[0], folder / f"{name}.nrrd")
    write_image(STORED_OTHERWISE["RAS"]()[0], folder / "RAS.nii.gz")
    write_image(STORED_OTHERWISE["sagittal"]()[0], folder / "sagittal.nrrd")
    image, _ = STORED_OTHERWISE["numbered"]()
    write_series(replace(image, instance_numbers=tuple(140 - np.arange(len(image.voxels)))), folder / "numbered", "N")
    image, _ = phantom()
    write_image(Image(image.voxels + 1024, image.geometry, Modality.CT), folder / "unscaled.nrrd")
    with serving(folder) as running:
        yield running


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
    [number] = re.findall(r"slice (\d+)", viewer.lesions.first.inner_text())
    assert re.findall(r"Slice (\d+)", "".join(viewer.page.locator(".viewport-wrapper").all_inner_texts())) == [number]
    viewer.press("d")
    viewer.stroke(centre, **coronal)
    assert not viewer.mask(proposal.shape)[window][largest].any() and viewer.outline_pixels("mpr-coronal") < lit - 20
    viewer.press("b")
    viewer.stroke(centre, **coronal)
    painted = viewer.mask(proposal.shape)
    assert painted[centre] and bounds(painted[window])[1].stop - bounds(painted[window])[1].start == 1
    viewer.press("s")
    assert np.array_equal(stored(server, case), painted)


def test_the_list_jumps_to_a_lesion_and_deletes_it_and_no_other(viewer):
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
    viewer.press("Meta+z")
    assert np.array_equal(viewer.mask(shape), before)

    # The list is drawn again between the two clicks of a double one.
    viewer.page.get_by_title("Delete lesion 1").hover()
    for clicks in (1, 2):
        viewer.page.mouse.down(click_count=clicks)
        viewer.page.mouse.up(click_count=clicks)
        viewer.settled()
    assert viewer.lesions.count() == len(parts(viewer.mask(shape))) == count - 1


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

    page.route("**/submit*", lambda route: route.abort())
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
    page.unroute("**/submit*")
    viewer.press("s")
    assert np.array_equal(stored(server, "spare"), edited)


def test_no_lesion_asks_first_and_next_skip_and_back_all_open_a_case(viewer, server):
    viewer.open("other")
    proposal = viewer.mask(shape := sonogram(3)[1].voxels.shape)
    assert "What is marked will be cleared" in viewer.answering("x", accept=False)
    assert np.array_equal(viewer.mask(shape), proposal) and not list(server.studies.glob("labels/final/other.*"))
    viewer.answering("x", accept=True)
    assert not stored(server, "other").any()
    seen = [viewer.page.url]
    for key in "nk":
        with viewer.page.expect_navigation():
            viewer.page.keyboard.press(key)
        viewer.settled()
        seen.append(viewer.page.url)
    assert len(set(seen)) == 3
    # The earlier case comes back from the browser's cache, and works.
    viewer.page.evaluate("history.back()")
    wait_for(lambda: viewer.page.wait_for_timeout(200) or viewer.page.url == seen[1], 40, "the earlier page")
    viewer.settled()
    with viewer.page.expect_response("**/segment*"):
        viewer.press("g")


def test_a_failed_proposal_stays_on_screen_and_cannot_be_submitted_as_healthy(viewer, server):
    viewer.page.clock.install()
    viewer.open("unscaled")
    viewer.page.clock.fast_forward(60_000)
    viewer.press("s")
    expect(viewer.notices).to_contain_text("not in Hounsfield units")
    expect(viewer.notices).to_contain_text("Nothing was submitted")
    expect(viewer.page.locator("#lungseg-lesions")).to_have_text("No proposal")
    assert not list(server.studies.glob("labels/final/unscaled.*"))
    viewer.answering("x", accept=True)
    assert not stored(server, "unscaled").any()


def test_nothing_unseen_or_unfinished_is_submitted(viewer, server):
    page, held, shape = viewer.page, [], sonogram(5)[1].voxels.shape
    page.route("**/segment*", lambda route: held.append(route))  # noqa: PLW0108 - Playwright takes no built-in
    page.goto(viewer.address("hasty"))
    wait_for(lambda: page.wait_for_timeout(100) or held, 60, "the request for a proposal")
    page.keyboard.press("s")
    expect(page.locator("#lungseg-lesions")).to_have_text("")
    held[0].continue_()
    viewer.settled()
    page.wait_for_timeout(500)
    assert viewer.status.inner_text() == "Not submitted" and not list(server.studies.glob("labels/final/hasty.*"))

    viewer.press("b")
    spot, _ = row_in_the_open(viewer.mask(shape), 0)
    page.mouse.click(*viewer.at(spot))
    page.keyboard.press("s")
    expect(viewer.status).to_have_text("Submitted")
    assert stored(server, "hasty")[spot]


def test_a_silent_server_holds_nothing_up_for_good_and_the_list_says_when_it_is_out_of_date(viewer):
    page, shape = viewer.page, sonogram(6)[1].voxels.shape
    page.clock.install()
    viewer.open("patient")
    first, last = row_in_the_open(viewer.mask(shape), 0)
    page.route("**/click*", lambda _route: None)
    viewer.press("a")
    with page.expect_request("**/click*"):
        page.mouse.click(*viewer.at(first))
    page.clock.fast_forward(21_000)
    expect(viewer.notices).to_contain_text("The server does not answer. Your edits are still here; try again.")

    page.route("**/measure*", lambda route: route.abort())
    viewer.press("b")
    viewer.stroke(first, last)
    expect(page.locator("#lungseg-lesions")).to_contain_text("Out of date")
    page.unroute("**/measure*")
    expect(viewer.lesions).to_have_count(len(parts(viewer.mask(shape))))


@pytest.mark.parametrize("case", STORED_OTHERWISE)
def test_anatomy_is_the_right_way_up_and_a_slice_has_one_number_however_a_file_is_stored(viewer, server, case):
    image, truth = STORED_OTHERWISE[case]()
    viewer.open(case)
    [lesion, *others] = server.call("POST", f"/infer/auto?image={case}&output=json").json()["lesions"]
    index = np.array([lesion[axis] for axis in "kji"])
    number = {"RAS": index[0] + 1, "sagittal": index[2] + 1, "numbered": 140 - index[0]}[case]
    assert lesion["slice"] == number and f"in slice {number}<" in server.call("GET", f"/report?image={case}").text
    expect(viewer.page.locator(".viewport-wrapper")).to_contain_text(f"Slice {number}")
    expect(viewer.lesions.first).to_contain_text(f"slice {number},")

    # The patient's left is on the right of the screen, and the spine below.
    here = image.geometry.to_world(index)
    x, y = np.array([viewer.at(image.geometry.to_index(here + step), image.geometry) for step in np.eye(3) * 20]).T
    assert x[0] > x[2] + 10 and y[1] > y[2] + 10
    viewer.press("d")
    viewer.stroke(index, geometry=image.geometry)
    viewer.press("s")
    kept = stored(server, case)
    assert not kept[tuple(index)] and len(parts(kept)) == len(others) and truth.voxels[kept].mean() > 0.75
    assert all(kept[other["k"], other["j"], other["i"]] for other in others)


def test_names_stay_text(viewer):
    viewer.open(MARKUP)
    expect(viewer.page.locator("#lungseg-status").locator("..")).to_contain_text(MARKUP)
    assert not viewer.page.locator("img[src=x]").count()
