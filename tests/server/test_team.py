"""Users, roles and secrets, on the real server under both of its launchers."""

import datetime
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import requests
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from lungseg_app.imaging import Mask
from lungseg_app.imaging.files import write_image
from lungseg_app.imaging.labels import read_mask, write_mask
from lungseg_app.store.database import Database
from lungseg_app.store.users import Users
from tests.support.browser import Viewer, chromium
from tests.support.images import ROOT, dice, sonogram
from tests.support.server import plugin, serving

PATIENT = "Doe Jane"


def frames(folder, count):
    folder.mkdir(exist_ok=True)
    for seed in range(count):
        write_image(sonogram(seed)[0], folder / f"{PATIENT} {seed}.png")
    return folder


@pytest.fixture(scope="module", params=["lungseg", "monailabel"])
def server(request, tmp_path_factory):
    folder = frames(tmp_path_factory.mktemp("team") / "studies", 12)
    (folder / f"{PATIENT}.nii.gz").write_text("broken")
    with serving(folder, request.param, ["--access_log"] if request.param == "monailabel" else []) as running:
        users = Users(Database(folder))
        names = {"one": "annotator", "two": "annotator", "reviewer": "reviewer", "admin": "admin"}
        running.prefixes = {name: f"/u/{users.add(name, role)}" for name, role in names.items()}
        yield running


def call(server, user, method, path, **arguments):
    return server.call(method, server.prefixes[user] + path, **arguments)


def submit(server, user, case, mask, tmp_path, query=""):
    write_mask(mask, tmp_path / "mask.nrrd")
    return call(
        server,
        user,
        "PUT",
        f"/datastore/label?image={case}{query}",
        files={"label": ("m.nrrd", (tmp_path / "mask.nrrd").read_bytes())},
    )


def test_once_there_are_users_every_route_needs_one(server):
    paths = call(server, "one", "GET", "/openapi.json").json()["paths"]
    assert len(paths) > 20
    for path, methods in paths.items():
        for method in methods:
            for prefix in ("", "/u/wrong", "/u/"):
                assert server.call(method, prefix + path).status_code == 401, (method, path)


def test_slicers_client_works_through_a_personal_address_until_it_is_revoked(server, lungseg, tmp_path):
    status, out, _ = lungseg("users", "add", "visitor", "--studies", server.studies, "--url", server.url)
    client = plugin.MONAILabelClient(out.strip(), str(tmp_path), "user-xyz")
    sample = client.next_sample("random", {})
    assert status == 0 and not client.auth_enabled() and not sample["path"] and requests.get(out.strip()).ok
    file, _ = client.infer("auto", sample["id"], {})
    client.save_label(sample["id"], file, params={})
    assert client.datastore()["objects"][sample["id"]]["labels"]["final"]["info"]["author"] == "visitor"
    assert "already a user" in lungseg("users", "add", "visitor", "--studies", server.studies)[2]
    assert "annotator  visitor" in lungseg("users", "list", "--studies", server.studies)[1]
    assert lungseg("users", "remove", "visitor", "--studies", server.studies)[0] == 0
    with pytest.raises(plugin.MONAILabelClientException, match="401"):
        client.info()


@pytest.mark.parametrize(
    ("method", "path", "below", "role"),
    [
        ("POST", "/train/wi_unetpp", "reviewer", "admin"),
        ("DELETE", "/train/", "reviewer", "admin"),
        ("PUT", "/train/automatic?after=0", "reviewer", "admin"),
        ("POST", "/versions/brn/promote?version=9", "reviewer", "admin"),
        ("POST", "/versions/brn/roll-back", "reviewer", "admin"),
        ("GET", "/datastore/?output=train", "reviewer", "admin"),
        ("DELETE", "/datastore/image?id=none", "reviewer", "admin"),
        ("DELETE", "/datastore/label?id=none&tag=final", "one", "reviewer"),
        ("PUT", "/datastore/updatelabelinfo?label=none&tag=final", "one", "reviewer"),
        ("POST", "/datastore/label/restore?label=none&revision=1", "one", "reviewer"),
    ],
)
def test_each_role_stops_where_the_next_begins(server, method, path, below, role):
    refusal = call(server, below, method, path)
    assert refusal.status_code == 403 and f"needs the role {role}" in refusal.text
    assert call(server, role, method, path).status_code in (200, 400, 404)


def test_only_an_admin_sees_the_unusable_files(server):
    assert (
        PATIENT in call(server, "admin", "GET", "/info/").text
        and PATIENT not in call(server, "one", "GET", "/info/").text
    )


def test_eight_annotators_at_once_get_eight_cases(server):
    with ThreadPoolExecutor(8) as pool:
        replies = pool.map(lambda s: call(server, "one", "POST", f"/activelearning/{s}"), ["random", "diversity"] * 4)
    assert len({reply.json()["id"] for reply in replies}) == 8


def test_two_readers_labels_are_both_kept_with_their_agreement_and_can_be_restored(server, tmp_path):
    write_image(sonogram(20)[0], server.studies / "shared.png")
    image, first = sonogram(20)
    second = Mask(np.roll(first.voxels, 5, axis=2), first.geometry)
    assert all(call(server, user, "POST", "/infer/auto?image=shared").ok for user in ("one", "two"))
    numbers = [
        submit(server, user, "shared", mask, tmp_path).json()["revision"]
        for user, mask in (("one", first), ("two", second))
    ]
    assert submit(server, "one", "shared", first, tmp_path, "&tag=version_1").status_code == 403

    def history():
        return call(server, "one", "GET", "/datastore/label/history?label=shared").json()

    rows = history()["revisions"]
    assert [(row["author"], row["state"]) for row in rows] == [("one", "current"), ("two", "disputing")]
    assert all(row["proposal"] < numbers[0] and datetime.datetime.fromisoformat(row["time"]) for row in rows)
    assert history()["agreement"] == [
        {"readers": ["one", "two"], "dice": pytest.approx(dice(first.voxels, second.voxels))}
    ]
    (tmp_path / "old.nrrd").write_bytes(
        call(server, "one", "GET", f"/datastore/label?label=shared&revision={numbers[0]}").content
    )
    assert np.array_equal(read_mask(tmp_path / "old.nrrd", image).voxels, first.voxels)

    assert call(server, "reviewer", "DELETE", "/datastore/label?id=shared&tag=final").ok
    assert not (server.studies / "labels/final/shared.png").exists()
    restore = "/datastore/label/restore?label=shared&revision={}"
    assert call(server, "reviewer", "POST", restore.format(rows[0]["proposal"])).status_code == 400
    assert call(server, "reviewer", "POST", restore.format(numbers[0])).ok
    assert np.array_equal(read_mask(server.studies / "labels/final/shared.png", image).voxels, first.voxels)
    assert [(row["author"], row["act"], row["state"]) for row in history()["revisions"]] == [
        ("one", "read", "current"),
        ("two", "read", "earlier"),
        ("reviewer", "withdrawn", "withdrawal"),
        ("reviewer", "restored", "decision"),
    ]


def test_a_browser_swaps_the_address_for_a_cookie_and_submits_under_its_users_name(server):
    write_image(sonogram(21)[0], server.studies / "browsed.png")
    with chromium() as browser:
        viewer = Viewer(browser, server)
        viewer.page.goto(server.url + server.prefixes["two"])
        [cookie] = [c for c in viewer.page.context.cookies() if c["name"].startswith("lungseg")]
        assert (
            viewer.page.url == f"{server.url}/" and cookie["httpOnly"] and cookie["value"] not in server.prefixes["two"]
        )
        viewer.page.get_by_text("browsed").first.click()
        viewer.settled()
        viewer.press("s")
    assert call(server, "one", "GET", "/datastore/label/info?label=browsed&tag=final").json()["author"] == "two"


def test_no_secret_is_stored_and_neither_a_secret_nor_a_name_is_logged(server):
    for case in (PATIENT, f"{PATIENT} 3", f"{PATIENT} unknown"):
        call(server, "admin", "POST", f"/infer/wi_unetpp?image={case}")
    log, stored = server.log.read_text(), (server.studies / ".lungseg/index.sqlite").read_bytes()
    assert "1 files are left out" in log and "Doe" not in log
    assert not any(prefix[3:] in log or prefix[3:].encode() in stored for prefix in server.prefixes.values())
    assert (server.studies / ".lungseg").stat().st_mode & 0o077 == 0


def test_removing_the_last_user_does_not_open_the_server(tmp_path):
    users = Users(Database(tmp_path))
    users.add("only", "admin")
    users.remove("only")
    assert users.holding("") is None


@pytest.mark.filterwarnings("ignore:Unverified HTTPS")
def test_tls_is_one_option(tmp_path):
    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=localhost")
    now = datetime.datetime.now(datetime.UTC)
    certificate = x509.CertificateBuilder(
        name, name, key.public_key(), 1, now.replace(tzinfo=None), now.replace(tzinfo=None) + datetime.timedelta(1)
    )
    pem = serialization.Encoding.PEM
    (tmp_path / "server.pem").write_bytes(
        certificate.sign(key, hashes.SHA256()).public_bytes(pem)
        + key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    with serving(frames(tmp_path / "studies", 1), options=["--tls", tmp_path / "server.pem"]) as server:
        assert server.url.startswith("https") and server.client.infer("auto", f"{PATIENT} 0", {})[1]["lesions"]


def test_a_full_disk_refuses_a_save_and_loses_no_earlier_one(tmp_path):
    disk = tmp_path / "studies"
    disk.mkdir()
    if subprocess.run(
        ["mount", "-t", "tmpfs", "-o", "size=2m", "tmpfs", disk], check=False, capture_output=True
    ).returncode:
        pytest.skip("a small disk to fill has to be mounted, which needs root")
    try:
        image, truth = sonogram(0)
        case, kept, refused = f"{PATIENT} 0", {}, 0
        with serving(frames(disk, 1)) as server:
            server.prefixes = {"": ""}
            # Each time one more page is free, so the disk fills up at every step of a save in turn.
            for pages in (400, *range(24), 400):
                (disk / ".filler").unlink(missing_ok=True)
                status = os.statvfs(disk)
                (disk / ".filler").write_bytes(bytes(max(0, status.f_bavail - pages) * status.f_bsize))
                mask = Mask(np.roll(truth.voxels, len(kept) + refused, axis=2), truth.geometry)
                reply = submit(server, "", case, mask, tmp_path)
                assert reply.status_code in (200, 507), reply.text
                refused += not reply.ok
                kept |= {reply.json()["revision"]: mask} if reply.ok else {}
            assert refused > 3 and reply.ok
            for number, mask in kept.items():
                (tmp_path / "back.nrrd").write_bytes(
                    server.call("GET", f"/datastore/label?label={case}&revision={number}").content
                )
                assert np.array_equal(read_mask(tmp_path / "back.nrrd", image).voxels, mask.voxels)
            assert np.array_equal(read_mask(disk / f"labels/final/{case}.png", image).voxels, mask.voxels)
    finally:
        subprocess.run(["umount", "--lazy", disk], check=True)


def test_no_acknowledged_save_is_lost_when_the_server_and_the_trainer_are_killed():
    command = [sys.executable, "-m", "benchmarks.durability", "--kills", "12"]
    run = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    assert run.returncode == 0 and "none lost" in run.stdout, run.stdout + run.stderr
