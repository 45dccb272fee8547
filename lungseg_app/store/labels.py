"""Label revisions, which are only ever added."""

from __future__ import annotations

import hashlib
import json
import re
import shutil
import sqlite3
import threading
import time
from collections.abc import Collection
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from lungseg_app.errors import InputError, NotFoundError
from lungseg_app.imaging import Geometry, Mask
from lungseg_app.imaging.components import dice
from lungseg_app.imaging.files import replacing, split_ending
from lungseg_app.imaging.labels import read_own_mask, write_mask
from lungseg_app.store.cases import Case, Cases
from lungseg_app.store.database import Database

FINAL, PROPOSAL = "final", "original"
_DRAWN_IN = "drawn_in_revision"


@dataclass(frozen=True)
class Revision:
    number: int
    case_id: str
    image_digest: str
    tag: str
    mask: str | None
    received: str | None
    author: str
    created: float
    proposal: int | None
    info: dict[str, Any]

    @property
    def is_flagged(self) -> bool:
        """By Slicer's Reviewer."""
        notes = self.info.get("segmentationMeta")
        return isinstance(notes, dict) and notes.get("status") == "flagged"

    @property
    def drawn_in(self) -> int:
        """The revision that first had this mask: notes on a label make new ones."""
        return self.info.get(_DRAWN_IN, self.number)

    @classmethod
    def of(cls, row: sqlite3.Row) -> Revision:
        return cls(**dict(row) | {"info": json.loads(row["info"])})


def _read_only_mask(path: Path, geometry: Geometry) -> Mask:
    """It is shared between requests."""
    mask = read_own_mask(path, geometry)
    mask.voxels.flags.writeable = False
    return mask


def received_name(path: Path) -> str:
    with path.open("rb") as file:
        return f"received/{hashlib.file_digest(file, 'sha256').hexdigest()[:32]}{split_ending(path.name)[1]}"


def is_review(tag: str) -> bool:
    return re.fullmatch(r"version_\d+", tag) is not None


def authoritative(current: dict[str, Revision]) -> Revision | None:
    """Of a case's final label and the Reviewer's edits (``version_N``), the one whose mask was drawn last."""
    edits = [revision for tag, revision in current.items() if tag == FINAL or is_review(tag)]
    return max(edits, key=lambda r: r.drawn_in) if FINAL in current else None


class Labels:
    def __init__(self, database: Database, cases: Cases) -> None:
        self._database, self._cases = database, cases
        self._folder = database.folder / "labels"
        self._read = lru_cache(maxsize=3)(_read_only_mask)
        # Revisions are only ever added, so reading those that are new keeps this true, whoever wrote them.
        self._latest: dict[tuple[str, str], dict[str, Revision]] = {}
        self._seen, self._catching_up = 0, threading.Lock()

    def _caught_up(self) -> dict[tuple[str, str], dict[str, Revision]]:
        with self._catching_up:
            for row in self._database.run("SELECT * FROM revisions WHERE number > ? ORDER BY number", self._seen):
                revision = Revision.of(row)
                key = (revision.case_id, revision.image_digest)
                tags = self._latest.get(key, {}) | {revision.tag: revision}
                self._latest[key] = {tag: latest for tag, latest in tags.items() if latest.mask}
                self._seen = revision.number
        return self._latest

    def current(self, case: Case) -> dict[str, Revision]:
        """By tag, the latest revision that was drawn on the image as it is now."""
        return self._caught_up().get((case.id, case.digest), {})

    def all_current(self) -> dict[str, dict[str, Revision]]:
        latest = self._caught_up()
        return {case.id: tags for case in self._cases.all() if (tags := latest.get((case.id, case.digest)))}

    def get(self, case: Case, tag: str) -> Revision:
        if revision := self.current(case).get(tag):
            return revision
        raise NotFoundError(f"case {case.id!r} has no label tagged {tag!r}")

    def history(self, case: Case) -> list[Revision]:
        rows = self._database.run("SELECT * FROM revisions WHERE case_id = ? ORDER BY number", case.id)
        return [Revision.of(row) for row in rows]

    def numbered(self, case: Case, number: int) -> Revision:
        """A revision that has a mask for the image as it is now."""
        for revision in self.history(case):
            if revision.number == number and revision.mask and revision.image_digest == case.digest:
                return revision
        raise NotFoundError(f"case {case.id!r} has no revision {number} with a mask for its image")

    def mask(self, case: Case, revision: Revision) -> Mask:
        """On the image's grid as it is now: its voxels are the same, but its header or pixel size may have changed."""
        assert revision.mask
        return self._read(self._folder / revision.mask, self._cases.image(case).geometry)

    def file_on_grid(self, case: Case, revision: Revision) -> Path:
        """The revision as a file that a viewer places right."""
        return self._folder / self._keep_mask(self.mask(case, revision))

    def agreements(self) -> dict[int, float]:
        """By revision, those that have been worked out."""
        return {row[0]: row[1] for row in self._database.run("SELECT * FROM agreements")}

    def agreement(self, revision: Revision) -> float | None:
        """The Dice between a label and the proposal that it started from, if there was one."""
        if not (revision.mask and revision.proposal):
            return None
        if known := self._database.run("SELECT dice FROM agreements WHERE revision = ?", revision.number):
            return known[0][0]
        [(proposal,)] = self._database.run("SELECT mask FROM revisions WHERE number = ?", revision.proposal)
        value = dice(*(read_own_mask(self._folder / name).voxels for name in (revision.mask, proposal)))
        self._database.run("INSERT OR IGNORE INTO agreements VALUES (?, ?)", revision.number, value)
        return value

    def by_numbers(self, numbers: Collection[int]) -> dict[int, Revision]:
        statement = "SELECT * FROM revisions WHERE number IN (SELECT value FROM json_each(?))"
        return {row["number"]: Revision.of(row) for row in self._database.run(statement, json.dumps(list(numbers)))}

    def holds(self, revision: Revision, mask: Mask) -> bool:
        return revision.mask is not None and revision.mask.startswith(mask.digest()[:32])

    def annotate(self, case: Case, tag: str, info: dict[str, Any], by: str) -> None:
        """Notes on a label, such as a reviewer's, make a new revision of the same mask."""
        with self._database.lock:
            latest = self.get(case, tag)
            info = latest.info | info | {_DRAWN_IN: latest.drawn_in, "noted_by": by}
            self._insert(case, tag, latest.mask, latest.received, latest.author, latest.proposal, info)

    def add(
        self,
        case: Case,
        tag: str,
        mask: Mask | None,
        author: str,
        info: dict[str, Any],
        received: Path | None = None,
        shown: bool = True,
    ) -> Revision:
        """Safe on disk when this returns. Without a mask, the revision withdraws the label.

        A label that was made elsewhere was not ``shown`` the proposal.
        """
        files = (self._keep_mask(mask) if mask else None, self.keep_file(received) if received else None)
        proposal = self.current(case).get(PROPOSAL) if shown and tag != PROPOSAL else None
        info = {key: value for key, value in info.items() if key != _DRAWN_IN}
        return self._insert(case, tag, *files, author, proposal.number if proposal else None, info)

    def restore(self, case: Case, number: int, by: str) -> Revision:
        """An earlier mask becomes the final label again, as a new revision by its first author."""
        earlier = self.numbered(case, number)
        if earlier.tag == PROPOSAL:
            raise InputError(f"revision {number} is a proposal, which only a reader can submit")
        info = {"restored_from": number, "restored_by": by}
        return self._insert(case, FINAL, earlier.mask, earlier.received, earlier.author, earlier.proposal, info)

    def _keep_mask(self, mask: Mask) -> str:
        """Files are named by their content, so they are written once and never change."""
        grid = hashlib.sha256(mask.geometry.affine.tobytes() + repr(mask.frames).encode()).hexdigest()
        name = f"{mask.digest()[:32]}-{grid[:8]}.nrrd"
        if not (self._folder / name).exists():
            with replacing(self._folder / name) as draft:
                write_mask(mask, draft)
        return name

    def keep_file(self, path: Path) -> str:
        name = received_name(path)
        if not (self._folder / name).exists():
            with replacing(self._folder / name) as draft:
                shutil.copyfile(path, draft)
        return name

    def _insert(
        self,
        case: Case,
        tag: str,
        mask: str | None,
        received: str | None,
        author: str,
        proposal: int | None,
        info: dict[str, Any],
    ) -> Revision:
        values = (case.id, case.digest, tag, mask, received, author, time.time(), proposal, json.dumps(info))
        statement = "INSERT INTO revisions VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?) RETURNING *"
        return Revision.of(self._database.run(statement, *values)[0])
