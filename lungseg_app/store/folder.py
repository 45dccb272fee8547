"""Finding the cases in a folder of users' files. Nothing here writes."""

import hashlib
import os
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from pydicom.uid import SecondaryCaptureImageStorage

from lungseg_app.errors import InputError
from lungseg_app.imaging import Geometry, Image, Modality, dicom
from lungseg_app.imaging.files import blaming, read_image, split_ending
from lungseg_app.store.table import NAME, Row, read_table

FINAL_LABELS = Path("labels", "final")
# Left in a folder of results, whose masks and overlays are then never taken for cases.
RESULTS_MARKER = ".lungseg-results"
# Users' own folders are often called dicom, so that of the results has a mark of its own.
DICOM_MARKER = ".lungseg-dicom"
# By folder and file name: its signature when its header was read, and what that said.
Headers = dict[str, dict[str, list[str]]]
_SLICE, _WHOLE, _SEGMENTATION = "slice", "whole", "segmentation"


@dataclass(frozen=True)
class Source:
    """The file, or the files of one series, that hold a case. A segmentation refers to it by ``uid``."""

    id: str
    files: tuple[Path, ...]
    row: Row = field(default_factory=Row)
    dicom_patient: str | None = None
    series: str | None = None
    uid: str | None = None
    segmentations: tuple[Path, ...] = ()
    dicom_date: str | None = None
    upright: bool = True

    @property
    def patient(self) -> str:
        return self.row.patient or self.dicom_patient or self.row.phantom or self.id

    def read(self) -> Image:
        image = read_image(self.files, upright=self.upright)
        size = self.row.pixel_mm
        if size and image.modality is Modality.ULTRASOUND and not image.geometry.calibrated:
            height, width = image.geometry.spacing[1:]
            return replace(image, geometry=Geometry.of_frames(image.geometry.shape, (size, size * width / height)))
        return image


@dataclass(frozen=True)
class Listing:
    sources: list[Source]
    problems: list[str]
    table: dict[str, Row]

    def unmatched_rows(self, ids: Iterable[str] = ()) -> list[str]:
        """A spreadsheet that turned 007 into 7 would otherwise lose that case's patient and pixel size in silence."""
        unmatched = sorted(self.table.keys() - {source.id for source in self.sources} - set(ids))
        return [f"{NAME}: no image has the id {', '.join(unmatched[:5])}"] if unmatched else []


def discover(path: Path, remembered: Headers | None = None) -> Listing:
    """The cases in a file or below a folder, in a stable order, and the files that could not be placed."""
    if not path.exists():
        raise InputError(f"{path}: there is no such file or folder")
    root = path if path.is_dir() else path.parent
    table = read_table(root)
    problems: list[str] = []
    remembered = {} if remembered is None else remembered
    segmentations: dict[str | None, list[Path]] = defaultdict(list)
    if path.is_dir():
        found = [source for files in _folders(path) for source in _sources(files, problems, remembered, segmentations)]
        found = [replace(s, segmentations=tuple(segmentations[s.uid])) if s.uid in segmentations else s for s in found]
    else:
        found = _sources([path], problems, remembered, segmentations) or (
            [] if problems else [Source(_stem(path), (path,))]
        )
        found = [replace(source, id=_stem(path)) for source in found]
    # Images of one name are told apart by their folders, then their endings, so that no mask can fit the wrong one.
    for longer in (partial(_with_folders, root=root), _with_ending):
        counts = Counter(source.id.casefold() for source in found)
        found = [replace(source, id=longer(source)) if counts[source.id.casefold()] > 1 else source for source in found]
    sources = [replace(source, row=table[source.id]) if source.id in table else source for source in make_unique(found)]
    return Listing(sources, problems, table)


def signature(files: Iterable[Path]) -> str:
    """Changes whenever one of the files does."""
    facts = [(path.name, status.st_size, status.st_mtime_ns) for path in files if (status := path.stat())]
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:24] if facts else ""


def create_empty(folder: Path) -> None:
    """Make a folder for new cases, never among files that are already there."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} is not an empty folder; name a new one")
    folder.mkdir(parents=True, exist_ok=True)


def label_files(folder: Path) -> dict[str, list[Path]]:
    """The masks in a folder, by the ``file_stem`` of their case."""
    found = defaultdict(list)
    for path in map(folder.joinpath, sorted(os.listdir(folder))) if folder.is_dir() else []:  # noqa: PTH208 - names sort far faster than paths
        if split_ending(path.name)[1] and not path.name.startswith("."):
            found[file_stem(_stem(path))].append(path)
    return dict(found)


def strays(unclaimed: dict[str, list[Path]]) -> list[str]:
    return [f"{paths[0].name}: no image has this mask's name" for paths in unclaimed.values()]


def make_unique(sources: list[Source]) -> list[Source]:
    """Of cases whose ids differ by case at most, the first keeps its id and the others get -2, -3, ..."""
    wanted = {source.id.casefold() for source in sources}
    taken: set[str] = set()
    unique = []
    for source in sources:
        name = free_id(source.id, taken | wanted) if source.id.casefold() in taken else source.id
        taken.add(name.casefold())
        unique.append(source if name == source.id else replace(source, id=name))
    return unique


def free_id(wanted: str, taken_casefolded: set[str]) -> str:
    name, number = wanted, 1
    while file_stem(name).casefold() in taken_casefolded:
        number += 1
        name = f"{wanted}-{number}"
    return name


def file_stem(name: str) -> str:
    """An id as part of a file name. What a file system could not hold, or would hide, is written as %XX."""
    return re.sub(r'^\.|[\x00-\x1f/\\:*?"<>|]', lambda match: f"%{ord(match[0]):02X}", name)


def _with_folders(source: Source, root: Path) -> str:
    folders = source.files[0].relative_to(root).parts[: -2 if source.series else -1]
    return unicodedata.normalize("NFC", "-".join([*folders, source.id]))


def _with_ending(source: Source) -> str:
    return source.id if source.series else source.id + split_ending(source.files[0].name)[1].replace(".", "-")


def _stem(path: Path) -> str:
    return unicodedata.normalize("NFC", split_ending(path.name)[0])


def _folders(root: Path) -> Iterator[list[Path]]:
    for folder, children, names in os.walk(root):
        skipped = ("labels", "__MACOSX", *(("masks", "overlays") if RESULTS_MARKER in names else ()))
        skipped += ("dicom",) * ("dicom" in children and Path(folder, "dicom", DICOM_MARKER).exists())
        children[:] = sorted(name for name in children if name[0] != "." and name not in skipped)
        yield [Path(folder, name) for name in sorted(names) if name[0] != "."]


def _sources(
    files: list[Path], problems: list[str], remembered: Headers, segmentations: dict[str | None, list[Path]]
) -> list[Source]:
    """The cases among the files of one folder. Its segmentations are noted under the UIDs that they refer to."""
    sources = [Source(_stem(path), (path,)) for path in files if split_ending(path.name)[1] not in ("", ".dcm")]
    headers, damaged = _headers([path for path in files if split_ending(path.name)[1] in ("", ".dcm")], remembered)
    series: dict[tuple[str, ...], list[Path]] = defaultdict(list)
    for path, (kind, patient, number, date, *uids) in headers.items():
        if kind == _SLICE:
            series[patient, uids[0], number].append(path)
        elif kind == _WHOLE:
            sources.append(Source(_stem(path), (path,), dicom_patient=patient or None, uid=uids[0], dicom_date=date))
        else:
            for uid in uids:
                segmentations[uid].append(path)
    # A damaged file may be a slice of any series here, which must then not be read without it.
    problems.extend(() if series else damaged.values())
    for (patient, uid, number), paths in series.items():
        name = unicodedata.normalize("NFC", paths[0].resolve().parent.name)
        name = name if len(series) == 1 else f"{name}-series{number}"
        source = Source(name, (*paths, *damaged), dicom_patient=patient or None, series=uid, uid=uid)
        sources.append(replace(source, dicom_date=headers[paths[0]][3]))
    return sources


def _headers(files: list[Path], remembered: Headers) -> tuple[dict[Path, list[str]], dict[Path, str]]:
    """What the headers of one folder's DICOM images say, and why others cannot be read."""
    earlier = remembered.get(str(files[0].parent), {}) if files else {}
    found, damaged = {}, {}
    for path in files:
        try:
            with blaming(path.name):
                now, known = signature([path]), earlier.get(path.name)
                found[path.name] = known if known and known[0] == now else [now, *_header(path)]
        except InputError as error:
            damaged[path] = str(error)
    if found != earlier:
        remembered[str(files[0].parent)] = found
    return {path: found[path.name][1:] for path in files if len(found.get(path.name, ())) > 1}, damaged


def _header(path: Path) -> tuple[str, ...]:
    """Its kind, patient, series number, date and UIDs: a slice's series, a whole image's own, or those segmented.

    Nothing for other files, scouts, reports and directories.
    """
    if not path.is_file() or not dicom.looks_like_dicom(path):
        return ()
    header = dicom.read_header(path)
    modality = header.get("Modality")
    if modality == "SEG":
        return _SEGMENTATION, "", "", "", *dicom.referenced(header)
    if modality in (None, "SR", "PR", "KO", "RTSTRUCT") or "LOCALIZER" in header.get("ImageType", []):
        return ()
    if modality == "CT" and header.get("SOPClassUID") == SecondaryCaptureImageStorage and "PixelSpacing" not in header:
        return ()  # A dose report.
    is_slice = modality != "US" and int(header.get("NumberOfFrames") or 1) == 1
    uid = header.get("SeriesInstanceUID" if is_slice else "SOPInstanceUID") or "unnamed"
    facts = (str(header.get(keyword) or "") for keyword in ("PatientID", "SeriesNumber", "StudyDate"))
    return _SLICE if is_slice else _WHOLE, *facts, str(uid)
