"""The store's masks, and the files that they came in. Each is named by its content, so it never changes."""

import hashlib
import math
import shutil
import threading
from pathlib import Path

from cachetools import LRUCache

from lungseg_app.imaging import Geometry, Mask
from lungseg_app.imaging.files import replacing, split_ending
from lungseg_app.imaging.labels import read_own_mask, write_mask

# The latest few are kept in memory, but of long clips only one.
IN_MEMORY, LARGE_VOXELS = 3, 300_000_000


def received_name(path: Path) -> str:
    with path.open("rb") as file:
        return f"received/{hashlib.file_digest(file, 'sha256').hexdigest()[:32]}{split_ending(path.name)[1]}"


def _places(geometry: Geometry) -> int:
    return IN_MEMORY if math.prod(geometry.shape) > LARGE_VOXELS else 1


class MaskFiles:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._recent: LRUCache[tuple[str, Geometry | None], Mask] = LRUCache(
            IN_MEMORY, lambda mask: _places(mask.geometry)
        )
        self._lock = threading.Lock()

    def read(self, name: str, geometry: Geometry | None = None) -> Mask:
        with self._lock:
            known = self._recent.get((name, geometry))
            if not known and geometry and _places(geometry) == IN_MEMORY:
                self._recent.clear()
        return known or self.remember(name, geometry, read_own_mask(self.folder / name, geometry))

    def remember(self, name: str, geometry: Geometry | None, mask: Mask) -> Mask:
        """It is shared between requests from now on, and so cannot be changed."""
        mask.voxels.flags.writeable = False
        with self._lock:
            self._recent[name, geometry] = mask
        return mask

    def keep(self, mask: Mask) -> str:
        grid = hashlib.sha256(mask.geometry.affine.tobytes() + repr(mask.frames).encode()).hexdigest()
        name = f"{mask.digest()[:32]}-{grid[:8]}.nrrd"
        if not (self.folder / name).exists():
            with replacing(self.folder / name) as draft:
                write_mask(mask, draft)
        return name

    def keep_file(self, path: Path) -> str:
        self._copy(path, name := received_name(path))
        return name

    def copy(self, other: MaskFiles, name: str) -> None:
        self._copy(other.folder / name, name)

    def _copy(self, path: Path, name: str) -> None:
        if not (self.folder / name).exists():
            with replacing(self.folder / name) as draft:
                shutil.copyfile(path, draft)
