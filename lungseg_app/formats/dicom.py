"""Writing a result as DICOM files that refer to the instances that it came from."""

import shutil
import time
import warnings
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path

from pydicom import Dataset

from lungseg_app import __version__
from lungseg_app.errors import InputError
from lungseg_app.formats.dicom_report import measurement_report
from lungseg_app.formats.dicom_seg import Originals, segmentation
from lungseg_app.formats.dicom_structures import structure_set
from lungseg_app.formats.result import Result
from lungseg_app.imaging import Image, Modality
from lungseg_app.imaging.dicom import frame_positions, looks_like_dicom, read_header
from lungseg_app.imaging.dicom_writer import UNKNOWN, study_uid, write_series
from lungseg_app.imaging.files import replacing

SEG, REPORT, STRUCTURES = "seg.dcm", "sr.dcm", "rtstruct.dcm"


def write_dicom(result: Result, folder: Path, as_structures: bool = False, readers: Sequence[Result] = ()) -> None:
    """An image that came in another format has no instances to refer to, so they are written too, to ``images``.

    ``readers`` are further results on the same image. Only CT can be written ``as_structures``.
    """
    files: Sequence[Path] = result.source.files
    shutil.rmtree(folder / "images", ignore_errors=True)
    if not looks_like_dicom(files[0]):
        files = write_series(result.image, folder / "images", result.source.patient)
    as_structures &= result.image.modality is Modality.CT
    places = {folder: result} | {folder / "readers" / each.reader_folder: each for each in readers}
    for place, each in places.items():
        for name, data in datasets(each, files, as_structures).items():
            with replacing(place / name) as draft:
                data.save_as(draft, enforce_file_format=True)


def datasets(result: Result, files: Sequence[Path], as_structures: bool = False) -> dict[str, Dataset]:
    """By file name. The same result of the same instances always gets the same UIDs, and a reading the same bytes."""
    with warnings.catch_warnings(action="ignore"):
        originals = _originals(result.image, [read_header(path) for path in files])
        key = (
            originals[0][0].SOPInstanceUID,
            result.mask.digest(),
            result.proposed_by,
            result.reading,
            result.approval,
        )
        lesions = [(lesion.number, lesion.attributes) for lesion in result.lesions]
        root = study_uid(repr((*key, lesions, result.timeline, result.image.geometry.spacing.tolist(), __version__)))

        def uids(word: str) -> str:
            return study_uid(f"{root} {word}")

        try:
            if as_structures:
                made = {STRUCTURES: structure_set(result, originals, uids)}
            else:
                made = {SEG: segmentation(result, originals, uids)}
                made[REPORT] = measurement_report(result, originals, made[SEG], uids)
        except InputError:
            raise
        except ValueError as error:
            raise InputError(f"its headers hold what no valid DICOM object may: {error}") from error
    times = [each.time for each in (result.reading, result.approval) if each]
    for data in made.values():
        data.SpecificCharacterSet = "ISO_IR 192"
        _date(data, datetime.fromtimestamp(max(times, default=time.time())))
    return made


def _date(data: Dataset, moment: datetime) -> None:
    """In place of the time of writing."""
    for prefix in ("InstanceCreation", "Series", "Content", "StructureSet"):
        if f"{prefix}Date" in data:
            setattr(data, f"{prefix}Date", f"{moment:%Y%m%d}")
            setattr(data, f"{prefix}Time", f"{moment:%H%M%S.%f}")
    # highdicom lists itself last.
    for item in data.get("ContributingEquipmentSequence", [])[-1:]:
        item.ContributionDateTime = f"{moment:%Y%m%d%H%M%S.%f}"


def _originals(image: Image, headers: Sequence[Dataset]) -> Originals:
    found: dict[int, tuple[Dataset, int | None]] = {}
    for header in headers:
        for keyword in ("StudyInstanceUID", "SeriesInstanceUID", "SOPInstanceUID"):
            if not header.get(keyword):
                raise InputError(f"it has no {keyword}, so no DICOM object can refer to it")
        header.decode()
        for keyword in (*UNKNOWN, "PatientID", "PatientName"):
            header.setdefault(keyword, "")
        indices: Sequence[int] = range(len(image.voxels))
        if image.modality is Modality.CT:
            indices = [round(image.geometry.to_index(position)[0]) for position in frame_positions(header)]
        for frame, index in enumerate(indices, 1):
            found.setdefault(index, (header, frame if len(indices) > 1 else None))
    return [found[index] for index in range(len(image.voxels))]
