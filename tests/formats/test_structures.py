"""RTSTRUCT, judged by dciodvfy and filled in again by scikit-image."""

import numpy as np
import pydicom
import pytest
from scipy import ndimage
from skimage.measure import grid_points_in_poly

from lungseg_app.formats.dicom_structures import polygons
from lungseg_app.imaging import Mask
from lungseg_app.imaging.dicom_writer import write_series
from lungseg_app.imaging.files import read_image
from lungseg_app.imaging.labels import read_mask
from tests.formats.test_dicom_results import faults, scan
from tests.support.images import SAMPLES, labelled_folder, sonogram, world_points
from tests.support.labels import opened, submit


def filled(path, image, files):
    """Each contour counts by itself, as in a reader that knows nothing of holes."""
    data, mask = pydicom.dcmread(path), Mask.empty(image.geometry)
    slices = {header.SOPInstanceUID: header for header in map(pydicom.dcmread, files)}
    for contour in (each for structure in data.ROIContourSequence for each in structure.get("ContourSequence", ())):
        points = image.geometry.to_index(np.reshape(contour.ContourData, (-1, 3)))
        origin = slices[contour.ContourImageSequence[0].ReferencedSOPInstanceUID].ImagePositionPatient
        section = round(image.geometry.to_index(np.array(origin, float))[0])
        assert np.allclose(points[:, 0], section, atol=0.01)
        mask.voxels[section] |= grid_points_in_poly(mask.voxels.shape[1:], points[:, 1:])
    return data, mask


@pytest.mark.parametrize("is_healthy", [False, True])
def test_a_structure_set_is_valid_and_holds_the_labels_voxels(tmp_path, lungseg, is_healthy):
    image, mask = scan()
    mask.voxels[4, 2:7, 4:9], mask.voxels[4, 4, 6] = True, False
    mask.voxels[:] &= not is_healthy
    files = write_series(image, labelled_folder(tmp_path / "studies", {"us": sonogram()}) / "scan", "Müller^Jörg")
    workspace, image = opened(tmp_path / "studies"), read_image(files)
    label = Mask(mask.voxels if image.geometry.matches(mask.geometry) else mask.voxels[::-1], image.geometry)
    submit(workspace, "scan", label, "Zoë")
    status, out, _ = lungseg("export", tmp_path / "studies", "--out", tmp_path / "out", "--format", "rtstruct")
    assert status == 0 and "cannot hold ultrasound" in out and (tmp_path / "out/dicom/us/seg.dcm").exists()
    data, found = filled(path := tmp_path / "out/dicom/scan/rtstruct.dcm", image, files)
    assert not faults(path) and np.allclose(world_points(found), world_points(mask), atol=1e-3)
    assert (
        data.PatientName == "Müller^Jörg" and data.FrameOfReferenceUID == pydicom.dcmread(files[0]).FrameOfReferenceUID
    )
    names = [each.ROIName for each in data.StructureSetROISequence]
    assert names == (["No lesion"] if is_healthy else ["Nodule 1", "Nodule 2", "Nodule 3"])


def test_segment_writes_one_too(tmp_path, lungseg):
    file = SAMPLES / "ct-labelled.nii.gz"
    assert lungseg("segment", file, "--out", tmp_path, "--format", "rtstruct")[0] == 0
    files = sorted(tmp_path.glob("dicom/ct-labelled/images/*"))
    data, found = filled(tmp_path / "dicom/ct-labelled/rtstruct.dcm", read_image(files), files)
    expected = read_mask(tmp_path / "masks/ct-labelled.nii.gz", read_image(file))
    assert found.voxels.any() and np.allclose(world_points(found), world_points(expected), atol=1e-3)
    assert {each.ROIGenerationAlgorithm for each in data.StructureSetROISequence} == {"AUTOMATIC"}


@pytest.mark.parametrize("seed", range(30))
def test_any_slice_with_its_holes_and_islands_is_outlined_exactly(seed):
    pixels = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=(24, 31)), seed % 3) > -0.02 * (seed % 5)
    outlined = [grid_points_in_poly(pixels.shape, polygon) for polygon in polygons(pixels)]
    assert np.array_equal(np.sum(outlined, axis=0), pixels)
