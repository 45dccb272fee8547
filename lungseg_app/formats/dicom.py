"""Writing a result as DICOM files that refer to the instances that it came from."""

import shutil
import warnings
from collections.abc import Sequence
from pathlib import Path

from pydicom import Dataset

from lungseg_app import __version__
from lungseg_app.errors import InputError
from lungseg_app.formats.dicom_report import measurement_report
from lungseg_app.formats.dicom_seg import Originals, segmentation
from lungseg_app.formats.result import Result
from lungseg_app.imaging import Image, Modality
from lungseg_app.imaging.dicom import frame_positions, looks_like_dicom, read_header
from lungseg_app.imaging.dicom_writer import UNKNOWN, study_uid, write_series
from lungseg_app.imaging.files import replacing

SEG, REPORT = "seg.dcm", "sr.dcm"


def write_dicom(result: Result, folder: Path) -> None:
    """An image that came in another format has no instances to refer to, so they are written too, to ``images``."""
    files: Sequence[Path] = result.source.files
    shutil.rmtree(folder / "images", ignore_errors=True)
    if not looks_like_dicom(files[0]):
        files = write_series(result.image, folder / "images", result.source.patient)
    for name, data in zip((SEG, REPORT), datasets(result, files), strict=True):
        with replacing(folder / name) as draft:
            data.save_as(draft, write_like_original=False)


def datasets(result: Result, files: Sequence[Path]) -> tuple[Dataset, Dataset]:
    """The same result of the same instances always gets the same UIDs."""
    with warnings.catch_warnings(action="ignore"):
        originals = _originals(result.image, [read_header(path) for path in files])
        numbers, spacing = [lesion.number for lesion in result.lesions], result.image.geometry.spacing.tolist()
        key = (
            originals[0][0].SOPInstanceUID,
            result.mask.digest(),
            result.proposed_by,
            result.reading,
            result.approval,
        )
        root = study_uid(repr((*key, numbers, spacing, __version__)))

        def uids(word: str) -> str:
            return study_uid(f"{root} {word}")

        try:
            made = segmentation(result, originals, uids)
            report = measurement_report(result, originals, made, uids)
        except InputError:
            raise
        except ValueError as error:
            raise InputError(f"its headers hold what no valid DICOM object may: {error}") from error
    made.SpecificCharacterSet = report.SpecificCharacterSet = "ISO_IR 192"
    return made, report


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
