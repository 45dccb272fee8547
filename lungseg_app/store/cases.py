"""The cases of a studies folder: which files hold each, and what their voxels were when last read."""

from __future__ import annotations

import hashlib
import json
import shutil
import threading
import time
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

from tqdm import tqdm

from lungseg_app.errors import ConflictError, InputError, NotFoundError
from lungseg_app.imaging import Image, Modality
from lungseg_app.imaging.dicom_writer import study_uid
from lungseg_app.imaging.files import read_image, replacing, split_ending, write_image
from lungseg_app.imaging.labels import mask_ending
from lungseg_app.store.database import Database
from lungseg_app.store.folder import Source, discover, file_stem, free_id

MAX_ID_BYTES = 200
CACHED_FILES = 24


@dataclass(frozen=True)
class Case:
    id: str
    source: Source
    signature: str
    digest: str
    modality: Modality
    slices: int
    ending: str

    @cached_property
    def study_uid(self) -> str:
        return study_uid(self.download_name)

    @property
    def modified(self) -> float:
        return self.source.files[0].stat().st_mtime

    @property
    def download_name(self) -> str:
        """No other image has this name, so a viewer's cache cannot show the wrong patient."""
        key = hashlib.sha256(repr((self.id, self.digest, self.signature, self.source.row.pixel_mm)).encode())
        return f"{file_stem(self.id)[:50].replace('.', '_')}-{key.hexdigest()[:12]}.nrrd"


def signature(files: Iterable[Path]) -> str:
    """Changes whenever one of the files does."""
    facts = [(path.name, status.st_size, status.st_mtime_ns) for path in files if (status := path.stat())]
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:24] if facts else ""


class Cases:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._cases: dict[str, Case] = {}
        self._unreadable: dict[str, str] = {}
        self.problems: dict[str, str] = {}
        self._reading: dict[str, threading.Lock] = {}
        self._read = lru_cache(maxsize=3)(lambda source, _signature: source.read())

    def refresh(self) -> None:
        """Take in new, changed, renamed and removed files. Only those are read."""
        database = self._database
        with database.lock:
            listing = discover(database.studies)
            rows = {row["location"]: dict(row) for row in database.run("SELECT * FROM cases")}
            sources = {self._location(source): source for source in listing.sources}
            gone = {row["digest"]: row for location, row in rows.items() if location not in sources}
            taken = {file_stem(row["id"]).casefold() for row in rows.values()}
            cases, problems = {}, {problem.partition(": ")[0]: problem for problem in listing.problems}
            for location, source in tqdm(sources.items(), "Reading new images", disable=None, delay=3, leave=False):
                row = rows.get(location)
                try:
                    row = self._take_in(location, source, row, gone, taken)
                except (InputError, FileNotFoundError) as error:
                    problems[row["id"] if row else source.id] = str(error)
                    continue
                if not row["hidden"]:
                    fields = (row["signature"], row["digest"], Modality(row["modality"]), row["slices"], row["ending"])
                    # A case keeps its first id, whatever its file is called by now.
                    noted = listing.table.get(row["id"], source.row)
                    cases[row["id"]] = Case(row["id"], replace(source, row=noted), *fields)
            problems |= {line: line for line in listing.unmatched_rows(row["id"] for row in rows.values())}
            self._cases, self.problems = cases, problems

    def _location(self, source: Source) -> str:
        first = source.files[0].relative_to(self._database.studies)
        return f"{first.parent.as_posix()}/#{source.series}" if source.series else first.as_posix()

    def _take_in(
        self, location: str, source: Source, row: dict[str, Any] | None, gone: dict[str, Any], taken: set[str]
    ) -> dict[str, Any]:
        now = signature(source.files)
        if row and row["signature"] == now:
            return row
        if now in self._unreadable:
            raise InputError(self._unreadable[now])
        try:
            image = self._read(source, now)
        except InputError as error:
            self._unreadable[now] = str(error)
            raise
        digest = image.digest()
        # A renamed or moved image keeps its id, and so its labels.
        row = row or gone.pop(digest, None)
        name = row["id"] if row else free_id(source.id, taken)
        taken.add(file_stem(name).casefold())
        return self._record(name, location, now, image, source.files[0].name)

    def _record(self, name: str, location: str, now: str, image: Image, file_name: str) -> dict[str, Any]:
        [row] = self._database.run(
            """INSERT INTO cases (id, location, signature, digest, modality, slices, ending)
            VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7)
            ON CONFLICT DO UPDATE SET location = ?2, signature = ?3, digest = ?4, modality = ?5,
            slices = ?6, ending = ?7 RETURNING *""",
            *(name, location, now, image.digest(), image.modality.value, len(image.voxels)),
            mask_ending(file_name, image),
        )
        return dict(row)

    def all(self) -> list[Case]:
        return list(self._cases.values())

    def get(self, name: str) -> Case:
        case = self._cases.get(name)
        try:
            stale = case is None or signature(case.source.files) != case.signature
        except FileNotFoundError:
            stale = True
        if stale:
            self.refresh()
        if name in self._cases:
            return self._cases[name]
        if name in self.problems:
            raise InputError(self.problems[name])
        raise NotFoundError(f"there is no case {name!r}")

    def of_study(self, study: str) -> Case:
        """A study names an image as it was: once that has changed, what a browser still shows of it fits no more."""
        for case in self.all():
            if case.study_uid == study and self.get(case.id).study_uid == study:
                return case
        raise NotFoundError("this image has been changed or removed; open it again from the study list")

    def image(self, case: Case) -> Image:
        # A viewer asks for many frames at once, which must not each read the file.
        with self._reading.setdefault(case.id, threading.Lock()):
            return self._read(case.source, case.signature)

    def canonical_file(self, case: Case) -> Path:
        """The image as NRRD. The latest few are kept."""
        folder = self._database.folder / "cache"
        path = folder / case.download_name
        if not path.exists():
            with replacing(path) as draft:
                write_image(self.image(case), draft)
        with self._database.lock:
            path.touch()
            for old in sorted(folder.glob("*.nrrd"), key=lambda file: -file.stat().st_mtime)[CACHED_FILES:]:
                old.unlink()
        return path

    def add(self, name: str, upload: Path, shown_as: str) -> Case:
        """Copy a file in. Clients go on using ``name``, so a name that means another image is refused."""
        stem = file_stem(name)
        if not name.strip() or len(stem.encode()) > MAX_ID_BYTES:
            raise InputError(f"expected a name of 1 to {MAX_ID_BYTES} bytes for the image")
        image = read_image(upload, shown_as)
        database = self._database
        with database.lock:
            self.refresh()
            target = database.studies / f"{stem}{split_ending(upload.name)[1] or '.dcm'}"
            known = [
                row for row in database.run("SELECT * FROM cases") if file_stem(row["id"]).casefold() == stem.casefold()
            ]
            same = bool(known) and (known[0]["id"], known[0]["digest"]) == (name, image.digest())
            if not same and (known or target.exists()):
                raise ConflictError(f"another image is already called {name!r}; rename this one and upload it again")
            database.run("UPDATE cases SET hidden = 0 WHERE id = ?", name)
            self.refresh()
            if name not in self._cases:
                if target.exists():
                    raise ConflictError(f"another file is already called {target.name!r}")
                with replacing(target) as draft:
                    shutil.copyfile(upload, draft)
                [source] = [s for s in discover(database.studies).sources if target in s.files]
                self._record(name, self._location(source), signature(source.files), image, target.name)
                self.refresh()
        return self.get(name)

    def hide(self, case: Case) -> None:
        """Its files and labels stay. Uploading the same image under the same name brings it back."""
        self._database.run("UPDATE cases SET hidden = 1 WHERE id = ?", case.id)
        self.refresh()

    def infos(self, only: Case | None = None) -> dict[str, dict[str, Any]]:
        """What clients have noted about each case."""
        rows = self._database.run("SELECT id, info FROM cases WHERE ?1 IS NULL OR id = ?1", only and only.id)
        return {row["id"]: json.loads(row["info"]) for row in rows}

    def update_info(self, case: Case, info: dict[str, Any]) -> None:
        self._database.run("UPDATE cases SET info = json_patch(info, ?) WHERE id = ?", json.dumps(info), case.id)

    def queue(self) -> dict[str, tuple[float, float]]:
        """When each case was last handed out, and last skipped; 0 if never."""
        return {row[0]: (row[1], row[2]) for row in self._database.run("SELECT id, handed_out, skipped FROM cases")}

    def hand_out(self, case: Case, skipped: bool = False) -> None:
        statement = "UPDATE cases SET handed_out = ?1, skipped = iif(?2, ?1, skipped) WHERE id = ?3"
        self._database.run(statement, time.time(), skipped, case.id)
