"""The lesions' figures as a DICOM measurement report (TID 1500)."""

import zlib
from typing import Any

import highdicom as hd
from pydicom import Dataset
from pydicom.sr.coding import Code

from lungseg_app import __version__
from lungseg_app.formats.dicom_seg import (
    ABNORMAL,
    CODES,
    KINDS,
    LUNG,
    Originals,
    Uids,
    lesion_name,
    series_description,
    tracking_uid,
)
from lungseg_app.formats.result import Result
from lungseg_app.imaging import Modality
from lungseg_app.measurements import RATED, Lesion


def _own(value: str, meaning: str) -> Code:
    """For what the standard has no code for. highdicom cannot read a value of over 16 characters back."""
    is_short = len(value) <= 16 and value.isascii()
    return Code(value if is_short else f"{zlib.crc32(value.encode()):08X}", "99LUNGSEG", meaning)


def _unit(value: str, meaning: str) -> Code:
    return Code(value, "UCUM", meaning)


_NO_UNIT = _unit("1", "no units")
_UNITS = {
    "mm": {1: _unit("mm", "millimeter"), 2: _unit("mm2", "square millimeter"), 3: _unit("mm3", "cubic millimeter")},
    "px": {1: _unit("{pixels}", "pixels"), 2: _unit("{pixels}", "pixels")},
}
# By column: its code, and its unit or the power of the lesion's.
_MEASURED: dict[str, tuple[Code, Code | int]] = {
    "volume": (Code("118565006", "SCT", "Volume"), 3),
    "area": (Code("42798000", "SCT", "Area"), 2),
    "long_axis": (Code("103339001", "SCT", "Long axis"), 1),
    "short_axis": (Code("103340004", "SCT", "Short axis"), 1),
    "mean_diameter": (_own("MEANDIAM", "Mean of long and short axis"), 1),
    "solid_diameter": (_own("SOLIDDIAM", "Mean diameter of the solid part"), 1),
    "attenuation": (CODES.DCM.AttenuationCoefficient, _unit("[hnsf'U]", "Hounsfield unit")),
    "sphericity": (_own("SPHERICITY", "Sphericity"), _NO_UNIT),
    "roughness": (_own("ROUGHNESS", "Margin roughness"), _NO_UNIT),
    "depth": (Code("131197000", "SCT", "Depth"), 1),
    "skin_distance": (_own("SKINDIST", "Distance from the skin"), 1),
    "pleural_contact": (_own("CONTACT", "Length of pleural contact"), 1),
}
_JUDGED = {"texture": _own("TEXTURE", "Texture"), "shape": _own("SHAPE", "Shape")}
_SIDES = {"left": CODES.SCT.Left, "right": CODES.SCT.Right}
_PROCEDURES = {
    Modality.CT: Code("25045-6", "LN", "CT unspecified body region"),
    Modality.ULTRASOUND: Code("25061-3", "LN", "US unspecified body region"),
}


def measurement_report(result: Result, originals: Originals, segmentation: Any, uids: Uids) -> Dataset:
    groups = [_group(result, lesion, segmentation, n, uids) for n, lesion in enumerate(result.lesions, 1)]
    if result.reading:
        name = result.reading.by.replace("\\", "/")[:64]
        person = hd.sr.ObserverContext(CODES.DCM.Person, hd.sr.PersonObserverIdentifyingAttributes(f"{name}^"))
        context = hd.sr.ObservationContext(observer_person_context=person)
    else:
        device = hd.sr.DeviceObserverIdentifyingAttributes(uids("device"), name=f"Lungseg {__version__}")
        context = hd.sr.ObservationContext(observer_device_context=hd.sr.ObserverContext(CODES.DCM.Device, device))
    content = hd.sr.MeasurementReport(
        context, _PROCEDURES[result.image.modality], groups or [_none(segmentation, uids)]
    )
    made = hd.sr.EnhancedSR(
        [*{original.SOPInstanceUID: original for original, _ in originals}.values(), segmentation],
        content,
        series_instance_uid=uids("SR series"),
        series_number=9002,
        sop_instance_uid=uids("SR"),
        instance_number=1,
        is_complete=True,
        is_final=bool(result.approval),
        series_description=series_description("measurements", result),
        manufacturer="Lungseg",
    )
    scheme = Dataset()
    scheme.CodingSchemeDesignator, scheme.CodingSchemeName = "99LUNGSEG", "Lungseg"
    made.CodingSchemeIdentificationSequence = [scheme]
    return made


def _segment(segmentation: Any, number: int) -> hd.sr.ReferencedSegment:
    series = hd.sr.SourceSeriesForSegmentation(segmentation.ReferencedSeriesSequence[0].SeriesInstanceUID)
    return hd.sr.ReferencedSegment(segmentation.SOPClassUID, segmentation.SOPInstanceUID, number, source_series=series)


def _group(result: Result, lesion: Lesion, segmentation: Any, number: int, uids: Uids) -> Any:
    cells, name = lesion.row(), lesion_name(result, lesion.number)
    group = hd.sr.VolumetricROIMeasurementsAndQualitativeEvaluations(
        hd.sr.TrackingIdentifier(tracking_uid(result, name, uids), name),
        referenced_segment=_segment(segmentation, number),
        finding_type=KINDS[result.image.modality],
        finding_category=ABNORMAL,
        finding_sites=[hd.sr.FindingSite(LUNG, _SIDES.get(cells.get("side") or ""))],
        measurements=[
            hd.sr.Measurement(
                code, float(f"{value:.6g}"), unit if isinstance(unit, Code) else _UNITS[lesion.unit][unit]
            )
            for column, (code, unit) in _MEASURED.items()
            if (value := cells.get(column)) is not None
        ],
        qualitative_evaluations=[
            hd.sr.QualitativeEvaluation(code, _own(word.upper(), word))
            for column, code in _JUDGED.items()
            if (word := cells.get(column))
        ],
    )
    group[0].ContentSequence.extend([_rating(result, *item) for item in lesion.attributes.items()])
    return group


def _rating(result: Result, name: str, value: str) -> Any:
    concept = _own(f"{RATED}{name}".upper(), f"Rated {name.replace('_', ' ')}"[:64])
    if result.is_choice(name, value):
        return hd.sr.CodeContentItem(concept, _own(value.upper(), value), "CONTAINS")
    return hd.sr.TextContentItem(concept, value, "CONTAINS")


def _none(segmentation: Any, uids: Uids) -> Any:
    return hd.sr.VolumetricROIMeasurementsAndQualitativeEvaluations(
        hd.sr.TrackingIdentifier(uids("No lesion"), "No lesion"),
        referenced_segment=_segment(segmentation, 1),
        finding_type=_own("NOLESION", "No lesion marked"),
        finding_sites=[hd.sr.FindingSite(LUNG)],
        measurements=[hd.sr.Measurement(_own("COUNT", "Number of lesions"), 0, _NO_UNIT)],
    )
