"""A model's marks on a phantom, against the nodules that it is known to hold."""

import csv
import shutil

import numpy as np
import pytest

from lungseg_app.commands.simulate import simulate_phantoms
from lungseg_app.imaging.files import read_image
from lungseg_app.simulators.ct.chest import Design
from tests.support.labels import opened, proposed, submit

NODULES, SCANS = 6, 3


@pytest.fixture(scope="module")
def simulated(tmp_path_factory):
    design = Design(NODULES, (6, 11), (20, 100), 1.0, 1.25, 40)
    simulate_phantoms(folder := tmp_path_factory.mktemp("phantom") / "made", "", 4, 1, design, SCANS, None, None, False)
    return folder


@pytest.fixture
def folder(simulated, tmp_path):
    return shutil.copytree(simulated, tmp_path / "studies", ignore=shutil.ignore_patterns("labels"))


def rows_of(path):
    return list(csv.DictReader(path.open(encoding="utf-8-sig")))


def scored(lungseg, folder, *options):
    status, out, err = lungseg("phantoms", folder, "--out", table := folder.parent / "scores.csv", *options)
    assert status == 0, err
    return rows_of(table), out


def test_detection_bias_and_repeatability_are_those_of_the_nodules_own_rows(folder, lungseg):
    groups, nodules = scored(lungseg, folder)[0], scored(lungseg, folder, "--by-nodule")[0]
    truth = {(row["id"], row["nodule"]): float(row["volume_mm3"]) for row in rows_of(folder / "nodules.csv")}
    assert {(row["id"], row["nodule"]): float(row["reference_mm3"]) for row in nodules} == truth
    measured = np.reshape([float(row["measured_mm3"]) for row in nodules], (SCANS, NODULES))
    errors = 100 * (measured.ravel() / [truth[row["id"], row["nodule"]] for row in nodules] - 1)
    whole = groups[0]
    assert (whole["reference"], whole["nodules"], whole["found_percent"]) == ("truth", str(SCANS * NODULES), "100")
    assert float(whole["bias_percent"]) == pytest.approx(errors.mean(), abs=0.01) and np.abs(errors).max() < 15
    spread = np.sqrt(np.mean(np.square(measured.std(axis=0, ddof=1) / measured.mean(axis=0))))
    assert float(whole["repeatability_percent"]) == pytest.approx(277.2 * spread, rel=0.01)
    assert {row["factor"] for row in groups} == {"All", "Type", "Diameter from, mm", "kV", "Noise index"}


def test_a_makers_table_in_millimetres_for_one_scan_serves_all_and_shows_what_is_missed(folder, lungseg, tmp_path):
    own = [row for row in rows_of(folder / "nodules.csv") if row["nodule"] != "1"][: NODULES - 1]
    geometry = read_image(next(folder.glob(f"{own[0]['id']}.*"))).geometry
    places = [geometry.to_world([float(row[axis]) for axis in "kji"]) for row in own] + [geometry.to_world((3, 5, 5))]
    lines = [f"{own[0]['id']};{x:.1f};{y:.1f};{z:.1f};8".replace(".", ",") for x, y, z in places]
    (tmp_path / "maker.csv").write_text("\n".join(["ID;X;Y;Z;Diameter (mm)", *lines]))
    whole = scored(lungseg, folder, "--truth", tmp_path / "maker.csv")[0][0]
    assert float(whole["found_percent"]) == pytest.approx(100 * (NODULES - 1) / NODULES, abs=0.01)
    assert int(whole["nodules"]) == SCANS * NODULES and float(whole["false_marks_a_scan"]) >= 1


def test_without_a_truth_the_reference_is_said_to_be_a_label_that_the_model_proposed(folder, lungseg, tmp_path):
    (folder / "nodules.csv").unlink()
    assert "there is no nodules.csv" in lungseg("phantoms", folder, "--out", tmp_path / "scores.csv")[2]
    workspace = opened(folder)
    proposal, mask = proposed(workspace, name := workspace.cases.all()[0].id)
    submit(workspace, name, mask, started_from=proposal.number)
    rows, out = scored(lungseg, folder)
    assert rows[0]["reference"] == "a reader's label" and "the reference is a reader's label" in out
    lungseg("report", folder, name, "--out", tmp_path / "report.html")
    assert "flatters the model" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ("id,i,j\n{},1,2", "line 2: expected an id"),
        ("id;i;j;k;volume_mm3\n{};9;9;9;4,189", "thousands or decimals"),
        ("id,i,j,k,volume_mm3", "lists no nodule"),
        ("id,i,j,k,diameter_mm\n{},900,1,1,5", "outside"),
        ("id,i,j,k,diameter_mm\nx,1,1,1,5", "no CT scan has the id x"),
    ],
)
def test_a_table_that_cannot_be_true_is_named(folder, lungseg, tmp_path, table, cause):
    (folder / "nodules.csv").write_text(table.format(opened(folder).cases.all()[0].id))
    status, _, err = lungseg("phantoms", folder, "--out", tmp_path / "scores.csv")
    assert status == 1 and cause in err
    assert "own tables" in lungseg("phantoms", folder, "--out", folder / "nodules.csv")[2]
