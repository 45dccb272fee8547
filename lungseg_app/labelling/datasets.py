"""A studies folder's labelled cases. A folder that was never served or trained is only read."""

import logging
from functools import partial
from pathlib import Path

from lungseg_app.errors import InputError
from lungseg_app.imaging import Image, Mask
from lungseg_app.imaging.dicom_seg import read_seg
from lungseg_app.imaging.labels import read_mask
from lungseg_app.labelling.workspace import Workspace
from lungseg_app.store.database import STATE
from lungseg_app.store.folder import Source, discover, file_stem, label_files, strays
from lungseg_app.store.revisions import FINAL
from lungseg_app.training.dataset import Dataset, Labelled

ORIGIN = "simulated.txt"
log = logging.getLogger(__name__)


def read_dataset(folder: Path, tag: str = FINAL) -> Dataset:
    if not folder.is_dir():
        raise InputError(f"{folder}: there is no such folder")
    if tag == FINAL and (folder / STATE).is_dir():
        workspace = Workspace(folder)
        dataset = workspace.dataset()
        _warn(workspace.problems())
        return dataset
    listing, labels = discover(folder), label_files(folder / "labels" / tag)
    problems: list[str] = []
    cases = [
        Labelled(source.id, source.patient, partial(_read, source, labels.pop(stem, [])), source.row.columns)
        for source in listing.sources
        if (stem := file_stem(source.id)) in labels or (tag == FINAL and _has_label_beside(source, problems))
    ]
    _warn([*problems, *listing.problems, *listing.unmatched_rows(), *strays(labels)])
    origin = (folder / ORIGIN).read_text("utf-8").strip() if (folder / ORIGIN).is_file() else None
    return Dataset(folder.resolve().name, cases, origin=origin)


def _warn(problems: list[str]) -> None:
    for problem in problems:
        log.warning("Left out: %s", problem)


def _has_label_beside(source: Source, problems: list[str]) -> bool:
    try:
        return bool(source.segmentations and _read(source, []))
    except InputError as error:
        problems.append(str(error))
        return False


def _read(source: Source, labels: list[Path]) -> tuple[Image, Mask]:
    if not labels:
        return (image := source.read()), read_seg(source.segmentations[-1], image)
    image, path = source.read(), max(labels, key=lambda path: path.stat().st_mtime_ns)
    return image, read_mask(path, image, name=str(Path(*path.parts[-3:])))
