import csv
import json
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image as Picture
from skimage import data

from lungseg_app.imaging import Mask
from lungseg_app.imaging.components import parts
from lungseg_app.imaging.files import read_image, write_image
from lungseg_app.imaging.labels import read_mask
from lungseg_app.labelling.datasets import read_dataset
from lungseg_app.store.folder import discover
from tests.support.images import SAMPLES, dice, faint_phantom, labelled_folder, phantom, sonogram
from tests.support.videos import save_video


def rows_of(path):
    return list(csv.DictReader(path.read_text("utf-8-sig").splitlines()))


def test_help_loads_no_numerical_library():
    run = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "lungseg_app", "--help"], capture_output=True, text=True, check=True
    )
    assert "segment" in run.stdout and "torch" not in run.stderr and "numpy" not in run.stderr


def test_segment_marks_the_samples_and_leaves_their_folder_alone(lungseg, studies, tmp_path):
    before = sorted(studies.rglob("*"))
    status, out, _ = lungseg("segment", studies, "--out", tmp_path / "out")
    assert status == 0 and sorted(studies.rglob("*")) == before
    rows = rows_of(tmp_path / "out/lesions.csv")
    for source in discover(studies).sources:
        [file] = (tmp_path / "out/masks").glob(f"{source.id}.*")
        mask = read_mask(file, source.read()).voxels
        own = [row for row in rows if row["id"] == source.id]
        assert own and all(mask[int(row["k"]), int(row["j"]), int(row["i"])] and row["confidence"] for row in own)
        assert (np.asarray(Picture.open(tmp_path / f"out/overlays/{source.id}.png")) == (255, 200, 0)).all(axis=2).any()
        assert f"{source.id}: {len(own)} lesion" in out
    assert sum(path.stat().st_size for path in SAMPLES.rglob("*")) < 5e6


def test_segment_lists_what_it_nearly_marked_apart_from_the_lesions(lungseg, tmp_path):
    write_image(image := faint_phantom()[0], tmp_path / "scan.nrrd")
    _, out, _ = lungseg("segment", tmp_path / "scan.nrrd", "--out", tmp_path / "out", "--sensitivity", 0.05)
    rows, mask = rows_of(tmp_path / "out/possible_lesions.csv"), read_mask(tmp_path / "out/masks/scan.nrrd", image)
    places = tuple([int(row[axis]) for row in rows] for axis in "kji")
    assert rows and out.endswith(f", {len(rows)} possible\n")
    assert faint_phantom()[1].voxels[places].all() and not mask.voxels[places].any()


def test_one_bad_file_gets_a_line_and_stops_nothing(lungseg, tmp_path):
    write_image(sonogram()[0], tmp_path / "=1+1.png")
    (tmp_path / "bad.nii.gz").write_text("text")
    for _ in range(2):
        status, out, err = lungseg("segment", tmp_path, "--out", tmp_path / "out")
        assert (
            (status, out) == (1, "=1+1: 1 lesion\n")
            and err.startswith("lungseg: bad.nii.gz: ")
            and err.count("\n") == 1
        )
    [row] = rows_of(tmp_path / "out/lesions.csv")
    assert (row["id"], row["unit"]) == ("'=1+1", "px")


def test_without_monai_label_serve_says_how_to_get_it(lungseg, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "monailabel", None)
    status, _, err = lungseg("serve", tmp_path)
    assert status == 1 and "needs MONAI Label" in err and "make install" in err


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("segment missing.png --out out", "missing.png: there is no such file"),
        ("segment notes.txt --out out", "notes.txt: expected DICOM or"),
        ("segment scan.nrrd --model brn --out out", "scan.nrrd: model brn is for ultrasound"),
        ("segment scan.nrrd --model unet --out out", "no model 'unet'"),
        ("segment scan.nrrd --weights . --out out", "holds no model"),
        ("segment scan.nrrd --out .", "that Lungseg did not make"),
        ("evaluate .", "no mask in labels/final"),
        ("serve missing", "no such folder"),
        ("train . --model brn", "no labelled ultrasound case"),
        ("train . --model brn --out out", "no labelled ultrasound case"),
        ("train . --model brn --minutes 0", "minutes above 0"),
        ("train . --model brn --shares 1,2", "--shares as 1 numbers"),
        ("train . --model brn --variant vgg16", "trained from scratch"),
        ("models . --promote brn 3", "no version 3"),
        ("simulate ultrasound .", "not an empty folder"),
        ("simulate ct out --slice-mm 0", "slice step"),
        ("import pu2756 .", "expected images/"),
    ],
)
def test_bad_input_gets_one_line_and_changes_no_file(lungseg, tmp_path, monkeypatch, words, cause):
    monkeypatch.chdir(tmp_path)
    write_image(phantom()[0], tmp_path / "scan.nrrd")
    for name in ("notes.txt", "lesions.csv"):
        (tmp_path / name).write_text("mine")
    status, _, err = lungseg(*words.split())
    assert status == 1 and cause in err and err.count("\n") == 1
    assert sorted(p.name for p in tmp_path.rglob("*") if p.is_file() and ".lungseg" not in p.parts) == [
        "lesions.csv",
        "notes.txt",
        "scan.nrrd",
    ]


def test_evaluate_scores_what_segment_writes(lungseg, tmp_path):
    lungseg("simulate", "ultrasound", tmp_path / "cases", "--count", 6)
    lungseg("segment", tmp_path / "cases", "--out", tmp_path / "out")
    report = json.loads(lungseg("evaluate", tmp_path / "cases", "--json")[1])["brn"]
    for case, scores in zip(read_dataset(tmp_path / "cases").cases, report["cases"], strict=True):
        image, truth = case.read()
        marked = read_mask(tmp_path / f"out/masks/{case.id}.png", image).voxels
        assert scores["dice"] == pytest.approx(dice(marked, truth.voxels) if (marked | truth.voxels).any() else 1)
    assert "assd_mm" in lungseg("evaluate", tmp_path / "cases", "--clicks", 2)[1]


def test_evaluate_gives_the_froc_curve_of_a_folder(lungseg, tmp_path):
    image, truth = phantom()
    # One nodule is left out of the label, so that the surest marks include a false one.
    (window, part), *_ = parts(truth.voxels)
    label = Mask(truth.voxels.copy(), truth.geometry)
    label.voxels[window] &= ~part
    label.voxels[0, :3, :3] = True
    labelled_folder(tmp_path, {"scan": (image, label)})
    points = json.loads(lungseg("evaluate", tmp_path, "--froc", "--json")[1])["wi_unetpp"]["froc"]
    found = {point["false_marks_a_scan"]: point["found"] for point in points}
    assert found[0.125] <= found[1] == found[8] == pytest.approx(2 / 3) and points[0]["sensitivity"] < 0.2
    assert "                 8          0.667" in lungseg("evaluate", tmp_path, "--froc")[1]
    assert "neither --clicks" in lungseg("evaluate", tmp_path, "--froc", "--clicks", 1)[2]
    assert "needs a CT scan" in lungseg("evaluate", labelled_folder(tmp_path / "us", {"a": sonogram()}), "--froc")[2]


def test_the_public_set_is_imported_and_one_command_fits_it(lungseg, tmp_path):
    layout = {"0001/1": ["0001/mask"], "0002/1": ["0002/1"], "0002/10": ["0002/10_a"], "0003/1": []}
    for seed, (frame, masks) in enumerate(layout.items()):
        image, mask = sonogram(seed)
        for path, pixels in [
            (f"images/{frame}", image.voxels[0]),
            *((f"masks/{m}", mask.voxels[0] * 200 + 20) for m in masks),
        ]:
            (tmp_path / "set" / path).parent.mkdir(parents=True, exist_ok=True)
            Picture.fromarray(pixels.astype(np.uint8)).convert("RGB").save(tmp_path / f"set/{path}.png")
    status, out, err = lungseg("import", "pu2756", tmp_path / "set")
    assert status == 1 and "Wrote 3 cases" in out and "images/0003/1.png: no mask" in err
    studies = tmp_path / "set-studies"
    cases = read_dataset(studies).cases
    assert [(case.id, case.patient[-1]) for case in cases] == [("0001-1", "1"), ("0002-1", "2"), ("0002-10", "2")]
    assert [case.read()[1].digest() for case in cases] == [sonogram(seed)[1].digest() for seed in range(3)]

    assert lungseg("train", studies, "--model", "brn", "--steps", 2)[1].startswith("brn v1 stays a candidate")
    assert "Jiang" in (studies / ".lungseg/models/brn/v1/card.json").read_text()
    assert "v1   candidate" in lungseg("models", studies)[1]
    assert "v1   live" in lungseg("models", studies, "--promote", "brn", 1)[1]
    assert "brn        v0   live" in lungseg("models", studies, "--roll-back", "brn")[1]


def test_a_clip_gets_an_overlay_video_and_each_lesions_areas_and_a_photograph_a_warning(lungseg, tmp_path):
    image, _ = sonogram(1, frames=12)
    save_video(image.voxels, tmp_path / "clip.gif", "gif", 10, "gray")
    Picture.fromarray(data.camera()).save(tmp_path / "photo.png")
    status, out, _ = lungseg("segment", tmp_path / "clip.gif", tmp_path / "photo.png", "--out", tmp_path / "out")
    assert not status and out.splitlines()[0] == "clip: 1 lesion" and "Warning: This does not look like" in out

    mask, areas = read_mask(tmp_path / "out/masks/clip.nrrd", image).voxels, rows_of(tmp_path / "out/areas.csv")
    assert [float(row["area"]) for row in areas] == mask.sum(axis=(1, 2)).tolist()
    assert (areas[-1]["slice"], areas[-1]["seconds"]) == ("12", "1.1")
    assert rows_of(tmp_path / "out/lesions.csv")[0]["slice"] == max(areas, key=lambda row: float(row["area"]))["slice"]
    assert [row["id"] for row in rows_of(tmp_path / "out/warnings.csv")] == ["photo"]
    video = read_image(tmp_path / "out/overlays/clip.mp4")
    assert len(video.voxels) == 12 and video.frame_ms == pytest.approx(100)
    for frame in range(12):
        red, _, blue = video.shown(frame).astype(int).transpose(2, 0, 1)
        outline = np.argwhere(red > blue + 100) * mask.shape[2] / red.shape[1]
        assert np.hypot(*(np.median(outline, axis=0) - np.argwhere(mask[frame]).mean(axis=0))) < 12
