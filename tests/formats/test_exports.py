"""The report, the table and the training sets."""

import csv
import gzip
import json
import re

import numpy as np
import pytest
from monai.data import load_decathlon_datalist
from PIL import Image as Picture

from lungseg_app import api
from lungseg_app.imaging import Mask
from lungseg_app.imaging.dicom_seg import read_seg
from lungseg_app.imaging.dicom_writer import write_series
from lungseg_app.imaging.files import read_image, write_image
from lungseg_app.imaging.labels import read_mask, write_mask
from lungseg_app.labelling.workspace import Workspace
from lungseg_app.measurements import COLUMNS
from lungseg_app.store.revisions import Act
from tests.support.browser import chromium
from tests.support.images import ROOT, SAMPLES, dice, frames_image, labelled_folder, phantom, shipped, sonogram
from tests.support.labels import opened, proposed, submit

NAME = "Doe Jane"
MARKUP = "<img src=x onerror=alert(1)>"


@pytest.fixture
def folder(tmp_path):
    image, truth = sonogram(0)
    screen = np.pad(image.voxels, ((0, 0), (60, 0), (0, 0)))
    screen[0, 10:16, 20:120:3] = 255
    frames = {f"{NAME} {seed}": sonogram(seed) for seed in range(1, 4)}
    screen = frames_image(screen)
    frames[f"{NAME} screen"] = screen, Mask(np.pad(truth.voxels, ((0, 0), (60, 0), (0, 0))), screen.geometry)
    studies = labelled_folder(tmp_path / "studies", frames)
    write_series(phantom()[0], studies / NAME, NAME)
    write_mask(phantom()[1], studies / f"labels/final/{NAME}.nrrd")
    write_image(sonogram(5)[0], studies / f"{MARKUP}.png")
    return studies


def test_the_report_stands_alone_and_says_who_made_and_approved_each_mask(folder, lungseg, tmp_path):
    (folder / "broken.png").write_text("no picture")
    workspace = Workspace(folder)
    workspace.refresh()
    case = workspace.cases.get(f"{NAME} 1")
    workspace.decide(case, Act.WITHDRAW, workspace.labels.standing(case).label.number, "rev")
    proposal, mask = proposed(workspace, case.id)
    submit(workspace, case.id, mask, "=reader", started_from=proposal.number)
    other = workspace.cases.get(f"{NAME} 2")
    workspace.decide(other, Act.APPROVE, workspace.labels.standing(other).label.number, "rev")
    status, _, err = lungseg("report", folder, "--out", tmp_path / "report.html")
    assert status == 1 and "broken.png" in err
    with chromium() as browser:
        page, asked = browser.new_page(), []
        page.on("request", lambda request: asked.append(request.url))
        page.goto((tmp_path / "report.html").as_uri())
        assert [url for url in asked if not url.startswith("data:")] == [page.url]
        assert page.locator(".lesion").count() == 8 and all(
            page.locator("img").evaluate_all("all => all.map(i => i.naturalWidth)")
        )
        text = page.inner_text("body")
    assert f"{MARKUP} ultrasound" in text and "Not checked by a person Proposal: brn v0" in text
    assert "Read by =reader" in text and text.count("Approved") == text.count("Approved by rev") == 1
    assert "Lung-RADS size" in text and "sizes are in pixels" in text

    status, out, _ = lungseg("export", folder, "--out", tmp_path / "out")
    assert status == 0 and out.splitlines()[::2] == [
        f"Wrote 5 cases to {tmp_path / 'out'}",
        "Without a label: 1 unread",
    ]
    rows = list(csv.DictReader((tmp_path / "out/lesions.csv").read_text("utf-8-sig").splitlines()))
    signed = {row["id"]: (row["proposed_by"], row["read_by"], row["approved_by"]) for row in rows}
    assert (signed[case.id], signed[other.id]) == (("brn v0", "'=reader", ""), ("", "folder", "rev"))
    assert len(list((tmp_path / "out/dicom").glob("*/s*.dcm"))) == 10


def test_only_a_clips_checked_frames_are_scored_measured_and_exported(tmp_path, lungseg):
    image, truth = sonogram(1, frames=6)
    (folder := tmp_path / "studies").mkdir()
    write_image(image, folder / "clip.nrrd")
    workspace, voxels = opened(folder), truth.voxels.copy()
    # What the model guessed in an unchecked frame is large, and wrong.
    voxels[4] |= np.roll(voxels[4], 30, axis=1)
    submit(workspace, "clip", Mask(voxels, image.geometry, (0, 2)))
    [scored] = json.loads(lungseg("evaluate", folder, "--json")[1])["brn"]["cases"]
    own = shipped("brn").segment(image).mask.voxels
    assert scored["dice"] == pytest.approx(dice(own[[0, 2]], voxels[[0, 2]]))

    assert lungseg("export", folder, "--out", tmp_path / "dicom")[0] == 0
    [row] = csv.DictReader((tmp_path / "dicom/lesions.csv").read_text("utf-8-sig").splitlines())
    assert int(row["slice"]) == int(row["k"]) + 1 in (1, 3)
    exported = read_seg(tmp_path / "dicom/dicom/clip/seg.dcm", image).voxels
    assert np.array_equal(exported, voxels & np.isin(range(6), (0, 2))[:, None, None])
    assert lungseg("export", folder, "--out", tmp_path / "set", "--format", "nnunet")[0] == 0
    assert sorted(path.stem[-4:] for path in tmp_path.glob("set/*/labelsTr/*")) == ["0000", "0002"]
    assert lungseg("report", folder, "--out", tmp_path / "report.html")[0] == 0
    assert "Only these frames of 6 were checked, and count: 1, 3." in (tmp_path / "report.html").read_text()

    voxels[0] = False
    submit(workspace, "clip", Mask(voxels, image.geometry, (0,)))
    status, _, error = lungseg("export", folder, "--out", tmp_path / "healthy")
    assert status == 1 and "would call all of them healthy" in error


@pytest.mark.parametrize("served", [False, True])
def test_a_clips_mask_in_a_file_is_scored_on_its_marked_frames(tmp_path, lungseg, served):
    image = sonogram(1, frames=6)[0]
    voxels = shipped("brn").segment(image).mask.voxels & (np.arange(6) == 0)[:, None, None]
    labelled_folder(tmp_path, {"clip": (image, Mask(voxels, image.geometry))})
    assert not served or opened(tmp_path)
    assert json.loads(lungseg("evaluate", tmp_path, "--json")[1])["brn"]["cases"][0]["dice"] == 1


def test_every_column_is_explained():
    manual = (ROOT / "docs/results.md").read_text("utf-8")
    assert [column for column in COLUMNS if f"`{column}`" not in manual] == []


@pytest.mark.parametrize("layout", ["monai", "nnunet"])
def test_a_training_set_holds_every_label_and_no_name(folder, lungseg, tmp_path, layout):
    out, key = tmp_path / "out", tmp_path / "key.csv"
    assert lungseg("export", folder, "--out", out, "--format", layout, "--key", key)[0] == 0
    for path in (path for path in out.rglob("*") if path.is_file()):
        content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        assert b"Doe" not in content + bytes(path.relative_to(out))
    names = {row["id"]: row["name"] for row in csv.DictReader(key.read_text("utf-8-sig").splitlines())}
    for name, (image, truth) in ((NAME, phantom()), (f"{NAME} 2", sonogram(2))):
        [scan], [label] = (out.glob(f"*/{kind}Tr/{names[name]}*") for kind in ("images", "labels"))
        assert np.array_equal(read_mask(label, read_image(scan)).voxels, truth.voxels)
        assert np.mean(read_image(scan).voxels == image.voxels) > 0.97
    [screen] = out.glob(f"*/imagesTr/{names[f'{NAME} screen']}*")
    assert not np.asarray(Picture.open(screen))[:40].any()
    if layout == "monai":
        parts = [
            load_decathlon_datalist(out / "ultrasound/dataset.json", True, key) for key in ("training", "validation")
        ]
        assert (
            all(parts)
            and len({entry["image"] for part in parts for entry in part if read_image(out / entry["image"])}) == 4
        )
    else:
        about, splits = (
            json.loads((screen.parents[1] / name).read_text()) for name in ("dataset.json", "splits_final.json")
        )
        assert about["numTraining"] == 4 and screen.name.endswith(f"_0000{about['file_ending']}")
        assert all(len(fold["val"]) == 1 and len({*fold["val"], *fold["train"]}) == 4 for fold in splits)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("export studies --out studies/out", "lies in the studies folder"),
        ("export studies --out .", "not an empty folder"),
        ("export studies --out out --format monai --key out/key.csv", "outside --out"),
        ("report studies --out studies/labels", "ends in .html"),
        ("report studies nobody", "no case 'nobody'"),
        ("carry studies frame", "expected a CT scan"),
        ("serve ftp://host/pacs", "DICOMweb address"),
    ],
)
def test_bad_orders_are_refused(lungseg, tmp_path, monkeypatch, words, cause):
    labelled_folder(tmp_path / "studies", {"frame": sonogram()})
    monkeypatch.chdir(tmp_path)
    status, _, err = lungseg(*words.split())
    assert status == 1 and cause in err and [path.name for path in tmp_path.iterdir()] == ["studies"]


def test_the_manuals_python_example_runs(tmp_path, monkeypatch, capsys):
    [example] = re.findall(r"```python\n(.*?)```", (ROOT / "docs/results.md").read_text("utf-8"), re.DOTALL)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "sample_data").symlink_to(SAMPLES)
    exec(example, names := {})
    assert capsys.readouterr().out.startswith("1 ") and api.measure(names["image"], names["mask"])[0].confidence > 0.5
    assert np.array_equal(read_mask(tmp_path / "out/nodules.nii.gz", names["image"]).voxels, names["mask"].voxels)
    for bad in (
        lambda: api.read(SAMPLES),
        lambda: api.save(names["mask"], "a.png"),
        lambda: api.segment(names["image"], studies="none"),
    ):
        with pytest.raises(api.InputError):
            bad()
