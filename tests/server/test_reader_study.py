"""A whole study with three readers, through Chromium and the Slicer plugin's own client."""

import csv
import json
import re
from contextlib import contextmanager

import numpy as np
import pytest
from playwright.sync_api import expect
from scipy import ndimage

from lungseg_app.imaging import Mask
from lungseg_app.imaging.files import write_image
from lungseg_app.imaging.labels import read_mask
from lungseg_app.measurements import measure, voxels_of
from lungseg_app.store.users import Users
from tests.support.browser import Viewer
from tests.support.images import phantom, sonogram
from tests.support.labels import opened
from tests.support.reader import Reader
from tests.support.server import plugin, serving, wait_for
from tests.support.slicer_scene import SlicerScene

ROLES = {"ann": "annotator", "bob": "annotator", "cy": "annotator", "rev": "reviewer", "boss": "admin"}
COMMENT = "=Touches <b>the wall</b>; see s, x and n 1"


@contextmanager
def team(folder, browser, **images):
    """A server, and a way to sign in to it in a browser."""
    folder.mkdir()
    for name, image in images.items():
        write_image(image, folder / f"{name}.nrrd")
    users, viewers = Users(opened(folder).database), []
    secrets = {name: users.add(name, role) for name, role in ROLES.items()}

    def signed_in(name):
        viewers.append(Viewer(browser, server, (1366, 768), f"/u/{secrets[name]}"))
        return viewers[-1]

    with serving(folder) as server:
        server.secrets = secrets
        yield server, signed_in
        for each in viewers:
            each.page.context.close()
    assert not [problem for each in viewers for problem in (*each.errors, *each.foreign)]


def lesion_voxels(image, voxels):
    mask, found = Mask(voxels, image.geometry), []
    for window, part in voxels_of(measure(image, mask), mask):
        found.append(np.zeros_like(voxels))
        found[-1][window] = part
    return found


def rated(reader, **attributes):
    """Of the largest lesion in the last reply."""
    first = reader.reply["lesions"][0]
    return [{"at": [first[axis] for axis in "ijk"], "attributes": attributes}]


def through_slicer(reader, change):
    """Next, Run, an edit and Submit, as the plugin's widget does them."""
    (volume := reader.scratch / "volume.nrrd").write_bytes(reader.call("GET", "/datastore/image").content)
    scene, (file, _) = SlicerScene(volume, ["nodule"]), reader.client.infer("auto", reader.case, {})
    scene.take_result(reader.scratch / file, ["nodule"])
    scene.paint("nodule", change(scene.segment("nodule").voxels))
    params = scene.save(label := reader.scratch / "label.nii.gz")
    return reader.client.save_label(reader.case, str(label), params=params)


def test_three_readers_a_reviewer_and_an_admin_take_a_study_from_its_start_to_its_export(browser, tmp_path, lungseg):
    images = {"alike": phantom()[0], "apart": phantom(seed=5)[0], "close": sonogram()[0]}
    with team(studies := tmp_path / "studies", browser, **images) as (server, signed_in):
        admin = signed_in("boss").page
        admin.get_by_text("Study settings").click()
        admin.get_by_label("Readers of each case").fill("3")
        admin.get_by_role("button", name="Save the study").click()
        expect(admin.locator("#study-remarks")).to_contain_text("read by 3 people, blind to one another")

        ann = signed_in("ann")
        for case in images:
            ann.open(case)
            expect(ann.page.locator("#lungseg-setting")).to_have_text("Blind reading.")
            ann.press("Shift+Digit1")
            if case == "alike":
                ann.page.get_by_label("Margin").select_option("lobulated")
                ann.press("Shift+Digit6")
                ann.page.keyboard.type(COMMENT)
                ann.press("Enter")
            expect(ann.status).to_have_text("Edited, not submitted")
            ann.press("s")
            expect(ann.status).to_have_text("Submitted")
            expect(ann.notices).to_be_empty()
        ann.page.keyboard.press("n")
        expect(ann.page.get_by_text("No other case is waiting.")).to_be_visible()
        ann.open("alike")
        expect(ann.page.get_by_label("Comment")).to_have_value(COMMENT)
        ann.page.goto("about:blank")

        client = plugin.MONAILabelClient(f"{server.url}/u/{server.secrets['bob']}", str(tmp_path))
        served = [client.next_sample("random", {}) for _ in images]
        assert sorted(each["PatientID"] for each in served) == [f"{case} (blind reading)" for case in images]
        for case in images:
            bob = Reader(server, "bob", case, tmp_path)
            voxels = bob.infer()
            if case == "apart":
                first, second, *others = lesion_voxels(bob.image, voxels)
                voxels = voxels | (wide := ndimage.binary_dilation(first, iterations=3))
            elif case == "close":
                voxels = ndimage.binary_dilation(voxels, np.ones((1, 31, 31)))
            reply = bob.submit(voxels, lesions=rated(bob, texture="solid", margin="smooth") if case == "alike" else [])
            assert reply["state"] == "in study" and "ann" not in json.dumps(reply)
        expect(admin.locator("#study-progress tr").filter(has_text="bob")).to_have_text("bob 30")
        expect(admin.locator("#study-progress tr").filter(has_text="cy")).to_have_text("cy 03")

        alike, apart, close = (Reader(server, "cy", case, tmp_path) for case in images)
        assert "consensus is the label" in through_slicer(alike, lambda voxels: voxels)["message"]
        assert through_slicer(apart, lambda voxels: voxels & ~second)["state"] == "disputed"
        assert close.submit(close.infer())["state"] == "disputed"
        assert sorted(path.name for path in (studies / "labels/final").glob("*.nrrd")) == ["alike.nrrd"]
        admin.get_by_role("button", name="Lock the study").click()
        expect(admin.get_by_role("alert")).to_contain_text("2 disputed")

        reviewer = signed_in("rev")
        page, dialog = reviewer.page, reviewer.page.locator("#readings")
        expect(page.locator("#study-progress table").last.locator("td:first-child")).to_have_text(["apart", "close"])
        page.get_by_role("button", name="Review a label").click()
        expect(dialog).to_contain_text("Disputed among ann, bob and cy")
        approve = dialog.get_by_role("button", name="Approve these choices")
        dialog.get_by_role("radio", name="bob").check()
        expect(approve).to_be_disabled()
        dialog.get_by_role("button", name="to choose").click()
        expect(dialog.get_by_role("radio", name="cy")).to_have_accessible_name(re.compile("marked nothing here"))
        dialog.get_by_role("radio", name="No lesion").check()
        page.wait_for_function("() => document.querySelector('#readings .sides img').naturalWidth")
        approve.click()
        expect(dialog).to_contain_text("Read by rev, approved by rev")
        assert np.array_equal(apart.download().voxels, np.any([wide, *others], axis=0))

        page.goto(server.url)
        page.get_by_role("button", name="Settle").click()
        dialog.get_by_role("button", name="Edit in the viewer").click()
        reviewer.settled()
        expect(page.locator("#lungseg-origin")).to_have_text("Unapproved choices of rev")
        assert close.download() is None
        reviewer.press("b")
        reviewer.stroke((0, 200, 100), (0, 205, 120))
        reviewer.press("p")
        expect(page.locator("#lungseg-origin")).to_have_text("Label: read by rev, approved by rev")
        assert close.download().voxels[0, 200, 100]

        page.goto(server.url)
        page.get_by_role("link", name="Agreement between readers").click()
        expect(page.get_by_role("heading", name="ann and bob, CT")).to_be_visible()
        expect(page.get_by_role("heading", name="cy and wi_unetpp v0, CT")).to_be_visible()
        admin.get_by_role("button", name="Lock the study").click()
        expect(admin.locator("#study-remarks")).to_contain_text("The study is locked")
        with pytest.raises(plugin.MONAILabelClientException, match="locked"):
            alike.submit(np.zeros_like(first))
        assert not client.next_sample("random", {})

    out, key, report = (tmp_path / name for name in ("out", "key.csv", "report.html"))
    assert lungseg("export", studies, "--out", out, "--format", "monai", "--key", key)[0] == 0
    manifest = json.loads((out / "manifest.json").read_text())
    names = {row["id"]: row["name"] for row in csv.DictReader(key.open(encoding="utf-8-sig"))}
    cases = {case["id"]: case for case in manifest["cases"]}
    assert [cases[names[case]]["state"] for case in images] == ["agreed", "approved", "approved"]
    assert all([each["reader"] for each in case["readers"]] == ["ann", "bob", "cy"] for case in cases.values())
    assert manifest["study"]["locked"] and cases[names["alike"]]["label"]["proposed_by"] == "wi_unetpp v0"
    assert not (read_mask(out / f"ct/readers/cy/{names['apart']}.nii.gz", images["apart"]).voxels & second).any()
    assert lungseg("report", studies, "alike", "--out", report)[0] == 0
    text = report.read_text()
    assert "The consensus of ann, bob and cy, since all readers mark the same lesions" in text
    # They agree on the texture, and tie on the margin.
    assert "<dt>Texture</dt><dd>solid</dd></div><div><dt>Comment</dt><dd>ann: =Touches &lt;b&gt;" in text


def everything_shown(server, reader, revisions):
    """What each route that needs no upload answers, with every revision number in each place that takes one."""
    prefix = f"/u/{server.secrets[reader.name]}"
    [study] = [each["0020000D"]["Value"][0] for each in reader.call("GET", "/dicomweb/studies").json()]
    shown = {}
    for path, methods in reader.call("GET", "/openapi.json").json()["paths"].items():
        for method, about in methods.items():
            if method not in ("get", "post") or re.search(
                "ohif|train|activelearning|next|skip|submit|decide|settle|restore|promote|roll", path
            ):
                continue
            takes = {each["name"] for each in about.get("parameters", ())}
            for number in revisions if takes & {"revision", "around"} or method == "post" else (None,):
                query = {"image": "scan", "label": "scan", "tag": "final", "lesion": 1, "position": 0, "choice": 0}
                query |= {
                    "section": 18,
                    "revision": number,
                    "around": number,
                    "output": "all" if "datastore" in path else None,
                }
                body = {"revision": number, "started_from": number, "runs": []} if "viewer" in path else None
                for model in ("submitted", "auto") if "infer" in path else ("wi_unetpp",):
                    address = re.sub("{.*?}", "1", path.replace("{study}", study).replace("{model}", model))
                    sent = query | ({"output": "image"} if "infer" in path else {})
                    reply = server.call(method, prefix + address, params=sent, json=body)
                    shown[method, address, number] = reply.status_code, reply.content
    return shown


@pytest.mark.parametrize("name", ["bob", "boss"])
def test_nothing_that_a_reader_can_ask_for_depends_on_what_another_has_marked(browser, tmp_path, lungseg, name):
    image, truth = phantom()
    with team(studies := tmp_path / "studies", browser, scan=image) as (server, _):
        assert lungseg("study", studies, "--readers", 3)[0] == 0
        ann, other = Reader(server, "ann", "scan", tmp_path), Reader(server, name, "scan", tmp_path)
        ann.infer()
        own = ann.submit(truth, lesions=rated(ann, comment="mine"))["revision"]
        revisions = [None, own - 1, own, own + 1]
        wait_for(lambda: '"ready":1' in other.call("GET", "/dashboard/summary").text, 60, "pre-segmenting")
        everything_shown(server, other, revisions)
        before = everything_shown(server, other, revisions)
        assert ann.submit(lesion_voxels(image, truth.voxels)[1])["revision"] == own + 1
        after = everything_shown(server, other, revisions)
        assert before == after
        assert len({key[1] for key, (status, _) in after.items() if status == 200}) > 20
        assert [key[1] for key, (_, content) in after.items() if re.search(rb"\bann\b|mine\b", content)] == [
            "/dashboard/summary"
        ]
        # The same questions do find a reading that the asker may see.
        seen = everything_shown(server, ann, revisions)
        assert len({key[1] for key, reply in seen.items() if key[2] == own and reply[0] == 200 != after[key][0]}) >= 5
        with pytest.raises(plugin.MONAILabelClientException, match="no revision"):
            other.submit(truth, started_from=own)
        assert not list(studies.glob("labels/final/*"))


def test_without_the_model_no_route_gives_a_proposal_and_the_brush_does_the_work(browser, tmp_path, lungseg):
    image, truth = phantom()
    with team(studies := tmp_path / "studies", browser, scan=image) as (server, signed_in):
        bob = Reader(server, "bob", "scan", tmp_path)
        assert bob.infer().any()
        proposal = bob.reply["revision"]
        assert lungseg("study", studies, "--readers", 2, "--without-model")[0] == 0
        assert not bob.infer().any() and bob.reply["model"] is None and not bob.reply["possible_lesions"]
        assert bob.download(tag="original") is None and bob.download(revision=proposal) is None
        for model, more in (("click", {}), ("scribble", {}), ("auto", {"file": str(studies / "scan.nrrd")})):
            with pytest.raises(plugin.MONAILabelClientException, match="without the model"):
                bob.client.infer(model, "scan", {"foreground": [[50, 50, 18]]}, **more)
        assert "withholds" in bob.call("GET", "/report").text
        bob.submit(truth)

        ann = signed_in("ann")
        ann.open("scan")
        expect(ann.page.locator("#lungseg-setting")).to_contain_text("No model")
        assert not ann.mask(image.voxels.shape).any()
        ann.press("s")
        expect(ann.notices).to_contain_text("press No lesion")
        ann.press("b")
        ann.stroke((0, 120, 80), (0, 122, 84))
        expect(ann.lesions).to_have_count(1)
        ann.press("s")
        expect(ann.notices).to_contain_text("disputed among bob and ann")
        assert [step["proposal"] for step in bob.history()["revisions"]] == [None] * 3
