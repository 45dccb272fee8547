"""A patient's lesions over several scans. The later scans are simulated."""

import csv
from dataclasses import replace
from datetime import date

import numpy as np
import pydicom
import pytest
from scipy import ndimage

from benchmarks.follow_up import DOUBLED, UNCHANGED, outcomes_of
from lungseg_app.errors import InputError
from lungseg_app.imaging import Mask
from lungseg_app.imaging.dicom_writer import write_series
from lungseg_app.imaging.files import write_image
from lungseg_app.labelling.datasets import read_dataset
from lungseg_app.labelling.results import result_of
from lungseg_app.measurements import measure, voxels_of
from lungseg_app.measurements.change import Change
from lungseg_app.simulators.ct.rescan import rescan
from lungseg_app.store.timeline import MAX_SCANS, read_date
from tests.support.follow_up import patient
from tests.support.images import awkward_grid, labelled_folder, noise_ct, phantom
from tests.support.labels import opened, proposed, submit


def follow_up(lungseg, folder):
    status, _, err = lungseg("follow-up", folder, "--out", table := folder.parent / "follow-up.csv")
    rows = list(csv.DictReader(table.open(encoding="utf-8-sig")))
    return status, err, {(row["id"], int(row["lesion"])): row for row in rows}


def test_lesions_are_paired_and_growth_new_and_vanished_ones_are_named(tmp_path, lungseg):
    status, _, rows = follow_up(lungseg, folder := patient(tmp_path / "studies"))
    assert status == 0 and [(*key, row["change"]) for key, row in rows.items()] == [
        *(("z-first", 1, ""), ("a-second", 1, "growth"), ("z-first", 2, ""), ("a-second", 2, "no change")),
        *(("z-first", 3, ""), ("a-second", 3, "vanished"), ("a-second", 4, "new")),
    ]
    grown, stable = rows["a-second", 1], rows["a-second", 2]
    assert float(grown["change_percent"]) == pytest.approx(100, abs=15) and abs(float(stable["change_percent"])) < 12
    assert float(grown["doubling_days"]) == pytest.approx(181, rel=0.15) and not stable["doubling_days"]
    assert (grown["date"], grown["read_by"], rows["z-first", 1]["read_by"]) == ("2025-07-01", "", "folder")

    # A reader who accepts the proposal changes no figure, and the report has the same.
    proposal, mask = proposed(workspace := opened(folder), "a-second")
    submit(workspace, "a-second", mask, started_from=proposal.number)
    assert follow_up(lungseg, folder)[2]["a-second", 1] == grown | {"read_by": "tester"}
    assert lungseg("report", folder, "--out", tmp_path / "report.html")[0] == 0
    page = (tmp_path / "report.html").read_text()
    assert f"doubling in {float(grown['doubling_days']):.0f} days" in page and "volume by date" in page
    assert len({result_of(workspace, case).timeline for case in workspace.cases.all()} - {None}) == 1


def test_a_lesion_that_was_redrawn_in_the_first_scan_is_followed_as_it_now_is(tmp_path, lungseg):
    follow_up(lungseg, folder := patient(tmp_path / "studies"))
    result = result_of(workspace := opened(folder), case := workspace.cases.get("z-first"))
    voxels = result.mask.voxels.copy()
    voxels[tuple(slice(max(0, x - 12), x + 12) for x in result.lesions[2].at)] = False
    submit(
        workspace,
        case.id,
        replace(result.mask, voxels=voxels),
        started_from=workspace.labels.standing(case).label.number,
    )
    assert "vanished" not in {row["change"] for row in follow_up(lungseg, folder)[2].values()}


@pytest.mark.parametrize("share", [0.5, 1.0])
def test_a_nodule_that_grows_on_one_side_only_has_grown(tmp_path, lungseg, share):
    (image, truth), rng = phantom(), np.random.default_rng(0)
    indices, lobes = np.moveaxis(np.indices(image.voxels.shape), 0, -1), Mask.empty(image.geometry).voxels
    for lesion in measure(image, truth):
        offsets = (indices - lesion.at) * image.geometry.spacing - (0, 0.5 * lesion.diameter, 0)
        gaps = np.where(truth.voxels, np.inf, np.linalg.norm(offsets, axis=-1))
        lobes |= (
            gaps <= np.sort(gaps[gaps < 20])[int(share * lesion.figures.mask_volume / image.geometry.spacing.prod())]
        )
    filled = ndimage.gaussian_filter((lobes | truth.voxels).astype(np.float32), 0.6)
    grown = replace(image, voxels=np.maximum(image.voxels, 50 * filled - 1000 * (1 - filled)).astype(np.int16))
    later = rescan(grown, voxels_of(measure(image, truth), truth), (1, 1, 1), 1.25, rng).image
    write_image(later, labelled_folder(folder := tmp_path / "studies", {"one": (image, truth)}) / "two.nrrd")
    (folder / "cases.csv").write_text("id,patient,date\none,P,2024-02-03\ntwo,P,2025-02-03\n")
    rows = follow_up(lungseg, folder)[2]
    ratios = [1 + float(rows["two", number]["change_percent"]) / 100 for number in (1, 2, 3)]
    assert ratios == pytest.approx([1 + share] * 3, rel=0.15)


def test_scans_of_two_chests_under_one_patient_are_not_compared(tmp_path, lungseg):
    folder = labelled_folder(tmp_path / "studies", {"one": phantom()})
    for name, seed in (("two", 6), ("undated", 7)):
        write_image(phantom(seed=seed)[0], folder / f"{name}.nrrd")
    (folder / "cases.csv").write_text("id,patient,date\none,P,2024-02-03\ntwo,P,2025-02-03\nundated,P,\n")
    status, err, rows = follow_up(lungseg, folder)
    assert status == 1 and "do not seem to show the same lungs" in err and "undated: it has no date" in err
    assert {row["change"] for row in rows.values()} == {"", "not compared"}


def test_many_people_under_one_id_are_not_followed(tmp_path, lungseg):
    names = range(MAX_SCANS + 1)
    for name in names:
        write_image(noise_ct(awkward_grid(), name), tmp_path / f"{name}.nrrd")
    (tmp_path / "cases.csv").write_text("id,patient,date\n" + "".join(f"{n},anon,{1990 + n}-01-01\n" for n in names))
    assert (
        f"patient anon: expected up to {MAX_SCANS} scans"
        in lungseg("follow-up", tmp_path, "--out", tmp_path / "f.csv")[2]
    )
    assert not opened(tmp_path).cases.timelines.scans


def test_the_date_of_a_dicom_study_orders_it_unless_the_table_gives_one(tmp_path):
    for name, day in (("a", "20250301"), ("b", "20240301"), ("c", "20230301")):
        for path in write_series(noise_ct(awkward_grid(), ord(name)), tmp_path / name, "P"):
            (data := pydicom.dcmread(path)).StudyDate = day
            data.save_as(path)
    (tmp_path / "cases.csv").write_text("id,date\nc,2026-03-01\n")
    assert [case.id for case in opened(tmp_path).cases.timelines.scans["P"]] == ["b", "a", "c"]


def test_a_blind_reader_learns_nothing_from_the_scan_before(tmp_path):
    workspace = opened(patient(tmp_path / "studies"))
    prompted = proposed(workspace, "a-second")[0]
    workspace.blind_reading.configure("boss", readers=2)
    case = workspace.cases.get("a-second")
    assert prompted.maker.prompted_by and not workspace.labels.record(case, "bob").find(prompted.number)
    assert not proposed(workspace, case.id)[0].maker.prompted_by and not workspace.follow_up.baseline(case)


def test_a_real_scans_nodules_are_found_again_at_their_true_size(real):
    case = next(case for case in read_dataset(real("chest_scans_val")).cases if case.id.startswith("LIDC"))
    outcomes = list(outcomes_of(case.id, *case.read(), (UNCHANGED, DOUBLED), is_read=True))
    assert outcomes and all(each.is_right for each in outcomes)
    assert np.abs([each.error for each in outcomes if each.is_solid_from_5_mm]).max() < 0.15


@pytest.mark.parametrize(
    ("later", "words"),
    [
        (124, "no change (+24 %)"),
        (76, "no change (-24 %)"),
        (70, "shrinkage (-30 %)"),
        (400, "growth (+300 %), doubling in 50 days"),
    ],
)
def test_a_change_within_the_limits_is_no_change(later, words):
    assert str(Change.between(100, later, 100)) == words


@pytest.mark.parametrize(
    "text", ["2025-06-30", "20250630", "30.06.2025", "6/30/2025", "30/06/2025", "2025-06-30 00:00:00"]
)
def test_a_date_is_read_as_spreadsheets_write_it(text):
    assert read_date(text) == date(2025, 6, 30)


@pytest.mark.parametrize(
    ("text", "cause"), [("03/04/2025", "ambiguous"), ("2025-02-30", "no date"), ("45838", "no date")]
)
def test_a_date_that_could_be_another_is_refused(text, cause):
    with pytest.raises(InputError, match=cause):
        read_date(text)
