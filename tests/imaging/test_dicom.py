import copy
import shutil

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from pydicom.pixels import apply_color_lut

from lungseg_app.errors import InputError
from lungseg_app.imaging import Geometry, Modality
from lungseg_app.imaging.dicom_writer import headers, study_uid, write_series
from lungseg_app.imaging.files import read_image
from lungseg_app.store.folder import discover
from tests.support.images import awkward_grid, noise_ct, sonogram

# Slices come back in the order of the normal, so the grid is made right-handed.
GRID = Geometry(awkward_grid().shape, awkward_grid().affine @ np.diag([1, 1, -1, 1]))


@pytest.fixture
def series(tmp_path):
    write_series(noise_ct(GRID), tmp_path / "chest", "P1")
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


def edit(series, change):
    for path in series.iterdir():
        data = pydicom.dcmread(path)
        change(data)
        data.save_as(path)


def unsigned(data, photometric="MONOCHROME2"):
    data.PixelData = (data.pixel_array + 1024).tobytes()
    data.PixelRepresentation, data.RescaleIntercept, data.PhotometricInterpretation = 0, -1024, photometric


@pytest.mark.parametrize("compressed", [False, True])
@pytest.mark.parametrize("photometric", ["MONOCHROME1", "MONOCHROME2"])
def test_compression_and_an_inverted_display_leave_hounsfield_units_alone(series, photometric, compressed):
    edit(series, lambda data: unsigned(data, photometric))
    if compressed:
        edit(series, lambda data: data.compress(pydicom.uid.RLELossless))
    assert np.array_equal(read(series).voxels, noise_ct(GRID).voxels)


def test_monochrome1_ultrasound_is_shown_as_the_scanner_showed_it(tmp_path):
    image, _ = sonogram()
    [data] = headers(image, study_uid("frame"), "P")
    data.PhotometricInterpretation, data.PixelData = "MONOCHROME1", (255 - image.voxels).tobytes()
    data.file_meta = pydicom.dataset.FileMetaDataset()
    data.save_as(tmp_path / "frame.dcm", implicit_vr=True, enforce_file_format=True)
    assert np.array_equal(read_image(tmp_path / "frame.dcm").voxels, image.voxels)


def enhanced(series, order, compressed=False):
    """The series as one enhanced file, whose frames each have their own rescale."""

    def item(**values):
        data = pydicom.Dataset()
        data.update(values)
        return [data]

    slices = [pydicom.dcmread(series / f"{index + 1:04}.dcm") for index in order]
    data = copy.deepcopy(slices[0])
    data.SOPClassUID = data.file_meta.MediaStorageSOPClassUID = pydicom.uid.EnhancedCTImageStorage
    data.NumberOfFrames, data.PixelData = (
        len(slices),
        b"".join((s.pixel_array + n).tobytes() for n, s in enumerate(slices)),
    )
    data.SharedFunctionalGroupsSequence = item(
        PlaneOrientationSequence=item(ImageOrientationPatient=data.ImageOrientationPatient),
        PixelMeasuresSequence=item(PixelSpacing=data.PixelSpacing),
    )
    data.PerFrameFunctionalGroupsSequence = [
        item(
            PlanePositionSequence=item(ImagePositionPatient=s.ImagePositionPatient),
            PixelValueTransformationSequence=item(RescaleIntercept=-n, RescaleSlope=1),
        )[0]
        for n, s in enumerate(slices)
    ]
    del data.ImagePositionPatient, data.ImageOrientationPatient, data.PixelSpacing, data.RescaleIntercept
    if compressed:
        data.compress(pydicom.uid.RLELossless)
    data.save_as(series.parent / "enhanced.dcm")
    return series.parent / "enhanced.dcm"


@pytest.mark.parametrize("compressed", [False, True])
def test_an_enhanced_file_reads_like_its_series_and_a_missing_frame_is_named(series, compressed):
    image = read_image(enhanced(series, (3, 0, 6, 1, 5, 2, 4), compressed))
    assert np.array_equal(image.voxels, noise_ct(GRID).voxels) and image.geometry.matches(GRID)
    with pytest.raises(InputError, match="slices are missing"):
        read_image(enhanced(series, (0, 1, 2, 4, 5), compressed))


def test_scouts_reports_and_slices_exported_twice_are_left_out_but_a_different_double_is_refused(series):
    def variant(name, **changes):
        data = pydicom.dcmread(series / "0003.dcm")
        data.update({"SOPInstanceUID": pydicom.uid.generate_uid(), **changes})
        data.save_as(series / name)

    variant("twice")
    variant("scout", ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"], SeriesInstanceUID="1.2.3")
    variant("report", Modality="SR", SeriesInstanceUID="1.2.4")
    assert np.array_equal(read(series).voxels, noise_ct(GRID).voxels)
    variant("other", RescaleIntercept=50)
    with pytest.raises(InputError, match="two different slices lie at"):
        read(series)


def test_a_tilted_gantry_keeps_every_slice_in_its_place(tmp_path):
    affine = Geometry.upright((5, 8, 6), (2, 1, 1)).affine
    affine[1, 0] = 0.7
    write_series(noise_ct(Geometry((5, 8, 6), affine)), tmp_path, "P1")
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
    write_series(noise_ct(GRID, seed=1), tmp_path / "other", "P1")
    for path in (tmp_path / "other").iterdir():
        path.rename(series / f"b{path.name}")
    sources = discover(series).sources
    assert len({source.id for source in sources}) == 2
    assert {source.read().digest() for source in sources} == {noise_ct(GRID, seed).digest() for seed in (0, 1)}


def test_another_modality_is_refused_by_name(series):
    edit(series, lambda data: data.update({"Modality": "MR"}))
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
    data.pixel_array_options(as_rgb=False)
    expected, kind = data.pixel_array, data.PhotometricInterpretation
    if kind == "PALETTE COLOR":
        expected = apply_color_lut(expected, data) / 257
    if kind != "MONOCHROME2":
        expected = expected @ ((1, 0, 0) if kind.startswith("YBR_FULL") else (0.299, 0.587, 0.114))
    assert np.abs(image.voxels - expected.astype(float)).mean() < 0.1
