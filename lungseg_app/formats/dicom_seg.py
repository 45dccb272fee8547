"""A mask as a DICOM Segmentation, with a segment for each lesion."""

from collections.abc import Callable, Sequence
from copy import copy, deepcopy
from typing import Any

import highdicom as hd
import numpy as np
from pydicom import Dataset, uid
from pydicom.sr import codedict
from pydicom.sr.coding import Code
from pydicom.tag import Tag

from lungseg_app import __version__
from lungseg_app.errors import InputError
from lungseg_app.formats.result import Result
from lungseg_app.imaging import Modality
from lungseg_app.imaging.dicom_writer import decimals, study_uid
from lungseg_app.measurements import voxels_of

CODES: Any = codedict.codes
ABNORMAL = Code("49755003", "SCT", "Morphologically Abnormal Structure")
KINDS = {Modality.CT: Code("27925004", "SCT", "Nodule"), Modality.ULTRASOUND: Code("52988006", "SCT", "Lesion")}
LUNG = Code("39607008", "SCT", "Lung")
# Each slice's or frame's original instance, and its frame number there if that has several.
Originals = Sequence[tuple[Dataset, int | None]]
# The same word always gives the same UID.
Uids = Callable[[str], str]


def lesion_name(result: Result, number: int) -> str:
    return f"{KINDS[result.image.modality].meaning} {number}"


def generation_of(result: Result) -> str:
    return "AUTOMATIC" if not result.reading else "SEMIAUTOMATIC" if result.proposed_by else "MANUAL"


def series_description(content: str, result: Result) -> str:
    origin = "corrected" if result.reading else "automatic, may not be lung" if result.warning else "automatic"
    return f"Lungseg {content}, {origin}"


def tracking_uid(result: Result, name: str, uids: Uids) -> str:
    """A lesion has the same one in all of a patient's follow-up."""
    return study_uid(f"{result.timeline} {name}") if result.timeline else uids(name)


def segmentation(result: Result, originals: Originals, uids: Uids) -> Dataset:
    """A case without a lesion has one segment, which is empty. Of a reader's clip, only checked frames are written."""
    geometry, lesions, checked = result.image.geometry, result.lesions, result.mask.frames
    is_partial = checked is not None and len(checked) < geometry.shape[0]
    if is_partial and not lesions:
        raise InputError("only some of its frames were checked, and an empty SEG would call all of them healthy")
    used = np.flatnonzero(result.mask.checked_only().voxels.any(axis=(1, 2))) if lesions else np.zeros(1, int)
    numbers = np.zeros((len(used), *geometry.shape[1:]), np.min_scalar_type(len(lesions)))
    for number, (window, part) in enumerate(voxels_of(lesions, result.mask), 1):
        for section in np.flatnonzero(part.any(axis=(1, 2))):
            numbers[np.searchsorted(used, window[0].start + section), window[1], window[2]][part[section]] = number
    names = [lesion_name(result, lesion.number) for lesion in lesions] or ["No lesion"]
    made = hd.seg.Segmentation(
        [_stand_in(result, originals[index][0], index, uids) for index in used.tolist()],
        numbers,
        "BINARY",
        [_description(result, number, name, uids) for number, name in enumerate(names, 1)],
        series_instance_uid=uids("SEG series"),
        series_number=9001,
        sop_instance_uid=uids("SEG"),
        instance_number=1,
        manufacturer_model_name="Lungseg",
        software_versions=__version__,
        device_serial_number="0",
        omit_empty_frames=bool(lesions),
        content_label="LUNG_LESIONS",
        content_description="For research, not for diagnosis" + ". Checked frames only" * is_partial,
        series_description=series_description("lesions", result),
        manufacturer="Lungseg",
    )
    _refer_to_originals(made, originals)
    for item in (*made.DimensionOrganizationSequence, *made.DimensionIndexSequence):
        item.DimensionOrganizationUID = uids("dimensions")
    if not geometry.calibrated:
        _leave_space(made)
    return made


def _stand_in(result: Result, original: Dataset, index: int, uids: Uids) -> Dataset:
    """highdicom segments no cine, so it is shown every image as single slices, each with its index for a UID."""
    geometry, data = result.image.geometry, Dataset()
    data.update(
        {element.tag: copy(element) for element in original if element.tag.group in (0x8, 0x10, 0x12, 0x20, 0x32, 0x38)}
    )
    data.SOPClassUID = uid.CTImageStorage
    data.SOPInstanceUID, (data.Rows, data.Columns) = f"2.25.{index}", geometry.shape[1:]
    data.FrameOfReferenceUID = original.get("FrameOfReferenceUID") or uids("frame of reference")
    data.ImagePositionPatient, data.PixelSpacing = (
        decimals(geometry.to_world((index, 0, 0))),
        decimals(geometry.spacing[1:]),
    )
    across, down = (geometry.affine[:3, :3] / geometry.spacing).T[[2, 1]]
    data.ImageOrientationPatient = decimals(np.r_[across, down])
    [step] = decimals(np.abs(np.cross(across, down) @ geometry.affine[:3, :1]))
    data.SliceThickness = data.SpacingBetweenSlices = step
    return data


def _description(result: Result, number: int, name: str, uids: Uids) -> hd.seg.SegmentDescription:
    algorithm = hd.AlgorithmIdentificationSequence(
        f"Lungseg {result.proposed_by}"[:64], CODES.DCM.ArtificialIntelligence, __version__
    )
    return hd.seg.SegmentDescription(
        *(number, name, ABNORMAL, KINDS[result.image.modality], generation_of(result)),
        algorithm if result.proposed_by else None,
        tracking_uid=tracking_uid(result, name, uids),
        tracking_id=name,
        anatomic_regions=[LUNG],
    )


def reference_to(original: Dataset) -> Dataset:
    item = Dataset()
    item.ReferencedSOPClassUID, item.ReferencedSOPInstanceUID = original.SOPClassUID, original.SOPInstanceUID
    return item


def _refer_to_originals(made: Dataset, originals: Originals) -> None:
    for frame in made.PerFrameFunctionalGroupsSequence:
        # Two segments' frames of one slice share their item.
        frame.DerivationImageSequence = deepcopy(frame.DerivationImageSequence)
        [source] = frame.DerivationImageSequence[0].SourceImageSequence
        original, number = originals[int(source.ReferencedSOPInstanceUID.rpartition(".")[2])]
        source.update(reference_to(original))
        if number:
            source.ReferencedFrameNumber = number
    instances = {original.SOPInstanceUID: original for original, _ in originals}.values()
    made.ReferencedSeriesSequence[0].ReferencedInstanceSequence = list(map(reference_to, instances))
    del made.SourceImageSequence
    if originals[0][0].get("LossyImageCompression") == "01":
        made.LossyImageCompression = "01"


def _leave_space(made: Dataset) -> None:
    """Without a pixel size there are no millimetres to give, and frames are placed by what they refer to alone."""
    [shared], made.PatientOrientation = made.SharedFunctionalGroupsSequence, ""
    del made.FrameOfReferenceUID, made.PositionReferenceIndicator
    del shared.PixelMeasuresSequence, shared.PlaneOrientationSequence
    position = made.DimensionIndexSequence[1]
    position.DimensionIndexPointer, position.FunctionalGroupPointer = (
        Tag("InStackPositionNumber"),
        Tag("FrameContentSequence"),
    )
    position.DimensionDescriptionLabel = "Frame"
    for frame in made.PerFrameFunctionalGroupsSequence:
        del frame.PlanePositionSequence
        [content] = frame.FrameContentSequence
        content.StackID, content.InStackPositionNumber = "1", content.DimensionIndexValues[1]
