"""Matching a folder's files to the cases in the store. A case follows its voxels, whatever its file is called."""

import json
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from lungseg_app.errors import InputError
from lungseg_app.imaging import Image, videos
from lungseg_app.imaging.files import split_ending
from lungseg_app.imaging.labels import mask_ending
from lungseg_app.progress import progress
from lungseg_app.store.database import Database
from lungseg_app.store.folder import Source, discover, file_stem, free_id, signature
from lungseg_app.store.videos import Videos

SETTLING_SECONDS = 2.0
Row = dict[str, Any]

_RECORD = """
INSERT INTO cases (id, location, signature, digest, modality, slices, ending)
VALUES (:id, :location, :signature, :digest, :modality, :slices, :ending)
ON CONFLICT DO UPDATE SET location = :location, signature = :signature, digest = :digest, modality = :modality,
slices = :slices, ending = :ending"""


@dataclass
class Survey:
    """Each readable image with its row, and what is wrong with the others, by case or file."""

    cases: list[tuple[Source, Row]] = field(default_factory=list)
    problems: dict[str, str] = field(default_factory=dict)


class Index:
    def __init__(self, database: Database, read: Callable[[Source, str], Image]) -> None:
        self._database, self._read, self._videos = database, read, Videos(database)
        self._unreadable: dict[tuple[str, str], str] = {}
        self._headers = {row[0]: json.loads(row[1]) for row in database.run("SELECT folder, found FROM headers")}

    def update(self, names: dict[Path, str] | None = None) -> Survey:
        """Only new and changed files are read, outside the store's lock. ``names`` gives the ids of uploads."""
        database, remembered, listed = self._database, dict(self._headers), time.time()
        listing = discover(database.studies, self._headers)
        fresh = [(key, json.dumps(found)) for key, found in self._headers.items() if remembered.get(key) is not found]
        database.run_many("INSERT OR REPLACE INTO headers VALUES (?, ?)", fresh)

        survey = Survey(problems={problem.partition(": ")[0]: problem for problem in listing.problems})
        sources = {self._location(source): source for source in listing.sources}
        rows, changed, unusable = self._rows(), {}, set()
        for location, source in progress(sources.items(), "Reading new images", delay=3):
            row = rows.get(location)
            try:
                now = signature(source.files)
                if not row or row["signature"] != now:
                    asked = (names or {}).get(source.files[0])
                    facts = self._facts(location, source, now, listed if not asked else None)
                    changed[location] = facts | {"id": asked or source.id, "named": bool(asked)}
            except (InputError, OSError) as error:
                survey.problems[row["id"] if row else source.id] = str(error)
                unusable.add(location)
        if changed:
            with database.lock:
                database.run_many(_RECORD, _matched(changed, self._rows(), set(sources)))
            rows = self._rows()

        as_stored = self._videos.as_stored()
        for location, source in sources.items():
            if location not in unusable and (row := rows.get(location)) and not row["hidden"]:
                noted, upright = listing.table.get(row["id"], source.row), row["digest"] not in as_stored
                is_same = noted is source.row and upright
                survey.cases.append((source if is_same else replace(source, row=noted, upright=upright), row))
        survey.problems |= {line: line for line in listing.unmatched_rows(row["id"] for row in rows.values())}
        return survey

    def digest(self, path: Path, image: Image) -> str:
        """What a case with this image, from this file, is known by."""
        return self._videos.digest(path, image) if split_ending(path.name)[1] in videos.ENDINGS else image.digest()

    def _rows(self) -> dict[str, Row]:
        columns = "id, location, signature, digest, modality, slices, ending, hidden"
        return {row["location"]: dict(row) for row in self._database.run(f"SELECT {columns} FROM cases")}

    def _location(self, source: Source) -> str:
        relative = source.files[0].as_posix().removeprefix(f"{self._database.studies.as_posix()}/")
        return f"{relative.rpartition('/')[0]}/#{source.series}" if source.series else relative

    def _facts(self, location: str, source: Source, now: str, listed: float | None) -> Row:
        if (location, now) in self._unreadable:
            raise InputError(self._unreadable[location, now])
        if source.series and listed:
            # The first half of a series is a valid series, so one that is growing must be told by that alone.
            folder = source.files[0].parent
            changed = folder.stat().st_ctime
            time.sleep(min(SETTLING_SECONDS, max(0, changed + SETTLING_SECONDS - time.time())))
            if folder.stat().st_ctime != changed or listed < changed <= time.time():
                raise InputError(f"{folder.name}: it is still being copied")
        try:
            image = self._read(source, now)
        except InputError as error:
            self._unreadable[location, now] = str(error)
            raise
        digest = self.digest(source.files[0], image)
        facts = {"digest": digest, "modality": image.modality.value, "slices": len(image.voxels)}
        return facts | {"location": location, "signature": now, "ending": mask_ending(source.files[0].name, image)}


def _matched(changed: dict[str, Row], rows: dict[str, Row], present: set[str]) -> list[Row]:
    """The rows to write: first each image to the case that had its voxels, then to the case that had its place."""
    left = [row for at, row in rows.items() if at not in present or at in changed]
    by_digest = {row["digest"]: row for row in left}
    owners: dict[str, str] = {}
    claimed: set[str] = set()
    for at, facts in sorted(changed.items(), key=lambda item: rows.get(item[0], {}).get("digest") != item[1]["digest"]):
        stays = at in rows and rows[at]["digest"] == facts["digest"]
        if facts["named"]:
            owners[at] = facts["id"]
            claimed.add(facts["id"])
        elif (owner := rows[at] if stays else by_digest.get(facts["digest"])) and owner["id"] not in claimed:
            owners[at] = owner["id"]
            claimed.add(owner["id"])
    taken = {file_stem(row["id"]).casefold() for row in rows.values()}
    displaced = []
    for at, facts in changed.items():
        earlier = rows.get(at)
        if at not in owners:
            owners[at] = earlier["id"] if earlier and earlier["id"] not in claimed else free_id(facts["id"], taken)
            taken.add(file_stem(owners[at]).casefold())
        elif earlier and earlier["id"] not in claimed:
            # Another case's image was moved over this one's. Its labels wait for its own to come back.
            displaced.append(earlier | {"location": f"/gone/{earlier['id']}"})
    return [*displaced, *(facts | {"id": owners[at]} for at, facts in changed.items())]
