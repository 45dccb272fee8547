"""Serving a real Orthanc, on loopback."""

import io
import json
import subprocess

import numpy as np
import pydicom
import pytest
import requests

from lungseg_app.errors import UnavailableError
from lungseg_app.imaging import Mask
from lungseg_app.imaging.dicom_writer import write_series
from lungseg_app.imaging.files import read_image
from lungseg_app.imaging.labels import read_mask, write_mask
from lungseg_app.labelling.queue import CaseQueue
from lungseg_app.labelling.workspace import Workspace
from lungseg_app.pacs import address, client
from lungseg_app.pacs.link import Link
from lungseg_app.store.revisions import Act
from tests.support.browser import Viewer, chromium
from tests.support.images import dice, phantom, sonogram
from tests.support.labels import submit
from tests.support.programs import program
from tests.support.server import free_port, serving, wait_for

CREDENTIALS = ("lungseg", "pass word@/")


class Orthanc:
    def __init__(self, folder):
        self.folder, self.port, self.process = folder, free_port(), None
        self.url = f"http://127.0.0.1:{self.port}"
        settings = {
            **{"HttpPort": self.port, "DicomServerEnabled": False, "RemoteAccessAllowed": False},
            **{"StorageDirectory": str(folder), "IndexDirectory": str(folder), "OverwriteInstances": True},
            **{"AuthenticationEnabled": True, "RegisteredUsers": dict([CREDENTIALS])},
            "Plugins": ["/usr/share/orthanc/plugins/libOrthancDicomWeb.so"],
        }
        (folder / "orthanc.json").write_text(json.dumps(settings))

    def start(self):
        command = [program("Orthanc", "orthanc and orthanc-dicomweb"), self.folder / "orthanc.json"]
        self.process = subprocess.Popen(command, stderr=subprocess.DEVNULL)

        def answers():
            try:
                return self.call("GET", "/system").ok
            except requests.ConnectionError:
                return False

        wait_for(answers, 60, "Orthanc")

    def stop(self):
        self.process.terminate()
        self.process.wait()

    def call(self, method, path, **arguments):
        return requests.request(method, self.url + path, auth=CREDENTIALS, timeout=60, **arguments)

    def add(self, paths):
        for path in paths:
            self.call("POST", "/instances", data=path.read_bytes()).raise_for_status()

    def results(self, patient):
        query = {"Level": "Instance", "Query": {"PatientID": patient, "Modality": "SEG\\SR"}}
        files = (self.call("GET", f"/instances/{n}/file") for n in self.call("POST", "/tools/find", json=query).json())
        return sorted((pydicom.dcmread(io.BytesIO(file.content)) for file in files), key=lambda data: data.Modality)

    def stored(self):
        """The files that it keeps. An instance that is sent again gets a new one."""
        return set(self.folder.glob("*/*/*"))


@pytest.fixture(scope="module")
def pacs(tmp_path_factory):
    orthanc, files = Orthanc(tmp_path_factory.mktemp("orthanc")), tmp_path_factory.mktemp("files")
    orthanc.start()
    try:
        slices = write_series(phantom()[0], files / "ct", "../CT patient")
        orthanc.add([*slices, *write_series(sonogram(1, frames=6)[0], files / "cine", "cine")])
        for seed in range(3):
            orthanc.add(write_series(sonogram(seed)[0], files / str(seed), f"still{seed}"))
        yield orthanc
    finally:
        orthanc.stop()


@pytest.fixture(scope="module")
def server(pacs, tmp_path_factory):
    url = f"http://lungseg:pass%20word%40%2F@127.0.0.1:{pacs.port}/dicom-web"
    folder = tmp_path_factory.mktemp("pacs") / "studies"
    with serving(folder, options=["--folder", folder, "--send", "read,approved"], source=url) as running:
        yield running
    assert "pass" not in running.log.read_text()


def linked(pacs, folder, monkeypatch, password=CREDENTIALS[1], send="read"):
    monkeypatch.setenv(address.SEND, send)
    monkeypatch.setenv(address.USER, CREDENTIALS[0])
    monkeypatch.setenv(address.PASSWORD, password)
    link = Link(workspace := Workspace(folder), f"{pacs.url}/dicom-web")
    link.list_if_due()
    return workspace, link


def named(server, word):
    return next(name for name in server.client.datastore()["objects"] if word in name)


def test_cases_are_listed_page_by_page_and_wrong_credentials_are_named(pacs, tmp_path, monkeypatch):
    monkeypatch.setattr(client, "PAGE", 2)
    workspace, link = linked(pacs, tmp_path, monkeypatch, "wrong")
    assert not workspace.cases.listed() and "refuses the credentials" in link.problems()[0]
    assert len(linked(pacs, tmp_path, monkeypatch)[0].cases.listed()) == 5
    assert len(linked(pacs, tmp_path, monkeypatch, "wrong")[0].cases.listed()) == 5


def test_a_series_is_fetched_when_asked_for_and_its_label_goes_back_as_seg_and_sr(pacs, server, tmp_path, monkeypatch):
    assert server.client.info()["datastore"]["total"] == 5 and not list(server.studies.glob("*/*.dcm"))
    case = server.client.next_sample("diversity", {"modality": "CT"})["id"]
    (tmp_path / "scan.nrrd").write_bytes(server.call("GET", "/datastore/image", params={"image": case}).content)
    image, truth = read_image(tmp_path / "scan.nrrd"), phantom()[1]
    assert np.array_equal(image.voxels, phantom()[0].voxels) and len(list(server.studies.glob("*/*.dcm"))) == len(
        image.voxels
    )
    assert dice(read_mask(tmp_path / server.client.infer("auto", case, {})[0], image).voxels, truth.voxels) > 0.8
    assert not pacs.results("../CT patient")

    write_mask(truth, tmp_path / "label.nrrd")
    server.client.save_label(case, str(tmp_path / "label.nrrd"), params={})
    seg, report = wait_for(lambda: len(found := pacs.results("../CT patient")) == 2 and found, 60, "the results")
    assert (seg.Modality, report.Modality, len(seg.SegmentSequence)) == ("SEG", "SR", 3)

    # Another site's server finds the label beside the series, and does not send it back.
    (tmp_path / "other").mkdir()
    workspace, link = linked(pacs, tmp_path / "other", monkeypatch)
    assert np.array_equal(workspace.label(workspace.cases.get(case)).voxels, truth.voxels)
    link.send()
    assert len(pacs.results("../CT patient")) == 2


def test_a_cine_that_was_never_fetched_opens_in_the_browser_and_its_label_is_sent(pacs, server):
    with chromium() as browser:
        viewer = Viewer(browser, server)
        viewer.open(named(server, "cine"))
        assert "Pleural contact" in viewer.page.inner_text("#lungseg-lesions")
        viewer.page.get_by_title("Frame 1:").click()
        for key in ("c", "c", "s"):
            viewer.press(key)
    seg, _ = wait_for(lambda: len(found := pacs.results("cine")) == 2 and found, 60, "the results")
    assert seg.NumberOfFrames == 2


def test_nothing_is_sent_unless_the_admin_names_its_state_and_nothing_twice(pacs, tmp_path, monkeypatch, lungseg):
    workspace, link = linked(pacs, tmp_path, monkeypatch, send="")
    case = workspace.cases.get(next(case.id for case in workspace.cases.listed() if case.id.startswith("still2")))
    mask = Mask(sonogram(2)[1].voxels, workspace.cases.image(case).geometry)
    reading = submit(workspace, case.id, mask)
    link.send()
    workspace, link = linked(pacs, tmp_path, monkeypatch, send="approved")
    workspace.refresh()
    link.send()
    assert not pacs.results("still2")
    for _ in range(2):
        workspace.decide(case, Act.APPROVE, reading.number, "rev")
        link.send()
        assert [data.get("PreliminaryFlag") for data in pacs.results("still2")] == [None, "FINAL"]
        reading = submit(workspace, case.id, mask)
    monkeypatch.setenv(address.FOLDER, str(tmp_path))
    status, _, error = lungseg("serve", f"{pacs.url}/dicom-web", "--folder", tmp_path, "--send", "flagged")
    assert status == 1 and "any of read,agreed,disputed,approved, got 'flagged'" in error


def test_a_label_made_while_the_pacs_is_down_is_kept_and_sent_later_once(pacs, tmp_path, monkeypatch):
    workspace, link = linked(pacs, tmp_path, monkeypatch)
    cached, absent = (next(c.id for c in workspace.cases.listed() if c.id.startswith(f"still{n}")) for n in (0, 1))
    case = workspace.cases.get(cached)
    pacs.stop()
    try:
        workspace, link = linked(pacs, tmp_path, monkeypatch)
        workspace.refresh()
        with pytest.raises(UnavailableError, match="does not answer"):
            workspace.cases.get(absent)
        assert CaseQueue(workspace).next_case("random", "reader").id == cached
        submit(workspace, cached, Mask(sonogram(0)[1].voxels, workspace.cases.image(case).geometry))
        link.send()
        assert any("1 labels wait" in problem for problem in link.problems())
    finally:
        pacs.start()
    link.send()
    assert len(pacs.results("still0")) == 2
    # As if the server had been killed before it could note the answer.
    sent = pacs.stored()
    workspace.database.run("DELETE FROM pacs_sent")
    link.send()
    assert pacs.stored() == sent and workspace.database.run("SELECT * FROM pacs_sent")


def test_a_series_that_was_still_arriving_is_fetched_again(pacs, tmp_path, monkeypatch):
    slices = write_series(phantom(seed=2)[0], tmp_path / "files", "late")
    (tmp_path / "studies").mkdir()
    for part in (slices[:10], slices[10:]):
        pacs.add(part)
        workspace, _ = linked(pacs, tmp_path / "studies", monkeypatch)
        workspace.refresh()
        [name] = [case.id for case in workspace.cases.listed() if case.id.startswith("late")]
        assert workspace.cases.get(name).slices == slices.index(part[-1]) + 1
