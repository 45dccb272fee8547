"""An export that can be cited."""

import csv
import hashlib
import json
import re
import subprocess
import time
from dataclasses import replace

import numpy as np
import pydicom
import pytest
from scipy import ndimage

from lungseg_app.imaging import Mask
from lungseg_app.imaging.dicom_seg import read_seg
from lungseg_app.imaging.dicom_writer import write_series
from lungseg_app.imaging.files import write_image
from lungseg_app.measurements import measure
from tests.formats.test_dicom_results import dcmqi, faults
from tests.support.images import phantom, sonogram
from tests.support.labels import opened, proposed, submit

NAME, COMMENT = "Doe Jane", "=Doe's old scar \\ ü"


@pytest.fixture(scope="module")
def studies(tmp_path_factory):
    """Two readers have agreed on a scan and on five frames, and one more frame waits for the second."""
    folder = tmp_path_factory.mktemp("cited") / "studies"
    write_series(phantom()[0], folder / NAME, NAME)
    for seed in range(6):
        write_image(sonogram(seed)[0], folder / f"{NAME} {seed}.png")
    (workspace := opened(folder)).blind_reading.configure("boss", readers=2)
    for case in workspace.cases.all():
        proposal, mask = proposed(workspace, case.id)
        said = {"texture": "solid", "comment": COMMENT} if case.id == NAME else {"air_bronchogram": "static"}
        record = replace(measure(workspace.cases.image(case), mask)[0].record, attributes=said)
        submit(workspace, case.id, mask, "ann", started_from=proposal.number, lesions=(record,))
        if case.id != f"{NAME} 5":
            submit(
                workspace,
                case.id,
                Mask(ndimage.binary_dilation(mask.voxels, np.ones((1, 1, 2))), mask.geometry),
                "b/ob",
            )
    return folder


def contents(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("layout", ["dicom", "rtstruct", "monai", "nnunet"])
def test_exporting_again_gives_the_same_files_and_the_manifest_lists_them_all(studies, tmp_path, lungseg, layout):
    status, out, _ = lungseg("export", studies, "--out", tmp_path / "one", "--format", layout)
    time.sleep(1)
    assert (status, lungseg("export", studies, "--out", tmp_path / "two", "--format", layout)[0]) == (0, 0)
    files, again = contents(tmp_path / "one"), contents(tmp_path / "two")
    assert [name for name in {*files, *again} if files.get(name) != again.get(name)] == []
    manifest = json.loads(files["manifest.json"])
    assert hashlib.sha256(files["manifest.json"]).hexdigest() in out
    assert manifest["files"].keys() == files.keys() - {"manifest.json", "SHA256SUMS"}
    subprocess.run(["sha256sum", "--check", "--quiet", "SHA256SUMS"], cwd=tmp_path / "one", check=True)
    assert manifest["without_label"] == {"in study": 1} and {case["state"] for case in manifest["cases"]} == {"agreed"}
    for case in manifest["cases"]:
        proposer = "wi_unetpp v0" if case["modality"] == "CT" else "brn v0"
        assert [(each["reader"], each["proposed_by"]) for each in case["readers"]] == [
            ("ann", proposer),
            ("b/ob", None),
        ]
        assert any("readers/b%2Fob/" in name and re.search(rf"{case['id']}[/.]", name) for name in files)
    assert any(re.search(b"Doe Jane|old scar", content) or "Doe" in name for name, content in files.items()) == (
        layout in ("dicom", "rtstruct")
    )


def test_retraining_keeps_to_the_sides_that_the_manifest_gives(studies, tmp_path, lungseg):
    lungseg("export", studies, "--out", tmp_path / "out")
    cases = json.loads((tmp_path / "out/manifest.json").read_text())["cases"]
    sides = {f"patient {case['patient']}": case["split"] == "held out" for case in cases}
    assert any(sides.values()) and sides.items() <= opened(studies).split.all().items()


def test_each_readers_mask_and_ratings_lie_beside_the_consensus(studies, tmp_path, lungseg):
    lungseg("export", studies, "--out", out := tmp_path / "out")
    workspace, folder = opened(studies), out / "dicom" / NAME
    case = workspace.cases.get(NAME)
    for reading, name in zip(workspace.labels.standing(case).blind, ("ann", "b%2Fob"), strict=True):
        exported = read_seg(folder / "readers" / name / "seg.dcm", workspace.cases.image(case))
        assert np.array_equal(exported.voxels, workspace.labels.mask(case, reading).voxels)
    label, readings = (
        [row for row in csv.DictReader((out / name).open(encoding="utf-8-sig")) if row["id"] == NAME]
        for name in ("lesions.csv", "readings.csv")
    )
    assert (label[0]["read_by"], label[0]["rated_texture"], label[0]["rated_comment"]) == (
        "consensus",
        "solid",
        f"ann: {COMMENT}",
    )
    assert readings[0]["rated_comment"] == f"'{COMMENT}" and len(readings) == 2 * len(label)
    places = {row["number"]: float(row["x"]) for row in label}
    assert all(abs(float(row["x"]) - places[row["label_number"]]) < 1 for row in readings)

    assert not faults(folder / "sr.dcm") and not faults(out / f"dicom/{NAME} 0/sr.dcm")
    dcmqi("tid1500reader", "--inputDICOM", folder / "sr.dcm", "--outputMetadata", tmp_path / "report.json")
    group = pydicom.dcmread(folder / "readers/ann/sr.dcm").ContentSequence[-1].ContentSequence[0]
    items = {item.ConceptNameCodeSequence[0].CodeMeaning: item for item in group.ContentSequence}
    assert (
        items["Rated texture"].ConceptCodeSequence[0].CodeMeaning == "solid"
        and items["Rated comment"].TextValue == COMMENT
    )
