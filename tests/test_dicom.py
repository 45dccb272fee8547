import shutil

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from pydicom.pixel_data_handlers.util import apply_color_lut

from lungseg_app.errors import InputError
from lungseg_app.imaging import Geometry, Modality
from lungseg_app.imaging.dicom_writer import write_ct_series
from lungseg_app.imaging.files import read_image
from lungseg_app.store.folder import discover
from tests.support import awkward_grid, noise_ct

# Slices come back in the order of the normal, so the grid is made right-handed.
GRID = Geometry(awkward_grid().shape, awkward_grid().affine @ np.diag([1, 1, -1, 1]))


@pytest.fixture
def series(tmp_path):
    write_ct_series(noise_ct(GRID), tmp_path / "chest", "P1")
    return tmp_path / "chest"


def read(folder):
    [source] = discover(folder).sources
    return source.read()


def test_slices_are_ordered_by_position_whatever_their_names_and_numbers(series):
    for path, name in zip(sorted(series.iterdir()), "dagbfce", strict=True):
        data = pydicom.dcmread(path)
        data.InstanceNumber = ord(name)
        data.save_as(series / name)
        path.unlink()
    shutil.copy(series / "a", series / "a (copy)")
    (series / "._a").write_bytes(b"litter")
    image = read(series)
    assert np.array_equal(image.voxels, noise_ct(GRID).voxels) and image.geometry.matches(GRID)


def test_each_slice_has_its_own_rescale(series):
    data = pydicom.dcmread(series / "0003.dcm")
    data.PixelData, data.RescaleIntercept = (data.pixel_array + 1024).tobytes(), -1024
    data.save_as(series / "0003.dcm")
    assert np.array_equal(read(series).voxels, noise_ct(GRID).voxels)


def test_a_tilted_gantry_keeps_every_slice_in_its_place(tmp_path):
    affine = Geometry.upright((5, 8, 6), (2, 1, 1)).affine
    affine[1, 0] = 0.7
    write_ct_series(noise_ct(Geometry((5, 8, 6), affine)), tmp_path, "P1")
    assert np.allclose(read(tmp_path).geometry.to_world((4, 0, 0)), (0, 2.8, 8))


def test_a_missing_slice_is_named(series):
    (series / "0004.dcm").unlink()
    with pytest.raises(InputError, match=r"chest: slices are missing or uneven: they are 2\.5 mm apart, but 5 mm"):
        read(series)


def test_a_slice_that_is_cut_short_is_named(series):
    (series / "0002.dcm").write_bytes((series / "0002.dcm").read_bytes()[:-40])
    with pytest.raises(InputError, match=r"0002\.dcm is cut short"):
        read(series)


def test_a_damaged_last_slice_does_not_shorten_the_series_in_silence(series):
    (series / "0007.dcm").write_bytes(b"")
    with pytest.raises(InputError, match=r"0007\.dcm"):
        read(series)


def test_two_series_in_a_folder_are_two_cases(series, tmp_path):
    write_ct_series(noise_ct(GRID, seed=1), tmp_path / "other", "P1")
    for path in (tmp_path / "other").iterdir():
        path.rename(series / f"b{path.name}")
    sources = discover(series).sources
    assert len({source.id for source in sources}) == 2
    assert {source.read().digest() for source in sources} == {noise_ct(GRID, seed).digest() for seed in (0, 1)}


def test_another_modality_is_refused_by_name(series):
    for path in series.iterdir():
        data = pydicom.dcmread(path)
        data.Modality = "MR"
        data.save_as(path)
    with pytest.raises(InputError, match="got DICOM modality MR"):
        read(series)


def test_a_scanners_ct_series_reads_as_itk_reads_it(real):
    folder = real("scanner_dicom") / "ct_series"
    theirs = sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(folder)))
    image = read(folder)
    assert np.array_equal(image.voxels, sitk.GetArrayFromImage(theirs))
    assert np.allclose(image.geometry.to_world((19, 7, 3)), theirs.TransformIndexToPhysicalPoint((3, 7, 19)), atol=1e-3)


@pytest.mark.parametrize(
    ("name", "frames", "pixel_mm"),
    [
        ("GREYSCALE_IMAGE", 1, 0.0649),
        ("JPGLosslessP14SV1_1s_1f_8b", 1, 0.2548),
        ("OBXXXX1A_rle_2frame", 2, 0.2623),
        ("RGB_IMAGE", 1, 0.2379),
        ("US-YBR_FULL_422-EVRLE", 1, 0.0616),
        ("US1_J2KR", 1, None),
        ("examples_palette", 1, None),
        ("examples_rgb_color", 1, None),
        ("examples_ybr_color", 30, None),
        ("gdcm-US-ALOKA-16", 1, 0.3827),
        ("no-pixel-spacing", 1, 0.3305),
    ],
)
def test_scanners_ultrasound_has_the_right_greys_and_only_a_valid_pixel_size(real, name, frames, pixel_mm):
    path = real("scanner_dicom") / "ultrasound" / f"{name}.dcm"
    image, data = read_image(path), pydicom.dcmread(path)
    assert image.modality is Modality.ULTRASOUND and image.voxels.shape == (frames, data.Rows, data.Columns)
    assert image.geometry.calibrated == (pixel_mm is not None)
    assert np.allclose(image.geometry.spacing[1:], pixel_mm or 1, atol=1e-4)
    if name.startswith("JPGLossless"):
        # pydicom has no decoder for it; this is the sum that libjpeg gives.
        assert image.voxels.sum() == 13572107
        return
    expected, kind = data.pixel_array, data.PhotometricInterpretation
    if kind == "PALETTE COLOR":
        expected = apply_color_lut(expected, data) / 257
    if kind != "MONOCHROME2":
        expected = expected @ ((1, 0, 0) if kind.startswith("YBR_FULL") else (0.299, 0.587, 0.114))
    assert np.abs(image.voxels - expected.astype(float)).mean() < 0.1
