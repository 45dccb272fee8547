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
from lungseg_app.imaging.dicom_writer import write_series
from lungseg_app.imaging.files import read_image, write_image
from lungseg_app.imaging.labels import read_mask, write_mask
from lungseg_app.labelling.workspace import Workspace
from lungseg_app.measurements import COLUMNS
from lungseg_app.store.labels import FINAL
from tests.support.browser import chromium
from tests.support.images import ROOT, SAMPLES, frames_image, labelled_folder, phantom, sonogram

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
    workspace.withdraw(case, FINAL, "reader")
    workspace.submit(case, workspace.proposals.make(case).mask, FINAL, "=reader", {})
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
    assert f"{MARKUP} ultrasound" in text and "Not approved by a person Proposal: brn v0" in text
    assert "Approved by =reader" in text and "Lung-RADS size" in text and "sizes are in pixels" in text

    assert lungseg("export", folder, "--out", tmp_path / "out")[:2] == (0, f"Wrote 5 cases to {tmp_path / 'out'}\n")
    rows = list(csv.DictReader((tmp_path / "out/lesions.csv").read_text("utf-8-sig").splitlines()))
    assert [(r["proposed_by"], r["approved_by"]) for r in rows if r["id"] == case.id] == [("brn v0", "'=reader")]
    assert len(list((tmp_path / "out/dicom").glob("*/s*.dcm"))) == 10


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
