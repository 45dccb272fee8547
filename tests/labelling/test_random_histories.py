"""Several readers at random, against the rules as the manual's table gives them."""

import json
import random
import shutil
from contextlib import suppress
from dataclasses import dataclass, field
from types import SimpleNamespace

import numpy as np
import pytest

from lungseg_app.commands.export import export_labels
from lungseg_app.errors import NotFoundError
from lungseg_app.imaging import Mask
from lungseg_app.imaging.files import read_image, write_image
from lungseg_app.imaging.labels import read_mask, write_mask
from lungseg_app.labelling import summary
from lungseg_app.labelling.history import history
from lungseg_app.labelling.queue import CaseQueue
from lungseg_app.labelling.reader_session import ReaderSession
from lungseg_app.labelling.results import result_of
from lungseg_app.labelling.thumbnails import thumbnail_of
from lungseg_app.models.weights import SHIPPED
from lungseg_app.pacs import address
from lungseg_app.pacs.link import Link
from lungseg_app.server.datastore import WorkspaceDatastore
from lungseg_app.store.revisions import Act
from lungseg_app.store.users import User
from tests.support.images import sonogram
from tests.support.labels import opened

NAMES = ("0", "1")
USERS = (User("ann", "annotator"), User("bob", "annotator"), User("rev", "reviewer"))


@dataclass
class Expected:
    """One case, worked out without the product's function. Readings are (number, reader, mask)."""

    lead: tuple | None = None
    disputed: bool = False
    marks: dict = field(default_factory=dict)
    readings: list = field(default_factory=list)
    sent: dict = field(default_factory=dict)

    @property
    def mark(self):
        return self.lead and self.marks.get(self.lead[0])

    @property
    def label(self):
        return None if self.mark == "flagged" else self.lead

    @property
    def state(self):
        return "unread" if not self.lead else "disputed" if self.disputed and self.label else self.mark or "read"

    def read(self, reading, may_overrule, start, edit=False):
        self.readings.append(reading)
        if edit:
            self.decide("approve", reading)
        elif self.mark == "approved" and not may_overrule:
            self.disputed = True
        elif self.mark == "flagged" and reading[2] == self.lead[2]:
            self.marks[reading[0]] = "flagged"
        elif not self.label or start == self.lead[0] or reading[1] == self.lead[1]:
            self.lead, self.disputed = reading, False
        else:
            self.disputed = True

    def decide(self, act, reading):
        if act != "flag":
            self.lead, self.disputed = None if act == "withdraw" else reading, False
        if act in ("approve", "flag"):
            self.marks[reading[0]] = "approved" if act == "approve" else "flagged"


def drawn(name, rng):
    """One of a few masks, so that some are submitted twice."""
    truth = sonogram(int(name))[1]
    return Mask(np.roll(truth.voxels, rng.randrange(4), axis=2), truth.geometry)


def change(workspace, name, expected, rng, file):
    case, user, step = workspace.cases.get(name), rng.choice(USERS), rng.random()
    if step < 0.25:
        session = ReaderSession(workspace, name, user.name)
        with suppress(NotFoundError):
            session.send_reading() if rng.random() < 0.7 else session.first_look("auto", 0.5)
            expected.sent[user.name] = session.start.number
    elif step < 0.62:
        write_mask(mask := drawn(name, rng), file)
        edit = user.has("reviewer") and rng.random() < 0.3
        number = (
            WorkspaceDatastore(workspace).submit(name, file, "version_1" if edit else "final", {}, user).reading.number
        )
        expected.read((number, user.name, mask.digest()), user.has("reviewer"), expected.sent.get(user.name), edit)
        expected.sent[user.name] = number
    elif step < 0.7:
        mask, label = drawn(name, rng), expected.label
        write_mask(mask, workspace.database.studies / f"labels/final/{name}.png")
        workspace.refresh()
        if not label or label[2] != mask.digest():
            expected.read(
                (workspace.labels.record(case).last_change, "folder", mask.digest()), False, label and label[0]
            )
    elif expected.lead:
        act = rng.choice(["approve", "flag", "flag", "restore", "withdraw"])
        reading = rng.choice(expected.readings) if act in ("approve", "restore") else expected.lead
        workspace.decide(case, Act(act), reading[0], "rev")
        expected.decide(act, reading)


def labels_seen(workspace, case, link):
    """The digest of the label that each consumer would use, or None."""
    image, datastore, result = workspace.cases.image(case), WorkspaceDatastore(workspace), result_of(workspace, case)
    listed = [row["label"] for row in datastore.datalist() if row["image"].endswith(f"{case.id}.png")]
    return {
        "training": next((each.read()[1].digest() for each in workspace.dataset().cases if each.id == case.id), None),
        "labels/final": next(
            (read_mask(f, image).digest() for f in workspace.database.studies.glob(f"labels/final/{case.id}.*")), None
        ),
        "datalist": next((read_mask(workspace.database.folder / path, image).digest() for path in listed), None),
        "report": result.reading and result.mask.digest(),
        "pacs": next((workspace.labels.mask(c, label).digest() for c, label in link._unsent() if c == case), None),
    }


def stored(workspace):
    return [list(map(tuple, workspace.database.run(f"SELECT * FROM {table}"))) for table in ("revisions", "handouts")]


@pytest.mark.parametrize("seed", range(8))
def test_no_reading_is_lost_looking_changes_nothing_and_all_agree_on_the_label(tmp_path, monkeypatch, seed):
    (folder := tmp_path / "studies").mkdir()
    (folder / "labels/final").mkdir(parents=True)
    for name in NAMES:
        write_image(sonogram(int(name))[0], folder / f"{name}.png")
    monkeypatch.setenv(address.SEND, "read,disputed,approved")
    rng, workspace, cases, states = random.Random(seed), opened(folder), {name: Expected() for name in NAMES}, set()
    workspace.versions.add("brn", shutil.copytree(SHIPPED / "brn", tmp_path / "copy"), 0, "a copy")
    for _ in range(60):
        if rng.random() < 0.1:
            workspace = opened(folder)
        if rng.random() < 0.1:
            workspace.versions.promote("brn", rng.randrange(2))
        change(workspace, name := rng.choice(NAMES), expected := cases[name], rng, tmp_path / "mask.nrrd")

        before, case = stored(workspace), workspace.cases.get(name)
        link = Link(workspace, "http://127.0.0.1/dicom-web")
        workspace.cases.remote, link._source = None, SimpleNamespace(state=lambda _name: "fetched")
        seen = labels_seen(workspace, case, link)
        assert seen == dict.fromkeys(seen, expected.label and expected.label[2])
        row = summary.case_list(workspace, "", int(name), 1)["cases"][0]
        assert row["state"] == history(workspace, case)["state"] == expected.state
        served = CaseQueue(workspace)._served
        assert (case in dict(served(SimpleNamespace(reopens=False), None))) == (not expected.label)
        assert thumbnail_of(workspace, case) and summary.summary(workspace) and stored(workspace) == before
        states.add(expected.state)

    workspace = opened(folder)
    for name, expected in cases.items():
        case = workspace.cases.get(name)
        kept = [(number, workspace.labels.numbered(case, number)) for number, _, _ in expected.readings]
        assert [(n, r.reader, workspace.labels.mask(case, r).digest()) for n, r in kept] == expected.readings
    if labels := sorted(expected.label[2] for expected in cases.values() if expected.label):
        export_labels(workspace, tmp_path / "out", "monai", None)
        lists = json.loads((tmp_path / "out/ultrasound/dataset.json").read_text())
        files = [tmp_path / "out/ultrasound" / row["label"] for row in lists["training"] + lists["validation"]]
        assert sorted(Mask(*_picture(file)).digest() for file in files) == labels
    assert len(states) >= 4


def _picture(path):
    image = read_image(path)
    return image.voxels > 0, image.geometry
