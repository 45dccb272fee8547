"""The cases of a studies folder: their images and uploads."""

import hashlib
import json
import shutil
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from pathlib import Path
from typing import Any, Protocol

from lungseg_app.errors import ConflictError, InputError, NotFoundError, UnavailableError
from lungseg_app.imaging import Image, Modality
from lungseg_app.imaging.dicom_writer import study_uid
from lungseg_app.imaging.files import read_image, replacing, split_ending, write_image
from lungseg_app.store.database import Database
from lungseg_app.store.folder import Source, file_stem, signature
from lungseg_app.store.index import Index
from lungseg_app.store.timeline import Timelines

MAX_ID_BYTES = 200
CACHED_FILES = 24


@dataclass(frozen=True)
class Case:
    """One that is still in a PACS has no digest and no files. ``remote_state`` names a PACS's image in its place."""

    id: str
    source: Source
    signature: str
    digest: str
    modality: Modality
    slices: int
    ending: str
    remote_state: str | None = None

    @cached_property
    def study_uid(self) -> str:
        return study_uid(repr((self.id, self.remote_state or self.digest)))

    @property
    def is_clip(self) -> bool:
        return self.modality is Modality.ULTRASOUND and self.slices > 1

    @property
    def modified(self) -> float:
        return self.source.files[0].stat().st_mtime if self.source.files else 0

    @property
    def image_key(self) -> tuple[object, ...]:
        """Changes whenever its voxels or their geometry may have."""
        return self.id, self.digest, self.signature, self.source.row.pixel_mm

    @property
    def download_name(self) -> str:
        """No other image has this name, so a viewer's cache cannot show the wrong patient."""
        key = hashlib.sha256(repr(self.image_key).encode())
        return f"{file_stem(self.id)[:50].replace('.', '_')}-{key.hexdigest()[:12]}.nrrd"


class Remote(Protocol):
    """Somewhere that lists cases, and copies each into the studies folder when it is asked for."""

    def waiting(self) -> list[Case]: ...

    def is_waiting(self, name: str) -> bool: ...

    def state(self, name: str) -> str | None: ...

    def fetch(self, name: str, take_in: Callable[[Callable[[], Path]], None]) -> None: ...


class Cases:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._cases: dict[str, Case] = {}
        self.problems: dict[str, str] = {}
        self.timelines = Timelines()
        self.remote: Remote | None = None
        self.on_fetch: Callable[[], None] = lambda: None
        self._followed: set[tuple[str, ...]] = set()
        self._reading: dict[str, threading.Lock] = {}
        self._read = lru_cache(maxsize=3)(lambda source, _signature: source.read())
        self._index, self._refreshing = Index(database, self._read), threading.RLock()

    def refresh(self, names: dict[Path, str] | None = None) -> None:
        """Take in new, changed, renamed and removed files."""
        with self._refreshing:
            survey, cases = self._index.update(names), {}
            for source, row in survey.cases:
                known = self._cases.get(row["id"])
                fields = (row["signature"], row["digest"], Modality(row["modality"]), row["slices"], row["ending"])
                case = Case(row["id"], source, *fields, self.remote.state(row["id"]) if self.remote else None)
                cases[case.id] = known if known and known == case else case
            self._cases, self.problems, self.timelines = cases, survey.problems, Timelines.of(cases.values())

    def follow(self) -> None:
        """Refresh if another process has recorded a change."""
        recorded = {
            tuple(row) for row in self._database.run("SELECT id, location, signature FROM cases WHERE NOT hidden")
        }
        if recorded != self._followed:
            self._followed = recorded
            self.refresh()

    def all(self) -> list[Case]:
        return list(self._cases.values())

    def listed(self) -> list[Case]:
        """With those that have yet to be fetched."""
        waiting = self.remote.waiting() if self.remote else []
        return [*self._cases.values(), *(case for case in waiting if case.id not in self._cases)]

    def _take_in(self, name: str, put_in_place: Callable[[], Path]) -> None:
        with self._refreshing, self._database.lock:
            self.refresh({put_in_place(): name})

    def get(self, name: str) -> Case:
        if self.remote and self.remote.is_waiting(name):
            # An earlier copy of a series that has grown since will do while the PACS is down.
            with suppress(*[UnavailableError] * (name in self._cases)):
                self.remote.fetch(name, partial(self._take_in, name))
                self.on_fetch()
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
        for case in self.listed():
            if case.study_uid == study and (now := self.get(case.id)).study_uid == study:
                return now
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
        with self._refreshing, database.lock:
            self.refresh()
            target = database.studies / f"{stem}{split_ending(upload.name)[1] or '.dcm'}"
            rows = database.run("SELECT id, digest FROM cases")
            known = [tuple(row) for row in rows if file_stem(row["id"]).casefold() == stem.casefold()]
            digest = self._index.digest(upload, image)
            if known != [(name, digest)] and (known or target.exists()):
                raise ConflictError(f"another image is already called {name!r}; rename this one and upload it again")
            if database.run("UPDATE cases SET hidden = 0 WHERE id = ? AND hidden RETURNING 1", name):
                self.refresh()
            if name not in self._cases:
                if target.exists():
                    raise ConflictError(f"another file is already called {target.name!r}")
                with replacing(target) as draft:
                    shutil.copyfile(upload, draft)
                self.refresh({target: name})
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
