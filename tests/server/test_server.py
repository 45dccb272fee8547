import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path

import numpy as np
import psutil
import pytest

from lungseg_app.imaging import Mask
from lungseg_app.imaging.files import read_image, write_image
from lungseg_app.imaging.labels import read_mask, write_mask
from tests.support.images import dice, frames_image, phantom, sonogram
from tests.support.server import serving, wait_for
from tests.support.slicer_scene import SlicerScene


@pytest.fixture(scope="module", params=["lungseg", "monailabel"])
def server(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("server") / "studies"
    folder.mkdir()
    write_image(phantom()[0], folder / "scan.nii.gz")
    for seed in range(3):
        write_image(sonogram(seed)[0], folder / f"frame{seed}.png")
    (folder / "broken.nii.gz").write_text("not a scan")
    with serving(folder, request.param) as running:
        yield running


def file_of(tmp_path, name, volume):
    (write_image if hasattr(volume, "modality") else write_mask)(volume, tmp_path / name)
    return name, (tmp_path / name).read_bytes()


def state(server):
    files = {p: p.stat().st_mtime_ns for p in server.studies.parent.rglob("*") if p.is_file()}
    kept = {p: time for p, time in files.items() if not ({".lungseg"} & set(p.parts) or "client-" in str(p))}
    return kept, server.client.datastore(), list((server.studies / ".lungseg/uploads").glob("*"))


def test_only_this_machine_is_listened_to(server):
    sockets = psutil.Process(server.process.pid).net_connections()
    assert [s.laddr.ip for s in sockets if s.status == "LISTEN"] == ["127.0.0.1"]


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "http://elsewhere.example"},
        {"Origin": "null"},
        {"X-Forwarded-For": "192.0.2.1"},
        {"Host": "elsewhere.example"},
        {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "image"},
    ],
)
def test_other_web_pages_are_refused(server, headers):
    reply = server.call("GET", "/info/", headers=headers)
    assert reply.status_code == 403 and "access-control-allow-origin" not in reply.headers
    assert server.call("GET", "/info/", headers={"Origin": server.url}).ok


def test_bad_requests_name_their_cause_and_change_nothing(server, tmp_path):
    ct_mask, frame_mask = file_of(tmp_path, "m.nrrd", phantom()[1]), file_of(tmp_path, "f.nrrd", sonogram(0)[1])
    server_path = str(server.studies / "scan.nii.gz")

    def params(**values):
        return {"data": {"params": json.dumps(values)}}

    cases = [
        ("POST", "/infer/auto?image=nobody", {}, 404, "no case 'nobody'"),
        ("POST", f"/infer/auto?image={server_path}", {}, 404, "no case"),
        ("POST", "/infer/auto?image=broken", {}, 400, "broken.nii.gz"),
        ("POST", "/infer/auto", {}, 400, "expected a case"),
        ("POST", "/infer/auto?session_id=old", {}, 404, "has ended"),
        ("POST", "/infer/other?image=scan", {}, 404, "no model 'other'"),
        ("POST", "/infer/brn?image=scan", {}, 400, "scan: model brn is for ultrasound, but this image is CT"),
        ("POST", "/infer/wi_unetpp?image=frame0", {}, 400, "is for CT"),
        ("POST", "/infer/auto", {"files": {"file": ("mine.png", b"text")}}, 400, "mine.png"),
        ("POST", "/infer/auto?image=scan", {"data": {"params": "{"}}, 400, "JSON"),
        ("POST", "/infer/auto?image=scan", params(sensitivity=7), 400, "sensitivity"),
        ("POST", "/infer/auto?image=scan", params(result_extension="/../x"), 400, "result_extension"),
        ("POST", "/infer/auto?image=scan", params(save_label=True, label_tag="final"), 400, "label_tag"),
        ("PUT", "/datastore/label?image=frame0", {"files": {"label": ct_mask}}, 400, "m.nrrd, sent for frame0"),
        ("PUT", "/datastore/label?image=scan", {"files": {"label": frame_mask}}, 400, "another image"),
        ("PUT", "/datastore/label?image=scan", {"files": {"label": ("m.nrrd", ct_mask[1][:-60])}}, 400, "m.nrrd"),
        ("PUT", "/datastore/label?image=scan&tag=../x", {"files": {"label": ct_mask}}, 400, "tag"),
        ("PUT", "/datastore/label?image=../x", {"files": {"label": ct_mask}}, 404, "no case"),
        ("PUT", "/datastore/?image=new", {"files": {"file": ("new.nrrd", b"text")}}, 400, "new.nrrd"),
        (
            "PUT",
            "/datastore/?image=Scan",
            {"files": {"file": file_of(tmp_path, "a.png", sonogram(5)[0])}},
            409,
            "already",
        ),
        ("GET", "/datastore/image?image=", {}, 404, "no case"),
        ("GET", "/datastore/label?label=scan&tag=final", {}, 404, "no label"),
        ("POST", "/activelearning/best", {}, 404, "no strategy"),
        ("POST", "/train/other", {}, 404, "no model"),
        ("POST", "/train/wi_unetpp", {}, 400, "no labelled CT case"),
        ("POST", "/train/brn", {"json": {"minutes": -1}}, 422, "minutes"),
        ("POST", "/infer/auto?image=scan&output=dicom_seg", {}, 422, "output"),
        ("POST", "/batch/infer/auto", {}, 404, ""),
        ("GET", "/proxy/dicom/qido/studies", {}, 404, ""),
        ("GET", "/logs/?logfile=/etc/passwd", {}, 404, ""),
        ("PUT", "/session/?uncompress=true", {"files": {"files": ("all.zip", b"PK")}}, 400, "all.zip"),
        ("PUT", "/model/brn", {"files": {"file": ("model.pt", b"pickle")}}, 404, ""),
    ]
    before = state(server)
    for method, path, arguments, status, cause in cases:
        reply = server.call(method, path, **arguments)
        assert (reply.status_code, cause in reply.text) == (status, True), (path, reply.text)
    assert state(server) == before
    assert any("broken.nii.gz" in problem for problem in server.client.info()["datastore"]["problems"])


def test_a_volume_opened_in_slicer_is_segmented_as_a_session_or_an_upload(server, tmp_path):
    for name, (image, truth) in {"W/O contrast": phantom(seed=5), "../frame": sonogram(3)}.items():
        write_image(image, tmp_path / "local.nrrd")
        scene, sent = SlicerScene(tmp_path / "local.nrrd", []), tmp_path / "sent.nii.gz"
        scene.write_volume(sent)
        session = server.client.create_session(str(sent))["session_id"]
        lent, _ = server.client.infer("auto", name, {}, session_id=session)
        for _ in range(2):
            assert server.client.upload_image(str(sent), name) == {"image": name}
        kept, _ = server.client.infer("auto", name, {})
        masks = [read_mask(Path(file), read_image(sent)).voxels for file in (lent, kept)]
        assert np.array_equal(*masks) and dice(masks[0], truth.voxels) > 0.7
        server.call("DELETE", "/datastore/image", params={"id": name})
        assert name not in server.client.datastore()["objects"]
    assert not list(server.studies.parent.glob("frame*"))


def test_a_file_copied_in_while_serving_is_a_case(server):
    shutil.copy(server.studies / "frame0.png", server.studies / "Late.PNG")
    assert server.call("POST", "/infer/auto?image=Late&output=json").json()["lesions"]


def test_concurrent_saves_are_all_kept_and_the_last_is_current(server, tmp_path):
    image, truth = sonogram(1)

    def save(number):
        mask = Mask(np.roll(truth.voxels, number, axis=2), truth.geometry)
        name, content = file_of(tmp_path, f"{number}.nrrd", mask)
        reply = server.call("PUT", "/datastore/label?image=frame1", files={"label": (name, content)})
        return reply.json()["revision"], number

    with ThreadPoolExecutor(16) as pool:
        saves = dict(pool.map(save, range(16)))
    assert len(saves) == 16
    expected = np.roll(truth.voxels, saves[max(saves)], axis=2)
    for file in (server.client.download_label("frame1", "final"), server.studies / "labels/final/frame1.png"):
        assert np.array_equal(read_mask(tmp_path / file, image).voxels, expected)


def test_training_shows_progress_blocks_nobody_and_can_be_stopped(server, tmp_path):
    server.call("PUT", "/datastore/label?image=frame2", files={"label": file_of(tmp_path, "m.png", sonogram(2)[1])})
    server.client.train_start("brn", {"minutes": 10, "steps": 100})
    assert server.call("POST", "/train/brn").status_code == 409
    wait_for(lambda: server.client.info()["train_stats"]["brn"]["epoch"] > 0, 120, "progress")
    assert server.client.infer("auto", "frame0", {})[1]["version"] == 0
    assert server.client.train_stop()["status"] == "STOPPED"
    assert "stopped" in server.training_ended()["outcome"]
    assert server.client.infer("auto", "frame0", {})[1]["version"] == 0


def test_parameters_cannot_name_a_file_on_the_server(server):
    params = {"image": str(server.studies / "scan.nii.gz"), "model": "wi_unetpp", "result_file": "/tmp/out"}
    reply = server.call("POST", "/infer/auto?image=frame0&output=json", data={"params": json.dumps(params)})
    assert reply.json()["model"] == "brn"
    assert "root:" not in server.call("GET", "/ohif/..%2f..%2f..%2f..%2f..%2f..%2f..%2f..%2f..%2fetc/passwd").text


def test_a_request_past_the_size_limit_is_refused_before_it_is_sent(server):
    with closing(HTTPConnection("127.0.0.1", server.port)) as connection:
        headers = {"Content-Type": "multipart/form-data; boundary=b", "Content-Length": str(5 << 30)}
        connection.request("PUT", "/datastore/?image=big", headers=headers)
        reply = connection.getresponse()
        assert (reply.status, b"limit of 4096 MB" in reply.read()) == (413, True)
    unannounced = (b" " * (1 << 20) for _ in range(65))
    assert (
        server.call("POST", "/train/brn", data=unannounced, headers={"Content-Type": "application/json"}).status_code
        == 413
    )


def test_a_long_inference_holds_up_no_other_request(server, tmp_path):
    clip = file_of(tmp_path, "clip.nrrd", frames_image(np.repeat(sonogram()[0].voxels, 100, axis=0)))
    with ThreadPoolExecutor(1) as pool:
        slow, answered = pool.submit(server.call, "POST", "/infer/auto", files={"file": clip}), 0
        while not slow.done():
            answered += server.call("GET", "/info/").ok
    assert slow.result().ok and answered > 20


def test_a_label_for_an_image_that_was_replaced_meanwhile_is_refused(server, tmp_path):
    image, truth = sonogram(6)
    write_image(image, server.studies / "swapped.png")
    assert server.call("GET", "/datastore/image?image=swapped").ok
    write_image(frames_image(image.voxels[:, :, ::-1]), server.studies / "swapped.png")

    def submit():
        return server.call("PUT", "/datastore/label?image=swapped", files={"label": file_of(tmp_path, "m.png", truth)})

    assert server.call("GET", "/datastore/image/info?image=swapped").json()["path"]
    assert submit().status_code == 409 and "replaced after you opened it" in submit().text
    assert server.call("GET", "/datastore/image?image=swapped").ok and submit().ok
