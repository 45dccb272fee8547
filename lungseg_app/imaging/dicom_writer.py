"""The canonical form as plain DICOM: a CT series, or one ultrasound instance with all its frames."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from pydicom import Dataset, uid
from pydicom.dataset import FileMetaDataset
from pydicom.tag import Tag
from pydicom.valuerep import format_number_as_ds

from lungseg_app.imaging.dicom import CENTIMETRES, TISSUE, TWO_D
from lungseg_app.imaging.image import NOMINAL_FRAME_MS, Image, Modality

UNKNOWN = (
    *("PatientBirthDate", "PatientSex", "StudyDate", "StudyTime", "StudyID", "AccessionNumber"),
    *("ReferringPhysicianName", "AcquisitionNumber", "Laterality"),
)


def study_uid(key: str) -> str:
    """The same key always gives the same UID. Its series is ``.1`` below it, and that one's instances ``.1.N``."""
    return f"2.25.{int(uid.generate_uid(entropy_srcs=[key])[-30:])}"


def headers(image: Image, study: str, patient: str) -> Iterator[Dataset]:
    """Each instance without its pixels, in the order of the image's slices."""
    geometry, is_ct = image.geometry, image.modality is Modality.CT
    for index in range(len(image.voxels) if is_ct else 1):
        data = Dataset()
        for keyword in UNKNOWN:
            setattr(data, keyword, "")
        data.SpecificCharacterSet = "ISO_IR 192"
        data.StudyInstanceUID, data.SeriesInstanceUID = study, f"{study}.1"
        data.SOPInstanceUID, data.SeriesNumber = f"{study}.1.{index + 1}", 1
        data.InstanceNumber = image.instance_numbers[index] if image.instance_numbers else index + 1
        data.PatientName = data.PatientID = patient.replace("\\", "/")[:64]
        data.Manufacturer, data.ImageType = "Lungseg", ["DERIVED", "SECONDARY", "AXIAL"][: 2 + is_ct]
        data.Rows, data.Columns = geometry.shape[1:]
        data.SamplesPerPixel, data.PhotometricInterpretation = 1, "MONOCHROME2"
        data.BitsAllocated = data.BitsStored = 8 * image.voxels.itemsize
        data.HighBit, data.PixelRepresentation = data.BitsStored - 1, int(is_ct)
        if geometry.calibrated:
            data.PixelSpacing = decimals(geometry.spacing[1:])
        if is_ct:
            data.SOPClassUID, data.Modality, data.PatientPosition = uid.CTImageStorage, "CT", "HFS"
            data.FrameOfReferenceUID, data.PositionReferenceIndicator = f"{study}.2", ""
            data.ImagePositionPatient = decimals(geometry.to_world((index, 0, 0)))
            data.ImageOrientationPatient = decimals((geometry.affine[:3, :3] / geometry.spacing).T[[2, 1]])
            [data.SliceThickness] = decimals(geometry.spacing[:1])
            data.RescaleIntercept, data.RescaleSlope, data.WindowCenter, data.WindowWidth = 0, 1, -600, 1500
        else:
            _describe_ultrasound(data, image)
        yield data


def _describe_ultrasound(data: Dataset, image: Image) -> None:
    data.SOPClassUID, data.Modality, data.PatientOrientation = uid.UltrasoundImageStorage, "US", ""
    if image.colours:
        data.SamplesPerPixel, data.PhotometricInterpretation, data.PlanarConfiguration = 3, "RGB", 0
    else:
        data.WindowCenter, data.WindowWidth = 128, 256
    if image.is_clip:
        data.SOPClassUID, data.NumberOfFrames = uid.UltrasoundMultiFrameImageStorage, len(image.voxels)
        data.FrameIncrementPointer = Tag("FrameTime")
        [data.FrameTime] = decimals(np.array(image.frame_ms or NOMINAL_FRAME_MS))
    if image.geometry.calibrated:
        # Ultrasound viewers measure by this, and not by the pixel spacing.
        data.SequenceOfUltrasoundRegions = [region := Dataset()]
        region.RegionSpatialFormat, region.RegionDataType, region.RegionFlags = TWO_D, TISSUE, 0
        region.RegionLocationMinX0 = region.RegionLocationMinY0 = 0
        region.RegionLocationMaxX1, region.RegionLocationMaxY1 = data.Columns - 1, data.Rows - 1
        region.PhysicalUnitsXDirection = region.PhysicalUnitsYDirection = CENTIMETRES
        region.PhysicalDeltaY, region.PhysicalDeltaX = (image.geometry.spacing[1:] / 10).tolist()


def decimals(values: np.ndarray) -> list[str]:
    return [format_number_as_ds(round(value, 8)) for value in values.ravel().tolist()]


def write_series(image: Image, folder: Path, patient: str, kv: float | None = None) -> list[Path]:
    """One file an instance. The UIDs follow from the content, so the same image gives the same files."""
    folder.mkdir(parents=True, exist_ok=True)
    is_ct = image.modality is Modality.CT
    paths: list[Path] = []
    instances = headers(image, study_uid(image.digest() + patient), patient)
    for index, data in enumerate(instances):
        data.file_meta = FileMetaDataset()
        data.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
        if is_ct:
            data.KVP = kv
        paths.append(folder / f"{index + 1:04}.dcm")
        # A long clip in colour is three times its size in memory, so its pixels go through a file.
        with tempfile.TemporaryFile(dir=folder) as pixels:
            for frame in map(image.shown, [index] if is_ct else range(len(image.voxels))):
                pixels.write(frame.astype(frame.dtype.newbyteorder("<")).tobytes())
            pixels.write(bytes(pixels.tell() % 2))
            pixels.seek(0)
            data.add_new("PixelData", "OW" if is_ct else "OB", pixels)
            data.save_as(paths[-1], enforce_file_format=True)
    return paths
