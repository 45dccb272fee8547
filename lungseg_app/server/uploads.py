"""Files in passing: uploads, replies, and images that a client lends for a session."""

import secrets
import shutil
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from cachetools import TTLCache
from fastapi import UploadFile

from lungseg_app.errors import NotFoundError
from lungseg_app.imaging import Image
from lungseg_app.imaging.files import read_image, split_ending

SESSION_SECONDS = 8 * 3600
SESSION_BYTES = 2 << 30


def shown_name(upload: UploadFile) -> str:
    """Clients send their own full paths."""
    return (upload.filename or "the upload").replace("\\", "/").rpartition("/")[2]


class Uploads:
    """The folder is private to the server's user. Sessions live in memory only."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._sessions: TTLCache[str, Image] = TTLCache(
            SESSION_BYTES, SESSION_SECONDS, getsizeof=lambda image: min(image.voxels.nbytes, SESSION_BYTES)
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

    def image(self, upload: UploadFile) -> Image:
        with self.saved(upload) as path:
            return read_image(path, shown_name(upload))

    def open_session(self, upload: UploadFile) -> str:
        image, key = self.image(upload), secrets.token_hex(16)
        with self._lock:
            self._sessions[key] = image
        return key

    def session(self, key: str) -> Image:
        with self._lock:
            if key not in self._sessions:
                raise NotFoundError(f"session {key!r} has ended; send the image again")
            return self._sessions[key]

    def close_session(self, key: str) -> None:
        self.session(key)
        with self._lock:
            self._sessions.pop(key, None)
