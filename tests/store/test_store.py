import shutil
import sqlite3
import time
from dataclasses import replace

import numpy as np
import pydicom
import pytest

from lungseg_app.errors import InputError
from lungseg_app.imaging import Mask
from lungseg_app.imaging.dicom_writer import write_series
from lungseg_app.imaging.files import write_image
from lungseg_app.imaging.labels import read_mask, write_mask
from lungseg_app.labelling.notices import described
from lungseg_app.labelling.workspace import Workspace
from lungseg_app.models.weights import SHIPPED
from lungseg_app.store.folder import discover
from lungseg_app.store.mirror import Mirror
from lungseg_app.store.revisions import Act
from lungseg_app.store.table import Row, read_table
from lungseg_app.store.users import Users, cookie_for
from tests.support.images import awkward_grid, ell, noise_ct, sonogram
from tests.support.labels import opened, submit

GRID = awkward_grid()


def shifted(steps):
    return Mask(np.roll(ell(GRID).voxels, steps, axis=1), GRID)


def current(workspace, name="a"):
    return workspace.label(workspace.cases.get(name)).voxels


def save(workspace, mask, name="a"):
    return submit(workspace, name, mask)


@pytest.fixture
def folder(tmp_path):
    write_image(noise_ct(GRID), tmp_path / "a.nii.gz")
    (tmp_path / "labels/final").mkdir(parents=True)
    return tmp_path


def test_every_revision_stays_and_none_can_be_changed(folder):
    workspace = opened(folder)
    *_, last = (save(workspace, shifted(steps)) for steps in range(3))
    workspace.decide(workspace.cases.get("a"), Act.WITHDRAW, last.number, "tester")
    workspace = opened(folder)
    case = workspace.cases.get("a")
    *kept, withdrawal = workspace.labels.history(case)
    assert [workspace.labels.mask(case, r).digest() for r in kept] == [shifted(n).digest() for n in range(3)]
    assert (
        withdrawal.act is Act.WITHDRAW and not workspace.label(case) and not list((folder / "labels/final").iterdir())
    )
    for statement in ("DELETE FROM revisions", "UPDATE revisions SET author = ''"):
        with pytest.raises(sqlite3.IntegrityError, match="only added"):
            workspace.database.run(statement)


def test_a_mask_put_in_labels_final_becomes_a_reading_before_it_is_written_over(folder):
    workspace = opened(folder)
    write_mask(shifted(1), folder / "labels/final/a.nrrd")
    save(workspace, shifted(2))
    case = workspace.cases.get("a")
    assert [workspace.labels.mask(case, r).digest() for r in workspace.labels.history(case)] == [
        shifted(n).digest() for n in (1, 2)
    ]
    # The reader had not seen the file's mask, so theirs does not replace it.
    [mirror] = (folder / "labels/final").iterdir()
    assert mirror.name == "a.nrrd" and np.array_equal(read_mask(mirror, noise_ct(GRID)).voxels, shifted(1).voxels)
    assert described(workspace.labels.standing(case)) == "read by folder, disputed by tester"
    write_mask(shifted(2), mirror)
    assert described(opened(folder).labels.standing(case)) == "read by folder"
    assert np.array_equal(current(workspace), shifted(2).voxels)


def test_a_mask_put_over_an_approved_label_is_kept_and_disputes_it(folder):
    workspace = opened(folder)
    workspace.decide(case := workspace.cases.get("a"), Act.APPROVE, save(workspace, shifted(1)).number, "rev")
    write_mask(shifted(2), folder / "labels/final/a.nii.gz")
    standing = opened(folder).labels.standing(case)
    assert described(standing) == "read by tester, approved by rev, disputed by folder"
    assert workspace.labels.mask(case, standing.rivals[0]).digest() == shifted(2).digest()
    assert read_mask(folder / "labels/final/a.nii.gz", noise_ct(GRID)).digest() == shifted(1).digest()


def test_an_unusable_mask_is_reported_and_never_destroyed(folder):
    (folder / "labels/final/a.nii.gz").write_text("hours of work")
    assert "a.nii.gz" in opened(folder).problems()[0] and "a.nii.gz" in opened(folder).problems()[0]
    save(opened(folder), shifted(0))
    assert [path.read_text() for path in (folder / ".lungseg/labels/received").iterdir()] == ["hours of work"]
    assert not opened(folder).problems()


def test_a_crash_before_the_mirror_is_written_loses_nothing(folder, monkeypatch):
    workspace = opened(folder)
    save(workspace, shifted(1))
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Mirror, "_rewrite", lambda *_: (_ for _ in ()).throw(KeyboardInterrupt))
        save(workspace, shifted(2))
    (folder / "labels/final/a.nii.gz").touch()
    assert np.array_equal(current(opened(folder)), shifted(2).voxels)
    assert np.array_equal(read_mask(folder / "labels/final/a.nii.gz", noise_ct(GRID)).voxels, shifted(2).voxels)


def test_a_copy_of_the_folder_opens_whole_with_nothing_new(folder, tmp_path_factory):
    save(opened(folder), shifted(1))
    copy = opened(shutil.copytree(folder, tmp_path_factory.mktemp("backup") / "copy", copy_function=shutil.copy))
    assert np.array_equal(current(copy), shifted(1).voxels) and len(copy.labels.history(copy.cases.get("a"))) == 1


def test_a_replaced_image_does_not_inherit_the_label_and_gets_it_back_when_restored(folder):
    workspace = opened(folder)
    name = workspace.cases.get("a").download_name
    save(workspace, shifted(1))
    write_image(noise_ct(GRID, seed=1), folder / "a.nii.gz")
    (folder / "labels/final/a.nii.gz").touch()
    workspace.refresh()
    assert workspace.cases.get("a").download_name != name and not list((folder / "labels/final").iterdir())
    assert not workspace.label(workspace.cases.get("a"))
    write_image(noise_ct(GRID), folder / "a.nii.gz")
    assert np.array_equal(current(workspace), shifted(1).voxels)


def test_a_moved_image_keeps_its_label(folder):
    save(opened(folder), shifted(1))
    (folder / "sub").mkdir()
    (folder / "a.nii.gz").rename(folder / "sub/b.nii.gz")
    assert np.array_equal(current(opened(folder)), shifted(1).voxels)


def test_a_newcomer_with_the_same_name_never_takes_an_id(folder):
    save(opened(folder), shifted(1))
    write_image(noise_ct(GRID, seed=1), folder / "A.mha")
    workspace = opened(folder)
    assert {case.id: case.source.files[0].name for case in workspace.cases.all()} == {"a": "a.nii.gz", "A-mha": "A.mha"}
    assert [case.id for case in workspace.dataset().cases] == ["a"]


def test_a_mask_whose_name_fits_two_images_is_given_to_neither(tmp_path):
    for seed, patient in enumerate(("p1", "p2")):
        (tmp_path / patient).mkdir()
        write_image(noise_ct(GRID, seed), tmp_path / patient / "ct.nii.gz")
    (tmp_path / "labels/final").mkdir(parents=True)
    write_mask(ell(GRID), tmp_path / "labels/final/ct.nii.gz")
    workspace = opened(tmp_path)
    assert sorted(case.id for case in workspace.cases.all()) == ["p1-ct", "p2-ct"] and not workspace.dataset().cases
    assert workspace.problems() == ["ct.nii.gz: no image has this mask's name"]


def test_a_store_from_a_later_release_is_left_alone(folder):
    opened(folder).database.run("PRAGMA user_version = 99")
    with pytest.raises(InputError, match="format 99"):
        Workspace(folder)


def test_cases_are_found_below_the_folder_but_litter_and_labels_are_not(tmp_path):
    for name in ("P01.visit1.nii.gz", "P01.visit2.NII.GZ", "x/b.JPEG", "._c.png", "notes.txt", "labels/final/d.png"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("content")
    assert [source.id for source in discover(tmp_path).sources] == ["P01.visit1", "P01.visit2", "b"]


@pytest.mark.parametrize(
    "text",
    [
        "id,patient,pixel_mm\n007,Zoë,0.25\n",
        "\ufeffID;Patient;Pixel mm\r\n007;Zoë;0,25\r\n;;\r\n",
        'Study list\n\nid\tpatient\tpixel_mm\t\n"007"\t Zoë \t.25\t\n',
        "sep=;\npixel_mm;id;patient\n2.5e-1;007;Zoe\u0308\n",
    ],
)
def test_a_table_as_spreadsheets_save_it_reads_the_same(tmp_path, text):
    (tmp_path / "cases.csv").write_bytes(text.encode())
    [(name, row)] = read_table(tmp_path).items()
    assert (name, replace(row, columns={})) == ("007", Row("Zoë", 0.25))


def test_the_table_gives_a_pixel_size_and_a_row_without_an_image_is_reported(tmp_path):
    write_image(sonogram()[0], tmp_path / "a.png")
    write_image(sonogram(1)[0], tmp_path / "007.png")
    (tmp_path / "cases.csv").write_text("id,patient,pixel_mm\na,P\u00a01,0.25\n7,P 2,NaN\n", "utf-8")
    workspace = opened(tmp_path)
    case = workspace.cases.get("a")
    assert (case.source.patient, workspace.cases.image(case).geometry.voxel_size[2]) == ("P 1", 0.25)
    assert workspace.problems() == ["cases.csv: no image has the id 7"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"name,patient\na,b\n", "no column named id"),
        (b"id,pixel_mm\na,0,25\n", "line 2: 3 cells under 2"),
        (b"id,pixel_mm\na,fine\n", "line 2: pixel_mm is 'fine'"),
        (b"id,patient\na,p\na,q\n", "line 3: id a has an earlier row"),
        (b"id,patient\na,Zo\xeb\n", "not UTF-8"),
    ],
)
def test_an_ambiguous_table_is_refused_with_its_cause(tmp_path, content, cause):
    (tmp_path / "cases.csv").write_bytes(content)
    with pytest.raises(InputError, match=cause):
        read_table(tmp_path)


def test_images_that_swap_names_keep_their_own_labels(folder):
    write_image(noise_ct(GRID, seed=1), folder / "b.nii.gz")
    workspace = opened(folder)
    save(workspace, shifted(1), "a")
    save(workspace, shifted(2), "b")
    for old, new in (("a", "c"), ("b", "a"), ("c", "b")):
        (folder / f"{old}.nii.gz").rename(folder / f"{new}.nii.gz")
    labelled = {
        image.digest(): mask.digest() for image, mask in (case.read() for case in opened(folder).dataset().cases)
    }
    assert labelled == {noise_ct(GRID, seed).digest(): shifted(seed + 1).digest() for seed in (0, 1)}
    (folder / "a.nii.gz").replace(folder / "b.nii.gz")
    [(image, mask)] = (case.read() for case in opened(folder).dataset().cases)
    assert (image.digest(), mask.digest()) == (noise_ct(GRID, 1).digest(), shifted(2).digest())


def test_a_file_that_is_still_being_copied_becomes_a_case_once_it_is_whole(folder):
    whole = (folder / "a.nii.gz").read_bytes()
    (folder / "a.nii.gz").write_bytes(whole[:500])
    workspace = opened(folder)
    assert not workspace.cases.all() and "a.nii.gz: it is damaged, cut short" in workspace.problems()[0]
    (folder / "a.nii.gz").write_bytes(whole)
    assert workspace.cases.get("a").digest == noise_ct(GRID).digest() and not workspace.problems()


def test_half_of_a_series_that_is_still_being_copied_is_no_case(tmp_path, monkeypatch):
    write_series(noise_ct(GRID), tmp_path / "studies/chest", "P")
    last = (tmp_path / "studies/chest/0007.dcm").rename(tmp_path / "0007.dcm")
    sleep = time.sleep
    with monkeypatch.context() as patch:
        patch.setattr(time, "sleep", lambda _: (sleep(0.05), last.rename(tmp_path / "studies/chest/0007.dcm")))
        workspace = opened(tmp_path / "studies")
    assert workspace.problems() == ["chest: it is still being copied"]
    assert workspace.cases.get("chest").slices == 7


def test_a_restart_reads_no_image_or_header_again(tmp_path, monkeypatch):
    write_series(noise_ct(GRID), tmp_path / "chest", "P")
    opened(tmp_path)
    monkeypatch.setattr(pydicom, "dcmread", None)
    assert [(case.id, case.source.patient) for case in opened(tmp_path).cases.all()] == [("chest", "P")]


def test_a_backup_restores_every_revision_version_and_user(folder, tmp_path_factory, lungseg):
    workspace = opened(folder)
    first = save(workspace, shifted(1))
    save(workspace, shifted(2))
    workspace.versions.add("brn", shutil.copytree(SHIPPED / "brn", folder / ".lungseg/new"), 0, "copied")
    workspace.versions.promote("brn", 1)
    secret = Users(workspace.database).add("reader", "annotator")
    archive = shutil.make_archive(tmp_path_factory.mktemp("backup") / "studies", "tar", folder)
    shutil.rmtree(folder)

    elsewhere = tmp_path_factory.mktemp("restored")
    shutil.unpack_archive(archive, elsewhere, filter="data")
    restored = opened(elsewhere)
    assert np.array_equal(current(restored), shifted(2).voxels) and restored.models.named("brn").version == 1
    assert Users(restored.database).holding(cookie_for(secret)).name == "reader"
    listing = lungseg("labels", elsewhere, "a", "--restore", first.number)[1].splitlines()
    assert [line.split("  ")[-1] for line in listing] == [
        "read by tester (current)",
        "read by tester (earlier)",
        f"{first.number} restored by command line",
    ]
    assert np.array_equal(current(restored), shifted(1).voxels)
    assert lungseg("labels", elsewhere)[1] == "a: CT, read by tester\n"


@pytest.mark.parametrize("missing", ["", "NA", "n/a", "-", "None"])
def test_a_missing_phantom_makes_no_phantom_of_patients(tmp_path, missing):
    (tmp_path / "cases.csv").write_text(f"id,phantom\na,{missing}\nb, Lungman  1\n")
    assert [row.phantom for row in read_table(tmp_path).values()] == [None, "Lungman 1"]
