"""Several readers, a reviewer and a clip's frames, in a real browser."""

import re

import numpy as np
import pytest
from playwright.sync_api import expect

from lungseg_app.imaging import Mask
from lungseg_app.imaging.components import deepest
from lungseg_app.imaging.files import read_image, write_image
from lungseg_app.labelling.notices import described
from lungseg_app.store.users import Users
from tests.support.browser import Viewer, loaded
from tests.support.images import SAMPLES, drawn_wider, phantom, sonogram
from tests.support.labels import opened, submit
from tests.support.server import serving

COMMENT = "Too wide <b>at the top</b>; see s, x and n"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    (folder := tmp_path_factory.mktemp("review") / "studies").mkdir()
    users, roles = Users(opened(folder).database), {"ann": "annotator", "bob": "annotator", "rev": "reviewer"}
    prefixes = {name: f"/u/{users.add(name, role)}" for name, role in roles.items()}
    with serving(folder) as running:
        running.prefixes = prefixes
        yield running


@pytest.fixture
def signed_in(browser, server):
    viewers = []

    def viewer(name):
        viewers.append(Viewer(browser, server, (1200, 800), server.prefixes[name]))
        return viewers[-1]

    yield viewer
    for each in viewers:
        each.page.context.close()
    assert not [problem for each in viewers for problem in (*each.errors, *each.foreign)]


@pytest.fixture
def case(server, request):
    """Gives a workspace with a new case of the test's name, which no later test is handed."""

    def added(image):
        write_image(image, server.studies / f"{request.node.name[5:25]}.nrrd")
        return opened(server.studies), request.node.name[5:25]

    yield added
    (workspace := opened(server.studies)).cases.hide(workspace.cases.get(request.node.name[5:25]))


def standing(workspace, name):
    return workspace.labels.standing(workspace.cases.get(name))


def test_two_readers_are_told_of_each_other_and_either_can_settle_their_dispute(signed_in, case):
    (workspace, name), bob = case(sonogram()[0]), signed_in("bob")
    workspace.handouts.hold(workspace.cases.get(name), "ann")
    bob.page.get_by_role("button", name="Next case").click()
    expect(bob.page.get_by_role("alert")).to_have_text("Every other case is with ann.")
    bob.open(name)
    expect(bob.notices).to_have_text("ann has this case open too.")
    expect(bob.page.locator("#lungseg-origin")).to_have_text("Proposal: brn v0")
    wide = drawn_wider(*sonogram())[1]
    submit(workspace, name, wide, "ann")
    bob.press("s")
    expect(bob.notices).to_contain_text("did not start from the label of ann")
    assert described(standing(workspace, name)) == "read by ann, disputed by bob"
    assert standing(workspace, name).rivals[0].seconds > 0

    bob.open(name)
    dialog = bob.page.locator("#readings")
    assert loaded(dialog.locator(".sides img")) == 2 and not dialog.get_by_role("button", name="Choose").count()
    expect(dialog.locator("option:checked")).to_have_text([re.compile("ann, the label"), re.compile("bob, disputing")])
    dialog.get_by_role("button", name="Edit").first.click()
    bob.settled()
    assert np.array_equal(bob.mask(wide.voxels.shape), wide.voxels)
    bob.press("s")
    assert described(standing(workspace, name)) == "read by bob"


def test_a_reviewer_compares_chooses_flags_and_restores_from_the_dashboard(signed_in, case):
    image, truth = phantom()
    (workspace, name), other = case(image), Mask(truth.voxels.copy(), truth.geometry)
    other.voxels[[3, 20], 100:108, 90:98] = True
    submit(workspace, name, truth, "ann")
    submit(workspace, name, other, "bob")
    page = signed_in("rev").page
    page.get_by_role("button", name="Compare").click()
    dialog = page.locator("#readings")
    expect(dialog).to_contain_text("Slice 4")
    dialog.get_by_role("button", name="Next difference").click()
    expect(dialog).to_contain_text("Slice 21")
    assert loaded(pictures := dialog.locator(".sides img")) == 2
    assert pictures.first.screenshot() != pictures.last.screenshot()

    def press(button, outcome, which=0):
        dialog.get_by_role("button", name=button, exact=True).nth(which).click()
        expect(dialog.locator("> p").first).to_have_text(outcome)
        assert described(standing(workspace, name)) == outcome[0].lower() + outcome[1:]

    press("Choose", "Read by bob, approved by rev", which=1)
    dialog.get_by_role("button", name="Flag").click()
    expect(dialog.get_by_role("alert")).to_contain_text("say in a comment")
    dialog.get_by_label("Comment").fill(COMMENT)
    press("Flag", f"Read by bob, flagged by rev: {COMMENT}")
    press("Lift the flag", "Read by bob")
    # A reading that the reviewer has not seen is not overruled.
    submit(workspace, name, truth, "bob")
    dialog.get_by_role("button", name="Approve").click()
    expect(dialog.get_by_role("alert")).to_contain_text("has changed since you opened it")
    press("Restore", "Read by ann", which=1)
    press("Withdraw", "Unread")
    assert dialog.locator("td:nth-child(4)").all_inner_texts()[::-1] == [
        "ann",
        "bob",
        "rev",
        "rev",
        "rev",
        "bob",
        "rev",
        "rev",
    ]
    dialog.locator("tr").last.scroll_into_view_if_needed()
    assert loaded(dialog.locator("td img")) == 8 and not dialog.locator("b").count()


def test_a_flag_from_the_viewer_returns_to_its_reader_and_only_approving_approves(signed_in, case):
    (workspace, name), rev, ann = case(sonogram(2)[0]), signed_in("rev"), signed_in("ann")
    submit(workspace, name, sonogram(2)[1], "ann")
    rev.page.get_by_role("button", name="Review a label").click()
    rev.settled()
    rev.press("f")
    expect(rev.page.locator("#readings").get_by_label("Comment")).to_be_focused()
    rev.page.keyboard.type(COMMENT)
    rev.page.locator("#readings").get_by_role("button", name="Flag").click()
    expect(rev.notices).to_contain_text(COMMENT)

    ann.page.get_by_role("button", name="Next case").click()
    ann.settled()
    expect(ann.notices).to_contain_text(f"flagged by rev: {COMMENT}")
    expect(ann.page.get_by_role("button", name="Approve")).to_be_hidden()
    ann.press("b")
    ann.stroke((0, 200, 100), (0, 200, 115))
    ann.press("s")
    expect(ann.notices).to_have_text("")
    ann.page.close()

    rev.open(name)
    rev.press("p")
    expect(rev.page.locator("#lungseg-origin")).to_have_text("Label: read by ann, approved by rev")
    rev.press("b")
    for key, column, outcome in (("s", 120, "read by rev"), ("p", 150, "read by rev, approved by rev")):
        rev.stroke((0, 220, column), (0, 220, column + 15))
        rev.press(key)
        expect(rev.page.locator("#lungseg-origin")).to_have_text(f"Label: {outcome}")
        assert described(standing(workspace, name)) == outcome


def test_a_clip_is_checked_only_where_the_reader_worked_or_confirmed(signed_in, case):
    image = read_image(SAMPLES / "us-clip.nrrd")
    (workspace, name), ann = case(image), signed_in("ann")
    page, shape = ann.page, image.voxels.shape

    def frames(word):
        titles = page.locator("#lungseg-timeline button").evaluate_all("all => all.map(cell => cell.title)")
        return [frame for frame, title in enumerate(titles) if f"not {word}" not in title]

    def show(frame, **options):
        page.get_by_title(f"Frame {frame + 1}:").click(**options)
        expect(page.locator(".viewport-wrapper")).to_contain_text(f"Frame {frame + 1} of 12")

    ann.open(name)
    assert (frames("marked"), frames("checked")) == (list(range(12)), [])
    assert "No frame is checked" in ann.answering("s", accept=False) and not standing(workspace, name).label
    show(0)
    ann.press("c")
    ann.press("c")
    assert frames("checked") == [0, 1] and ann.slice_shown() == 2
    show(4, modifiers=["Shift"])
    ann.press("u")
    assert frames("checked") == [0, 1, 2, 3]

    # A new proposal is nobody's work, and undoing it brings the checked frames back.
    ann.press("g")
    assert frames("checked") == []
    ann.press("Control+z")
    show(6)
    ann.press("d")
    ann.stroke((6, *deepest(ann.mask(shape)[6], np.ones(2))))
    assert (frames("marked"), frames("checked")) == ([0, 1, 2, 3], [0, 1, 2, 3, 6])
    show(8)
    ann.press("a")
    ann.stroke((8, 69, 172))
    assert {8, 9} <= set(frames("marked")) and 6 not in frames("marked") and frames("checked") == [0, 1, 2, 3, 6, 8]
    page.get_by_label("From frame").fill("11")
    page.get_by_role("button", name="Confirm range").click()
    ann.settled()
    ann.press("s")
    label = workspace.label(workspace.cases.get(name))
    assert label.frames == (0, 1, 2, 3, 6, 8, 10, 11) and np.array_equal(label.voxels, ann.mask(shape))
    assert standing(workspace, name).label.clicks == 2

    ann.open(name)
    assert tuple(frames("checked")) == label.frames
    ann.press("g")
    ann.answering("s", accept=True)
    assert workspace.label(workspace.cases.get(name)).frames == tuple(range(12))
