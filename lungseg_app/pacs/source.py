"""A PACS's CT series and ultrasound instances as cases. Each is copied in when it is first needed."""

import hashlib
import re
import shutil
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator
from dataclasses import astuple, dataclass, replace
from pathlib import Path

from pydicom import Dataset

from lungseg_app.errors import InputError, UnavailableError
from lungseg_app.imaging import Modality
from lungseg_app.imaging.dicom import referenced
from lungseg_app.pacs.client import Client
from lungseg_app.store.cases import Case
from lungseg_app.store.database import Database
from lungseg_app.store.folder import Source

_CODES = {"CT": Modality.CT, "US": Modality.ULTRASOUND}
# Scouts and dose reports are CT series too, of a few instances.
MIN_CT_INSTANCES = 5


@dataclass(frozen=True)
class Entry:
    """``instances`` is the size of its series when it was listed, and ``fetched`` when it was copied."""

    id: str
    modality: str
    patient: str
    study: str
    series: str
    instance: str
    instances: int
    fetched: int | None = None

    @property
    def is_waiting(self) -> bool:
        """A series that was still arriving when it was copied is copied again."""
        return self.fetched is None or (not self.instance and self.fetched != self.instances)


class PacsSource:
    def __init__(self, database: Database, client: Client) -> None:
        self._database, self._client = database, client
        self._entries = {row["id"]: Entry(*row) for row in database.run("SELECT * FROM pacs_cases")}
        self._waiting: dict[Entry, Case] = {}
        self._listing = threading.Lock()
        self._fetching: dict[str, threading.Lock] = {}
        self.problem: str | None = None

    def waiting(self) -> list[Case]:
        known = self._waiting
        self._waiting = {e: known.get(e) or self._case(e) for e in list(self._entries.values()) if e.is_waiting}
        return list(self._waiting.values())

    def _case(self, entry: Entry) -> Case:
        source, slices = Source(entry.id, (), dicom_patient=entry.patient), 1 if entry.instance else entry.instances
        return Case(entry.id, source, "", "", _CODES[entry.modality], slices, "", self.state(entry.id, waiting=True))

    def state(self, name: str, waiting: bool = False) -> str | None:
        entry = self._entries.get(name)
        return (entry.instance or f"{entry.series} {entry.instances if waiting else entry.fetched}") if entry else None

    def is_waiting(self, name: str) -> bool:
        return name in self._entries and self._entries[name].is_waiting

    def look(self) -> None:
        """What was listed stays listed while the PACS is down, and a copy that was deleted is fetched again."""
        with self._listing:
            try:
                found = list(self._search())
            except InputError as error:
                self.problem = f"PACS: {error}"
                return
            self.problem = None
            with self._database.lock:
                known = {(e.series, e.instance): e for e in self._entries.values()}
                entries = {name: entry for name, entry in self._entries.items() if entry.fetched is not None}
                for entry in found:
                    old = known.get((entry.series, entry.instance), entry)
                    is_here = old.fetched is not None and (self._database.studies / old.id).exists()
                    entries[old.id] = replace(entry, id=old.id, fetched=old.fetched if is_here else None)
                self._record([entry for name, entry in entries.items() if entry != self._entries.get(name)])
                self._database.run_many(
                    "DELETE FROM pacs_cases WHERE id = ?", [(n,) for n in self._entries.keys() - entries]
                )
                self._entries = entries

    def _record(self, entries: list[Entry]) -> None:
        self._database.run_many(
            "INSERT OR REPLACE INTO pacs_cases VALUES (?, ?, ?, ?, ?, ?, ?, ?)", list(map(astuple, entries))
        )

    def _search(self) -> Iterator[Entry]:
        known: dict[tuple[str, int], list[Entry]] = {}
        for entry in list(self._entries.values()):
            known.setdefault((entry.series, entry.instances), []).append(entry)
        for code in _CODES:
            for data in (data for data in self._client.series(code) if data.get("Modality") == code):
                study, series = data.StudyInstanceUID, data.SeriesInstanceUID
                count = int(data.get("NumberOfSeriesRelatedInstances") or 0)
                if count and (series, count) in known:
                    yield from known[series, count]
                elif code == "US":
                    for each in self._client.instances(study, series):
                        yield _entry(data, count, each.SOPInstanceUID)
                elif not 0 < count < MIN_CT_INSTANCES or any(map(_has_frames, self._client.instances(study, series))):
                    yield _entry(data, count)

    def fetch(self, name: str, take_in: Callable[[Callable[[], Path]], None]) -> None:
        """With any segmentations of it. ``take_in`` calls, under the store's lock, what puts the files in place."""
        with self._fetching.setdefault(name, threading.Lock()):
            if not self.is_waiting(name):
                return
            entry, studies = self._entries[name], self._database.studies
            with tempfile.TemporaryDirectory(prefix="fetching-", dir=self._database.folder) as scratch:
                images, extras = Path(scratch, "images"), Path(scratch, "segmentations")
                count = _save(self._client.retrieve(entry.study, entry.series, entry.instance), images)
                if count < (1 if entry.instance else max(1, entry.instances)):
                    raise UnavailableError(f"the PACS sent {count} of its {entry.instances} instances")
                _save(self._segmentations(entry), extras)

                def put_in_place() -> Path:
                    first, folder = images / "00001.dcm", studies / name
                    if folder.exists():
                        folder.rename(Path(scratch, "outdated"))
                    first = first.rename(images / f"{name}.dcm") if count == 1 else first
                    shutil.move(extras, images)
                    images.rename(folder)
                    self._entries[name] = replace(self._entries[name], fetched=entry.instances)
                    self._record([self._entries[name]])
                    return folder / first.name

                take_in(put_in_place)

    def _segmentations(self, entry: Entry) -> Iterator[Dataset]:
        """Oldest first, so that the latest ends up as the label."""
        listed = self._client.series("SEG", entry.study)
        found = (data for series in listed for data in self._client.retrieve(entry.study, series.SeriesInstanceUID))
        own = (data for data in found if (entry.instance or entry.series) in referenced(data))
        yield from sorted(own, key=lambda data: (str(data.get("ContentDate")), str(data.get("ContentTime"))))


def _has_frames(instance: Dataset) -> bool:
    return int(instance.get("NumberOfFrames") or 1) >= MIN_CT_INSTANCES


def _entry(series: Dataset, count: int, instance: str = "") -> Entry:
    patient = str(series.get("PatientID") or "")
    mark = hashlib.sha256((instance or series.SeriesInstanceUID).encode()).hexdigest()[:10]
    words = (patient[:40], series.get("StudyDate"), f"{series.Modality}{series.get('SeriesNumber') or ''}", mark)
    name = re.sub(r"[^\w-]+", "_", "-".join(str(word) for word in words if word), flags=re.ASCII)
    return Entry(name, series.Modality, patient, series.StudyInstanceUID, series.SeriesInstanceUID, instance, count)


def _save(instances: Iterable[Dataset], folder: Path) -> int:
    """Files are numbered, since a UID from outside is no safe name."""
    folder.mkdir()
    count = 0
    for count, data in enumerate(instances, 1):
        data.save_as(folder / f"{count:05}.dcm")
    return count
