"""A studies folder's labelled cases, read without changing anything in it."""

from functools import partial
from pathlib import Path

from lungseg_app.errors import InputError
from lungseg_app.imaging import Image, Mask
from lungseg_app.imaging.labels import read_mask
from lungseg_app.learning.dataset import Dataset, Labelled
from lungseg_app.store.folder import Source, discover, label_files

ORIGIN = "simulated.txt"


def read_dataset(folder: Path, tag: str = "final") -> Dataset:
    if not folder.is_dir():
        raise InputError(f"{folder}: there is no such folder")
    labels = label_files(folder / "labels" / tag)
    cases = [
        Labelled(source.id, source.patient, partial(_read, source, labels[source.id]), source.row.columns)
        for source in discover(folder).sources
        if source.id in labels
    ]
    origin = (folder / ORIGIN).read_text("utf-8").strip() if (folder / ORIGIN).is_file() else None
    return Dataset(folder.resolve().name, cases, origin=origin)


def _read(source: Source, labels: list[Path]) -> tuple[Image, Mask]:
    image = source.read()
    return image, read_mask(max(labels, key=lambda path: path.stat().st_mtime_ns), image)
