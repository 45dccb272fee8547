"""Files in passing: uploads, replies, and images that a client lends for a session."""

import secrets
import shutil
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from cachetools import TTLCache
from fastapi import UploadFile

from lungseg_app.errors import NotFoundError
from lungseg_app.imaging import Image
from lungseg_app.imaging.files import read_image, split_ending
from lungseg_app.models.model import Proposal
from lungseg_app.models.prompts import Point

SESSION_SECONDS = 8 * 3600
SESSION_BYTES = 2 << 30


def shown_name(upload: UploadFile) -> str:
    """Clients send their own full paths."""
    return (upload.filename or "the upload").replace("\\", "/").rpartition("/")[2]


@dataclass
class Lent:
    """An image that is no case. Its latest proposal is kept for clicks to start from."""

    image: Image
    proposal: Proposal | None = None

    @property
    def confidences(self) -> dict[Point, float]:
        return self.proposal.confidences if self.proposal else {}


class Uploads:
    """The folder is private to the server's user. Sessions live in memory only."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._sessions: TTLCache[str, Lent] = TTLCache(
            SESSION_BYTES, SESSION_SECONDS, getsizeof=lambda lent: min(lent.image.voxels.nbytes, SESSION_BYTES)
        )
        self._lock = threading.Lock()

    def clear(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)

    def new_path(self, ending: str) -> Path:
        self._folder.mkdir(exist_ok=True)
        return self._folder / f"{secrets.token_hex(8)}{ending}"

    @contextmanager
    def saved(self, upload: UploadFile) -> Iterator[Path]:
        """Of the client's file name only a known ending is used."""
        path = self.new_path(split_ending(shown_name(upload))[1])
        try:
            with path.open("wb") as file:
                shutil.copyfileobj(upload.file, file)
            yield path
        finally:
            path.unlink(missing_ok=True)

    def lent(self, upload: UploadFile) -> Lent:
        with self.saved(upload) as path:
            return Lent(read_image(path, shown_name(upload)))

    def open_session(self, upload: UploadFile) -> str:
        lent, key = self.lent(upload), secrets.token_hex(16)
        with self._lock:
            self._sessions[key] = lent
        return key

    def session(self, key: str) -> Lent:
        with self._lock:
            if key not in self._sessions:
                raise NotFoundError(f"session {key!r} has ended; send the image again")
            return self._sessions[key]

    def close_session(self, key: str) -> None:
        self.session(key)
        with self._lock:
            self._sessions.pop(key, None)
