"""Writing a CT volume as a DICOM series."""

from pathlib import Path

import numpy as np
from pydicom import Dataset, uid
from pydicom.dataset import FileMetaDataset
from pydicom.valuerep import format_number_as_ds

from lungseg_app.imaging.image import Image

_UNKNOWN = (
    *("PatientBirthDate", "PatientSex", "StudyDate", "StudyTime", "StudyID", "AccessionNumber"),
    *("ReferringPhysicianName", "AcquisitionNumber", "PositionReferenceIndicator", "Laterality"),
)


def write_ct_series(image: Image, folder: Path, patient: str, kv: float | None = None) -> None:
    """One file a slice. The UIDs follow from the content, so the same image gives the same files."""
    folder.mkdir(parents=True, exist_ok=True)
    geometry, digest = image.geometry, image.digest()
    directions = geometry.affine[:3, :3] / geometry.spacing

    def named(*parts: object) -> uid.UID:
        return uid.generate_uid(entropy_srcs=[digest, patient, *map(str, parts)])

    def decimals(values: np.ndarray) -> list[str]:
        return [format_number_as_ds(round(value, 8)) for value in values.ravel().tolist()]

    for index, pixels in enumerate(image.voxels):
        data = Dataset()
        data.file_meta = FileMetaDataset()
        data.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
        data.is_little_endian, data.is_implicit_VR = True, False
        data.update(dict.fromkeys(_UNKNOWN, ""))
        data.SOPClassUID, data.SOPInstanceUID = uid.CTImageStorage, named("slice", index)
        data.StudyInstanceUID, data.SeriesInstanceUID = named("study"), named("series")
        data.FrameOfReferenceUID = named("frame")
        data.PatientName = data.PatientID = patient
        data.Modality, data.Manufacturer, data.PatientPosition, data.KVP = "CT", "Lungseg", "HFS", kv
        data.ImageType = ["DERIVED", "SECONDARY", "AXIAL"]
        data.SeriesNumber, data.InstanceNumber = 1, index + 1
        data.ImagePositionPatient = decimals(geometry.to_world((index, 0, 0)))
        data.ImageOrientationPatient = decimals(directions.T[[2, 1]])
        data.SliceThickness, *data.PixelSpacing = decimals(geometry.spacing)
        data.Rows, data.Columns = pixels.shape
        data.SamplesPerPixel, data.PhotometricInterpretation = 1, "MONOCHROME2"
        data.BitsAllocated, data.BitsStored, data.HighBit, data.PixelRepresentation = 16, 16, 15, 1
        data.RescaleIntercept, data.RescaleSlope, data.WindowCenter, data.WindowWidth = 0, 1, -600, 1500
        data.PixelData = pixels.astype("<i2").tobytes()
        data.save_as(folder / f"{index + 1:04}.dcm", write_like_original=False)
