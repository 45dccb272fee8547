"""Label revisions, which are only ever added, and their mirror in ``labels/final``."""

from __future__ import annotations

import hashlib
import json
import re
import shutil
import sqlite3
import time
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from lungseg_app.errors import InputError, NotFoundError
from lungseg_app.imaging import Geometry, Mask
from lungseg_app.imaging.files import replacing, split_ending
from lungseg_app.imaging.labels import read_mask, read_own_mask, write_mask
from lungseg_app.store.cases import Case, Cases, signature
from lungseg_app.store.database import Database
from lungseg_app.store.folder import FINAL_LABELS, file_stem, label_files, strays

FINAL, PROPOSAL = "final", "original"
_DRAWN_IN = "drawn_in_revision"
_WRITABLE = (".nii.gz", ".nii", ".nrrd", ".mha", ".png")

_CURRENT = """
SELECT * FROM revisions WHERE mask IS NOT NULL AND number IN (
    SELECT max(number) FROM revisions JOIN cases ON id = case_id AND digest = image_digest {} GROUP BY case_id, tag
)"""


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

    @classmethod
    def of(cls, row: sqlite3.Row) -> Revision:
        return cls(**dict(row) | {"info": json.loads(row["info"])})


def _read_only_mask(path: Path, geometry: Geometry) -> Mask:
    """It is shared between requests."""
    mask = read_own_mask(path, geometry)
    mask.voxels.flags.writeable = False
    return mask


def authoritative(current: dict[str, Revision]) -> Revision | None:
    """Of a case's final label and the Reviewer's edits (``version_N``), the one whose mask was drawn last."""
    edits = [revision for tag, revision in current.items() if re.fullmatch(rf"{FINAL}|version_\d+", tag)]
    return max(edits, key=lambda r: r.info.get(_DRAWN_IN, r.number)) if FINAL in current else None


class Labels:
    def __init__(self, database: Database, cases: Cases) -> None:
        self._database, self._cases = database, cases
        self._folder = database.folder / "labels"
        self.problems: dict[str, str] = {}
        self._read = lru_cache(maxsize=3)(_read_only_mask)
        self.strays: list[str] = []

    def current(self, case: Case) -> dict[str, Revision]:
        """By tag, the latest revision that was drawn on the image as it is now."""
        return {row["tag"]: Revision.of(row) for row in self._database.run(_CURRENT.format("WHERE id = ?"), case.id)}

    def all_current(self) -> dict[str, dict[str, Revision]]:
        found: dict[str, dict[str, Revision]] = {}
        for row in self._database.run(_CURRENT.format("")):
            found.setdefault(row["case_id"], {})[row["tag"]] = Revision.of(row)
        return found

    def get(self, case: Case, tag: str) -> Revision:
        if revision := self.current(case).get(tag):
            return revision
        raise NotFoundError(f"case {case.id!r} has no label tagged {tag!r}")

    def history(self, case: Case) -> list[Revision]:
        rows = self._database.run("SELECT * FROM revisions WHERE case_id = ? ORDER BY number", case.id)
        return [Revision.of(row) for row in rows]

    def mask(self, case: Case, revision: Revision) -> Mask:
        """On the image's grid as it is now: its voxels are the same, but its header or pixel size may have changed."""
        assert revision.mask
        return self._read(self._folder / revision.mask, self._cases.image(case).geometry)

    def file_on_grid(self, case: Case, revision: Revision) -> Path:
        """The revision as a file that a viewer places right."""
        return self._folder / str(self._keep(self.mask(case, revision), None)[0])

    def annotate(self, case: Case, tag: str, info: dict[str, Any]) -> None:
        """Notes on a label, such as a reviewer's, make a new revision of the same mask."""
        with self._database.lock:
            latest = self.get(case, tag)
            drawn = {_DRAWN_IN: latest.info.get(_DRAWN_IN, latest.number)}
            self._insert(case, tag, latest.mask, latest.received, latest.author, latest.info | info | drawn)

    def add(
        self, case: Case, tag: str, mask: Mask | None, author: str, info: dict[str, Any], received: Path | None = None
    ) -> Revision:
        """Safe on disk when this returns. Without a mask, the revision withdraws the label."""
        files, info = self._keep(mask, received), {key: value for key, value in info.items() if key != _DRAWN_IN}
        with self._database.lock:
            # What someone has just put in labels/final becomes a revision before it is written over.
            if tag != PROPOSAL:
                self._sync(case, self._mirrors().get(file_stem(case.id), []))
            revision = self._insert(case, tag, *files, author, info)
            if tag != PROPOSAL:
                self._sync(case, self._mirrors().get(file_stem(case.id), []))
        return revision

    def sync(self) -> None:
        """Take in the masks that have appeared in ``labels/final``, and bring the rest of it up to date."""
        with self._database.lock:
            mirrors, current = self._mirrors(), self.all_current()
            known = {row["id"]: row for row in self._database.run("SELECT id, mirrored, mirror_signature FROM cases")}
            for case in self._cases.all():
                files, final = mirrors.pop(file_stem(case.id), []), authoritative(current.get(case.id, {}))
                if (final and final.number, signature(files)) != tuple(known[case.id])[1:]:
                    self._sync(case, files)
            stems = set(map(file_stem, known))
            self.strays = strays({stem: files for stem, files in mirrors.items() if stem not in stems})

    def _mirrors(self) -> dict[str, list[Path]]:
        return label_files(self._database.studies / FINAL_LABELS)

    def _sync(self, case: Case, files: list[Path]) -> None:
        [(mirrored, seen)] = self._database.run("SELECT mirrored, mirror_signature FROM cases WHERE id = ?", case.id)
        final = authoritative(self.current(case))
        if signature(files) != seen:
            self.problems.pop(case.id, None)
            mirrored = mirrored if files else None
            for path in sorted(files, key=lambda file: file.stat().st_mtime_ns)[-1:]:
                final, mirrored = self._take_in(case, path, final, mirrored)
        if (final and final.number) != mirrored:
            files = self._rewrite(case, files, final)
        # A refused file is looked at again, and so reported again, at each start.
        now = seen if case.id in self.problems else signature(files)
        self._database.run(
            "UPDATE cases SET mirrored = ?, mirror_signature = ? WHERE id = ?", final and final.number, now, case.id
        )

    def _take_in(
        self, case: Case, path: Path, final: Revision | None, mirrored: int | None
    ) -> tuple[Revision | None, int | None]:
        """The current revision once ``path`` has been considered, and the one that the folder then holds."""
        try:
            mask = read_mask(path, self._cases.image(case), name=f"{FINAL_LABELS / path.name}")
        except InputError as error:
            self.problems[case.id] = str(error)
            return final, mirrored
        # A copy or a restored backup has new times, but holds nothing new.
        for revision in self.history(case):
            if revision.number in (mirrored, final and final.number) and self._holds(revision, mask):
                return final, revision.number
        final = self._insert(case, FINAL, *self._keep(mask, path), str(FINAL_LABELS), {})
        return final, final.number

    def _holds(self, revision: Revision, mask: Mask) -> bool:
        return revision.mask is not None and revision.mask.startswith(mask.digest()[:32])

    def _rewrite(self, case: Case, files: list[Path], final: Revision | None) -> list[Path]:
        """Keep the format that the folder already had. Whatever is replaced is kept among the received files."""
        endings = [ending for path in files if (ending := split_ending(path.name)[1]) in _WRITABLE]
        target = self._database.studies / FINAL_LABELS / (file_stem(case.id) + [*endings, case.ending][0])
        for path in files:
            self._keep(None, path)
        if final:
            with replacing(target) as draft:
                write_mask(self.mask(case, final), draft)
        for path in files:
            if not (final and path == target):
                path.unlink()
        self.problems.pop(case.id, None)
        return [target] if final else []

    def _keep(self, mask: Mask | None, received: Path | None) -> tuple[str | None, str | None]:
        """Files are named by their content, so they are written once and never change."""
        mask_name = received_name = None
        if mask:
            grid = hashlib.sha256(mask.geometry.affine.tobytes() + repr(mask.frames).encode()).hexdigest()
            mask_name = f"{mask.digest()[:32]}-{grid[:8]}.nrrd"
            if not (self._folder / mask_name).exists():
                with replacing(self._folder / mask_name) as draft:
                    write_mask(mask, draft)
        if received:
            with received.open("rb") as file:
                content = hashlib.file_digest(file, "sha256").hexdigest()
            received_name = f"received/{content[:32]}{split_ending(received.name)[1]}"
            if not (self._folder / received_name).exists():
                with replacing(self._folder / received_name) as draft:
                    shutil.copyfile(received, draft)
        return mask_name, received_name

    def _insert(
        self, case: Case, tag: str, mask: str | None, received: str | None, author: str, info: dict[str, Any]
    ) -> Revision:
        proposal = self.current(case).get(PROPOSAL) if tag != PROPOSAL else None
        values = (case.id, case.digest, tag, mask, received, author, time.time(), proposal and proposal.number)
        statement = "INSERT INTO revisions VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?) RETURNING *"
        return Revision.of(self._database.run(statement, *values, json.dumps(info))[0])
