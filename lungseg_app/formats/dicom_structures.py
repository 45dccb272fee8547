"""A CT's mask as an RT Structure Set, with a structure for each lesion."""

from collections.abc import Iterator
from typing import Any

import highdicom as hd
import numpy as np
from pydicom import Dataset, uid
from scipy.spatial import KDTree
from skimage.measure import find_contours, label

from lungseg_app import __version__
from lungseg_app.errors import InputError
from lungseg_app.formats.dicom_seg import Originals, Uids, generation_of, lesion_name, reference_to
from lungseg_app.formats.result import Result
from lungseg_app.imaging.components import Window, start
from lungseg_app.measurements import Lesion, voxels_of

_DETACHED_STUDY = "1.2.840.10008.3.1.2.3.1"
_COLOUR = [255, 200, 0]


def _item(**elements: Any) -> Dataset:
    item = Dataset()
    for keyword, value in elements.items():
        setattr(item, keyword, value)
    return item


def structure_set(result: Result, originals: Originals, uids: Uids) -> Dataset:
    """A case without a lesion has one structure, without contours."""
    first = originals[0][0]
    if not (frame := first.get("FrameOfReferenceUID")):
        raise InputError("it has no FrameOfReferenceUID, so no structure set can refer to it")
    made = hd.SOPClass(
        *(
            first.StudyInstanceUID,
            uids("RTSTRUCT series"),
            9003,
            uids("RTSTRUCT"),
            uid.RTStructureSetStorage,
            1,
            "RTSTRUCT",
        ),
        # Explicit VR cannot hold a contour of over 64 kB.
        transfer_syntax_uid=uid.ImplicitVRLittleEndian,
        series_description=f"Lungseg lesions, {'corrected' if result.reading else 'automatic'}",
        manufacturer="Lungseg",
        software_versions=__version__,
    )
    made.copy_patient_and_study_information(first)
    instances = {original.SOPInstanceUID: original for original, _ in originals}.values()
    series = _item(SeriesInstanceUID=first.SeriesInstanceUID, ContourImageSequence=list(map(reference_to, instances)))
    study = _item(
        ReferencedSOPClassUID=_DETACHED_STUDY,
        ReferencedSOPInstanceUID=first.StudyInstanceUID,
        RTReferencedSeriesSequence=[series],
    )
    parts = zip(result.lesions, voxels_of(result.lesions, result.mask), strict=True)
    structures = [_structure(result, originals, lesion, *part) for lesion, part in parts]
    empty = _item(ROINumber=1, ROIName="No lesion"), _item(ReferencedROINumber=1)
    definitions, contours = zip(*structures or [empty], strict=True)
    for definition in definitions:
        definition.ReferencedFrameOfReferenceUID, definition.ROIGenerationAlgorithm = frame, generation_of(result)
    reader = f"{result.reading.by.replace(chr(92), '/')[:63]}^" if result.reading else ""
    observations = [
        _item(ObservationNumber=n, ReferencedROINumber=n, RTROIInterpretedType="", ROIInterpreter=reader)
        for n in (definition.ROINumber for definition in definitions)
    ]
    made.update(
        _item(
            **{"StructureSetLabel": "LUNG_LESIONS", "StructureSetDescription": "For research, not for treatment"},
            **{"StructureSetDate": "", "StructureSetTime": "", "OperatorsName": "", "ApprovalStatus": "UNAPPROVED"},
            **{"FrameOfReferenceUID": frame, "PositionReferenceIndicator": ""},
            ReferencedFrameOfReferenceSequence=[_item(FrameOfReferenceUID=frame, RTReferencedStudySequence=[study])],
            StructureSetROISequence=list(definitions),
            ROIContourSequence=list(contours),
            RTROIObservationsSequence=observations,
        )
    )
    return made


def _structure(
    result: Result, originals: Originals, lesion: Lesion, window: Window, part: np.ndarray
) -> tuple[Dataset, Dataset]:
    contours = []
    for section, pixels in enumerate(part):
        original, frame = originals[window[0].start + section]
        (image := reference_to(original)).update(_item(ReferencedFrameNumber=frame) if frame else Dataset())
        for polygon in polygons(pixels):
            points = result.image.geometry.to_world(np.insert(polygon, 0, section, axis=1) + start(window))
            contours.append(
                _item(
                    ContourImageSequence=[image],
                    ContourGeometricType="CLOSED_PLANAR",
                    NumberOfContourPoints=len(points),
                    ContourData=[f"{value:.4f}" for value in points.ravel()],
                )
            )
    name, volume_cm3 = lesion_name(result, lesion.number), f"{(lesion.volume or 0) / 1000:.6g}"
    return (
        _item(ROINumber=lesion.number, ROIName=name, ROIVolume=volume_cm3),
        _item(ReferencedROINumber=lesion.number, ROIDisplayColor=_COLOUR, ContourSequence=contours),
    )


def polygons(pixels: np.ndarray) -> Iterator[np.ndarray]:
    """One for each piece, as rows and columns, around exactly the marked pixels' centres.

    A hole is joined to the outside by a channel of no width, as DICOM asks.
    """
    pieces, count = label(np.pad(pixels, 1), connectivity=1, return_num=True)
    for number in range(1, count + 1):
        outer, *holes = sorted(
            (ring[:-1] for ring in find_contours(pieces == number, 0.5)), key=lambda r: r[:, 0].min()
        )
        for hole in holes:
            gaps, nearest = KDTree(outer).query(hole)
            here, there = gaps.argmin(), nearest[gaps.argmin()]
            outer = np.vstack([outer[: there + 1], hole[here:], hole[: here + 1], outer[there:]])
        yield outer - 1
