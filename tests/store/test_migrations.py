"""Stores that released versions really wrote. write_old_store.py made those with random histories."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from lungseg_app.errors import ConflictError
from lungseg_app.imaging.labels import read_mask
from lungseg_app.labelling import proof
from lungseg_app.labelling.history import history
from lungseg_app.labelling.queue import CaseQueue
from lungseg_app.labelling.reader_session import ReaderSession
from lungseg_app.server.tags import notes_on
from lungseg_app.store import migrations
from lungseg_app.store.database import Database
from lungseg_app.store.reader_study import ReaderStudy
from lungseg_app.store.revisions import Act, Decision
from lungseg_app.store.standing import State
from lungseg_app.store.users import Users
from tests.store.test_store import shifted
from tests.store.write_format_4 import described
from tests.store.write_format_5 import label
from tests.support.images import first_format_brn
from tests.support.labels import opened


def unpacked(name, folder):
    shutil.unpack_archive(Path(__file__).with_name(f"{name}.tar.gz"), folder, filter="data")
    return folder


@pytest.fixture(scope="module", params=[1, 2], ids=["dfa6465", "91022cf"])
def migrated(request, tmp_path_factory):
    """The workspace, and by case what the old version said of it."""
    folder = unpacked(f"histories-format-{request.param}", tmp_path_factory.mktemp("old"))
    workspace, expected = opened(folder), json.loads((folder / "expected.json").read_text())
    return workspace, {workspace.cases.get(name): facts for name, facts in expected.items()}


def test_the_same_label_counts_with_the_same_frames_and_reader(migrated):
    workspace, expected = migrated
    trained = {case.id: case.read()[1] for case in workspace.dataset().cases}
    for case, old in expected.items():
        standing, mask = workspace.labels.standing(case), trained.get(case.id)
        found = mask and [mask.digest()[:12], mask.frames and list(mask.frames), standing.label.reader]
        assert found == (old["label"] and [*old["label"][:2], old["label"][2].replace("labels/final", "folder")])
        assert bool(standing.flag) == old["flagged"]
        files = (workspace.database.studies / "labels/final").glob(f"{case.id}.*")
        mirrored = [read_mask(file, workspace.cases.image(case)).digest() for file in files]
        assert mirrored == ([mask.digest()] if mask else [])
    states = {workspace.labels.standing(case).state for case in expected}
    assert states == {State.UNREAD, State.READ, State.APPROVED, State.FLAGGED} and not workspace.problems()


def test_every_revision_keeps_its_number_its_mask_and_its_tag(migrated):
    workspace, expected = migrated
    for case, old in expected.items():
        masks = {n: workspace.labels.mask(case, workspace.labels.numbered(case, int(n))) for n in old["masks"]}
        assert {number: mask.digest()[:12] for number, mask in masks.items()} == old["masks"]
        steps = [r for r in workspace.labels.history(case) if not (isinstance(r, Decision) and r.by == "upgrade")]
        assert len(steps) == old["revisions"] and sorted(workspace.labels.record(case).tags) == old["tags"]
        assert all(row["author"] for row in history(workspace, case)["revisions"])


def test_a_flag_keeps_its_reviewer_and_comment_and_notes_stay(migrated):
    workspace, expected = migrated
    records = [workspace.labels.record(case) for case in expected]
    flags = [record.standing.flag for record in records if record.standing.flag]
    assert {(flag.by, flag.comment) for flag in flags} >= {("rev", "too wide")} and all(f.comment for f in flags)
    labels = [(record, label) for record in records if (label := record.standing.label) and label.reader == "ann"]
    assert labels and all(notes_on(record, "final", label)["note"] == "kept" for record, label in labels)
    restores = [d for record in records for d in record.of_kind(Decision) if d.act is Act.RESTORE]
    assert "rev" in {decision.by for decision in restores} <= {"rev", "upgrade"}


def test_users_skips_and_downloads_come_along_and_revisions_still_cannot_change(migrated):
    workspace, _ = migrated
    assert len(Users(workspace.database).all()) == 3 and list(workspace.handouts.skipped()) == ["2"]
    with pytest.raises(ConflictError, match="replaced after you opened it"):
        ReaderSession(workspace, "1", "ann").check_image()
    with pytest.raises(sqlite3.IntegrityError, match="only added"):
        workspace.database.run("UPDATE revisions SET author = ''")
    assert not workspace.database.run("PRAGMA foreign_key_check")


def test_a_migration_that_is_interrupted_leaves_the_old_store_as_it_was(tmp_path, monkeypatch):
    index = unpacked("histories-format-2", tmp_path) / ".lungseg/index.sqlite"

    def dump():
        with closing(sqlite3.connect(index)) as connection:
            return [*connection.iterdump(), *connection.execute("PRAGMA user_version")]

    before, convert = dump(), migrations.convert_revisions
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(migrations, "convert_revisions", lambda connection: convert(connection) or 1 / 0)
        opened(tmp_path)
    assert dump() == before and opened(tmp_path).dataset().cases


def test_a_store_of_format_1_with_an_oblique_scan_opens_whole(tmp_path):
    workspace = opened(unpacked("store-format-1", tmp_path))
    case = workspace.cases.get("a")
    masks = [workspace.labels.mask(case, r).digest() for r in workspace.labels.history(case)]
    assert masks == [shifted(n).digest() for n in (1, 2)]
    assert np.array_equal(workspace.label(case).voxels, shifted(2).voxels) and not workspace.problems()
    assert [(user.name, user.role) for user in Users(workspace.database).all()] == [("reader", "reviewer")]
    assert CaseQueue(workspace).next_case("review", "reader") == case and workspace.handouts.reviewed()


def test_a_format_4_store_keeps_every_history_and_each_lesions_number(tmp_path):
    workspace = opened(unpacked("histories-format-4", tmp_path))
    expected = json.loads((tmp_path / "expected.json").read_text())
    assert {case.id: described(workspace, case) for case in workspace.cases.all()} == expected
    assert len({each["state"] for each in expected.values()}) == 5 and not workspace.problems()
    assert workspace.labels.study == ReaderStudy()


def test_the_versions_of_a_format_3_store_keep_their_standing_and_can_be_rolled_back(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(migrations, "_SCRIPTS", migrations._SCRIPTS[:3])
        old = Database(tmp_path)
    for number in (1, 2):
        first_format_brn(old.folder / f"models/brn/v{number}")
        old.run("INSERT INTO versions VALUES ('brn', ?, ?, 5, 'Dice 0.7 to 0.8')", number, number - 1)
        old.run("INSERT INTO promotions VALUES (NULL, 'brn', ?, 5)", number)
    workspace = opened(tmp_path)
    assert [version.state for version in workspace.versions.all("brn")] == ["earlier", "earlier", "live"]
    assert json.loads((old.folder / "models/brn/v2/card.json").read_text())["format_version"] == 1
    assert workspace.models.named("brn").version == 2 and proof.report(workspace, "brn", 2)["scores"] is None
    assert [workspace.versions.roll_back("brn") for _ in range(2)] == [1, 0]


def test_a_format_5_stores_videos_keep_their_labels_under_another_decoder_and_unread_ones_are_turned(tmp_path):
    (unpacked("videos-format-5", tmp_path) / "renamed.mp4").rename(tmp_path / "other.mp4")
    for _ in range(2):
        workspace = opened(tmp_path)
        labelled = {case.id: case.read() for case in workspace.dataset().cases}
        assert sorted(labelled) == ["plain", "renamed", "turned"] and not workspace.problems()
        for image, mask in labelled.values():
            assert np.array_equal(mask.voxels, label(image.geometry).voxels) and image.voxels[mask.voxels].mean() < 30
        assert workspace.cases.image(workspace.cases.get("unread")).voxels.shape == (3, 26, 37)
        for video in (*tmp_path.glob("*.mp4"), tmp_path / "plain.avi"):
            video.touch()
    plain = workspace.cases.get("plain")
    assert plain.digest != workspace.cases.image(plain).digest()
    assert workspace.cases.add("plain", tmp_path / "plain.avi", "plain.avi") == plain
