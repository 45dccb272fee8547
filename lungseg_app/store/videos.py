"""A video's case follows its file's bytes, because another decoder may give other grey levels for them."""

import hashlib
from pathlib import Path
from sqlite3 import Row

import cv2

from lungseg_app.imaging import Image
from lungseg_app.store.database import Database
from lungseg_app.store.folder import signature


class Videos:
    def __init__(self, database: Database) -> None:
        self._database = database

    def digest(self, path: Path, image: Image) -> str:
        """That of its voxels, as they were when the store first read the file."""
        with path.open("rb") as file:
            content = hashlib.file_digest(file, "sha256").hexdigest()
        if known := self._database.run("SELECT image_digest FROM videos WHERE file_digest = ?", content):
            return known[0][0]
        if earlier := self._earlier(path):
            self._database.run("UPDATE videos SET file_digest = ? WHERE rowid = ?", content, earlier["rowid"])
            return earlier["image_digest"]
        self._database.run("INSERT OR IGNORE INTO videos VALUES (?, ?, 0, NULL)", content, digest := image.digest())
        return digest

    def _earlier(self, path: Path) -> Row | None:
        """The clip that this file was to a store before format 6, if that one has labels."""
        waiting = self._database.run("SELECT rowid, * FROM videos WHERE file_digest IS NULL")
        if unchanged := [row for row in waiting if row["signature"] == signature([path])]:
            return unchanged[0]
        digest = waiting and _digest_before_format_6(path)
        return next((row for row in waiting if row["image_digest"] == digest), None)

    def as_stored(self) -> set[str]:
        """The digests of clips that were labelled before videos were turned upright. They stay as they were seen."""
        return {row[0] for row in self._database.run("SELECT image_digest FROM videos WHERE as_stored")}


def _digest_before_format_6(path: Path) -> str:
    """OpenCV 4.11 read videos then, and turned none."""
    video, frames = cv2.VideoCapture(str(path), cv2.CAP_FFMPEG), []
    while (frame := video.read()[1]) is not None:
        frames.append(cv2.cvtColor(frame, cv2.COLOR_BGR2GRAY))
    return Image.of_frames(frames).digest() if frames else ""
