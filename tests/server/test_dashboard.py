"""The dashboard in a real browser, and the work that the server does by itself."""

import psutil
import pytest
from playwright.sync_api import expect

from lungseg_app.imaging.files import write_image
from lungseg_app.imaging.labels import read_mask, write_mask
from lungseg_app.store import training_status
from lungseg_app.store.database import Database
from tests.support.browser import Viewer, chromium
from tests.support.images import dice, drawn_wider, sonogram
from tests.support.server import serving, wait_for

MARKUP = "<img src=x onerror=alert(1)>"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dashboard") / "studies"
    folder.mkdir()
    for seed, name in enumerate([*(f"f{n}" for n in range(19)), MARKUP]):
        write_image(sonogram(seed)[0], folder / f"{name}.png")
    (folder / "broken.nii.gz").write_text("not a scan")
    with serving(folder) as running:
        yield running


@pytest.fixture(scope="module")
def page(server):
    with chromium() as browser:
        viewer = Viewer(browser, server, (1200, 1500))
        viewer.page.goto(server.url)
        yield viewer.page
        assert not viewer.errors and not viewer.foreign


def submit(server, seed, tmp_path, wider=True):
    write_mask((drawn_wider(*sonogram(seed)) if wider else sonogram(seed))[1], tmp_path / "mask.nrrd")
    server.client.save_label(f"f{seed}", str(tmp_path / "mask.nrrd"), params={})


def proposal_versions(server):
    objects = server.client.datastore()["objects"].values()
    return {
        o["labels"].get("original", {}).get("info", {}).get("version") for o in objects if "final" not in o["labels"]
    }


def test_proposals_are_made_unasked_and_cases_are_shown_as_text_with_a_way_into_the_viewer(server, page):
    expect(page.locator("#progress")).to_contain_text("20 of 20", timeout=180_000)
    assert proposal_versions(server) == {0}
    expect(page.locator("#problems")).to_contain_text("broken.nii.gz")
    for name, expected in (("Next page", "19 to 20 of 20"), ("Previous", "1 to 18 of 20")):
        page.get_by_role("button", name=name).evaluate("button => [button.click(), button.click()]")
        expect(page.locator("#count")).to_have_text(expected)
    expect(page.locator("#message")).to_be_hidden()
    page.get_by_label("Search cases").fill("onerror")
    expect(page.locator("#cases li")).to_have_count(1)
    link = page.get_by_role("link", name=MARKUP)
    wait_for(lambda: link.locator("img").evaluate("image => image.naturalWidth"), 30, "the thumbnail")
    [study] = server.call("GET", "/dicomweb/studies", params={"PatientName": MARKUP}).json()
    assert link.get_attribute("href") == f"/ohif/lung?StudyInstanceUIDs={study['0020000D']['Value'][0]}"


def test_a_correction_shows_in_the_progress_the_agreement_and_the_history(server, page, tmp_path):
    proposal = server.client.infer("auto", "f0", {})[0]
    for wider in (False, True):
        submit(server, 0, tmp_path, wider)
    expected = dice(read_mask(tmp_path / proposal, sonogram(0)[0]).voxels, drawn_wider(*sonogram(0))[1].voxels)
    expect(page.locator("#agreement")).to_contain_text(f"v0: {expected:.3f} over 1")
    expect(page.locator("#annotators")).to_contain_text("local01")
    expect(page.locator("#effort")).to_contain_text("Accepted unchanged, %")
    expect(page.locator("#effort")).to_contain_text("v0: 0 (0 to 79) over 1")
    page.get_by_label("Search cases").fill("read")
    expect(page.locator("#cases li")).to_have_text(["f0ultrasound, read by localHistoryReport"])
    page.get_by_role("button", name="History").click()
    page.get_by_role("button", name="Restore").click()
    expect(page.locator("#readings tr")).to_have_count(4)
    page.get_by_role("button", name="Close").click()


def test_a_server_that_never_answers_is_noticed(server, page):
    other = page.context.new_page()
    other.clock.install()
    other.route("**/dashboard/summary*", lambda _route: None)
    with other.expect_request("**/dashboard/summary*"):
        other.goto(server.url)
    other.clock.fast_forward(21_000)
    expect(other.get_by_role("alert")).to_have_text("The server does not answer.")
    other.close()


def test_a_run_can_be_started_watched_and_stopped(server, page, tmp_path):
    submit(server, 1, tmp_path)
    page.locator("#wi_unetpp").get_by_role("button", name="Retrain").click()
    expect(page.get_by_role("alert")).to_contain_text("no labelled CT case")
    page.locator("#brn").get_by_role("button", name="Retrain").click()
    expect(page.get_by_role("img", name="Training loss")).to_be_visible(timeout=120_000)
    page.get_by_role("button", name="Stop").click()
    expect(page.locator("#training")).to_contain_text("stopped, and the live version is unchanged")
    expect(page.locator("#brn h3")).to_contain_text("new labels: 2")
    with page.expect_request("**/train/brn*") as asked:
        page.locator("#brn").get_by_role("button", name="Overnight").click()
    wait_for(lambda: server.client.train_status(check_if_running=True), 60, "the run")
    run = training_status.running(Database(server.studies)).living()
    assert asked.value.post_data_json == {"overnight": True} and "--overnight" in run.cmdline()
    page.get_by_role("button", name="Stop").click()
    expect(page.locator("#training")).to_contain_text("stopped")


def test_a_candidate_can_be_promoted_which_renews_the_proposals_and_rolled_back(server, page):
    server.client.train_start("brn", {"steps": 24})
    candidate = page.locator("#brn tr", has_text="too few cases")
    expect(candidate).to_contain_text("candidate", timeout=120_000)
    changes = page.locator("#changes")
    expect(changes).to_contain_text("v1 was not promoted over v0: too few cases")
    expect(changes).to_contain_text("2 scored by an early copy")
    picture = changes.get_by_role("img").first
    wait_for(lambda: picture.evaluate("image => image.naturalWidth"), 30, "a changed case")
    candidate.get_by_role("button", name="Promote").click()
    expect(candidate.locator("strong")).to_have_text("live")
    wait_for(lambda: proposal_versions(server) == {1}, 180, "new proposals")
    for version in (0, 1):
        assert server.call("POST", f"/versions/brn/promote?version={version}").ok
    page.locator("#brn").get_by_role("button", name="Roll back to v0").dblclick(delay=200)
    expect(candidate).to_contain_text("earlier")
    expect(page.locator("#training")).to_contain_text("brn v1 was live, and v0 is now")
    expect(page.locator("#brn").get_by_role("button", name="Roll back to v1")).to_be_enabled()
    expect(page.locator("#message")).to_be_hidden()


def test_retraining_starts_by_itself_after_n_labels_and_nothing_outlives_the_server(server, page, tmp_path):
    page.get_by_label("Retrain by itself").fill("4")
    page.get_by_role("button", name="Save", exact=True).click()
    expect(page.get_by_role("alert")).to_contain_text("after 4 new labels")
    submit(server, 2, tmp_path)
    page.wait_for_timeout(3000)
    assert not server.client.train_status(check_if_running=True)
    submit(server, 3, tmp_path)
    wait_for(lambda: server.client.train_status(check_if_running=True), 60, "the run")
    children = psutil.Process(server.process.pid).children()
    assert all(child.nice() > psutil.Process().nice() for child in children)
    server.process.kill()
    wait_for(
        lambda: not any(c.is_running() and c.status() != "zombie" for c in children), 30, "the server's jobs to end"
    )
    assert "killed" in training_status.latest(Database(server.studies)).outcome
    expect(page.get_by_role("alert")).to_contain_text("does not answer")
