import gzip
import itertools

import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk
from PIL import Image as Picture

from lungseg_app.errors import InputError
from lungseg_app.imaging import Geometry, Mask, Modality
from lungseg_app.imaging.files import read_image, replacing, split_ending, write_image
from lungseg_app.imaging.geometry import check_size
from lungseg_app.imaging.labels import read_mask, write_mask
from lungseg_app.imaging.orientation import Axial
from lungseg_app.imaging.volumes import write_volume
from tests.support.images import awkward_grid, ell, frames_image, noise_ct, world_points

GREY = np.random.default_rng(0).integers(0, 256, (48, 64), np.uint8)


@pytest.mark.parametrize("ending", [".nii.gz", ".nii", ".nrrd", ".mha"])
def test_a_volume_lies_where_itk_puts_it(tmp_path, ending):
    image = noise_ct(awkward_grid())
    write_image(image, tmp_path / f"scan{ending}")
    back, theirs = read_image(tmp_path / f"scan{ending}"), sitk.ReadImage(tmp_path / f"scan{ending}")
    assert back.modality is Modality.CT
    assert np.array_equal(back.voxels, image.voxels) and back.geometry.matches(image.geometry)
    assert np.allclose(theirs.TransformIndexToPhysicalPoint((5, 3, 2)), image.geometry.to_world((2, 3, 5)), atol=1e-3)
    assert theirs.GetPixel(5, 3, 2) == image.voxels[2, 3, 5]


def test_nifti_scaling_and_units_are_applied(tmp_path):
    nifti = nib.Nifti1Image(np.full((4, 5, 6), 12, np.uint16), np.diag([0.0007, 0.0007, 0.002, 1]))
    nifti.header.set_slope_inter(2, -1024)
    nifti.header.set_xyzt_units("meter")
    nib.save(nifti, tmp_path / "scan.nii")
    image = read_image(tmp_path / "scan.nii")
    assert image.voxels.shape == (6, 5, 4) and (image.voxels == -1000).all()
    assert np.allclose(image.geometry.spacing, (2, 0.7, 0.7))


@pytest.mark.parametrize("ending", [".nrrd", ".nii.gz"])
@pytest.mark.parametrize("pixel_mm", [None, (0.2, 0.3)])
def test_a_clip_stays_ultrasound_and_an_unknown_pixel_size_stays_unknown(tmp_path, ending, pixel_mm):
    write_image(frames_image(np.stack([GREY, GREY[::-1]]), pixel_mm), tmp_path / f"clip{ending}")
    image = read_image(tmp_path / f"clip{ending}")
    assert image.modality is Modality.ULTRASOUND
    assert image.geometry.unit == ("mm" if pixel_mm else "px")
    assert np.allclose(image.geometry.spacing[1:], pixel_mm or 1)


@pytest.mark.parametrize(
    ("name", "make"),
    [
        ("rgb.png", lambda: Picture.fromarray(GREY).convert("RGB")),
        ("rgba.PNG", lambda: Picture.fromarray(GREY).convert("RGBA")),
        ("palette.png", lambda: Picture.fromarray(GREY).convert("P")),
        ("deep.png", lambda: Picture.fromarray(GREY.astype(np.uint16) * 257)),
        ("plain.bmp", lambda: Picture.fromarray(GREY)),
        ("plain.tiff", lambda: Picture.fromarray(GREY)),
    ],
)
def test_every_way_of_saving_a_picture_gives_the_same_greys(tmp_path, name, make):
    make().save(tmp_path / name)
    image = read_image(tmp_path / name)
    assert np.array_equal(image.voxels, GREY[None]) and not image.geometry.calibrated


def test_a_jpeg_is_turned_as_its_exif_says_and_its_dpi_is_no_pixel_size(tmp_path):
    ramp = np.tile(np.arange(64, dtype=np.uint8) * 4, (48, 1))
    exif = Picture.Exif()
    exif[0x0112] = 6
    Picture.fromarray(np.rot90(ramp)).save(tmp_path / "a.jpeg", exif=exif, dpi=(72, 72), quality=98)
    image = read_image(tmp_path / "a.jpeg")
    assert np.abs(image.voxels[0].astype(int) - ramp).max() <= 2 and not image.geometry.calibrated


@pytest.mark.parametrize("ending", [".nii.gz", ".nrrd"])
def test_a_colour_picture_that_a_viewer_converted_keeps_its_greys_and_gains_no_pixel_size(tmp_path, ending):
    converted = sitk.GetImageFromArray(np.repeat(GREY[None, ..., None], 3, axis=3), isVector=True)
    converted.SetSpacing((25.4 / 72, 25.4 / 72, 1))
    sitk.WriteImage(converted, tmp_path / f"frame{ending}")
    image = read_image(tmp_path / f"frame{ending}")
    assert np.array_equal(image.voxels, GREY[None]) and image.modality is Modality.ULTRASOUND
    assert (image.geometry.unit, image.geometry.voxel_size.tolist()) == ("px", [1, 1, 1])


@pytest.mark.parametrize("ending", [".nii.gz", ".nii", ".nrrd", ".mha", ".png"])
@pytest.mark.parametrize("damage", ["cut", "text", "empty"])
def test_a_damaged_file_gets_one_line_that_names_it(tmp_path, ending, damage):
    path = tmp_path / f"broken{ending}"
    write_image(frames_image(GREY[None]) if ending == ".png" else noise_ct(awkward_grid((20, 20, 20))), path)
    path.write_bytes({"cut": path.read_bytes()[:-900], "text": b"hello\n" * 100, "empty": b""}[damage])
    with pytest.raises(InputError, match=rf"^broken{ending}: [^\n]+$") as refusal:
        read_image(path)
    assert str(tmp_path) not in str(refusal.value)


def test_a_header_that_promises_too_many_voxels_is_refused_before_they_are_read(tmp_path):
    header = nib.Nifti1Header()
    header.set_data_shape((4000, 4000, 4000))
    (tmp_path / "huge.nii.gz").write_bytes(gzip.compress(header.binaryblock + bytes(4)))
    with pytest.raises(InputError, match="more than the limit"):
        read_image(tmp_path / "huge.nii.gz")


def test_the_limits_are_above_what_users_bring():
    assert check_size((512, 512, 2000)) is check_size((1024, 768, 1000), layers=3) is None
    with pytest.raises(InputError, match="limit of 8,192"):
        check_size((64, 64, 9000))


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.nrrd", "NRRD0004\ntype: uint8\ndimension: 2\nsizes: 2 2\nencoding: raw\ndata file: {}\n\n"),
        ("a.mha", "NDims = 2\nDimSize = 2 2\nElementType = MET_UCHAR\nElementDataFile = {}\n"),
        ("a.mha", "NDims = 2\n\nDimSize = 2 2\nElementType = MET_UCHAR\nElementDataFile = {}\n"),
        ("a.mp4", "ffconcat version 1.0\nfile {}\n"),
    ],
)
def test_a_file_cannot_point_at_another_file(tmp_path, name, text):
    (tmp_path / "other").write_text("private")
    (tmp_path / name).write_text(text.format(tmp_path / "other"))
    with pytest.raises(InputError, match=r"another file|not what its ending says"):
        read_image(tmp_path / name)


def test_dots_in_a_name_are_not_its_ending():
    assert split_ending("P01.visit1.NII.GZ") == ("P01.visit1", ".nii.gz")
    assert split_ending("1.2.840.7") == ("1.2.840.7", "")


def test_a_failed_write_leaves_the_old_file(tmp_path):
    (tmp_path / "file").write_text("old")
    with pytest.raises(OSError, match="full"), replacing(tmp_path / "file") as draft:
        draft.write_text("ne")
        raise OSError("disk full")
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("file", "old")]


def test_all_48_storage_orders_turn_to_the_same_axial_volume():
    upright = noise_ct(Geometry.upright((3, 4, 5), (2, 1, 0.5)))
    for order, signs in itertools.product(itertools.permutations(range(3)), itertools.product((1, -1), repeat=3)):
        stored = upright.voxels[tuple(slice(None, None, sign) for sign in signs)].transpose(order)
        axial = Axial.of(Geometry(stored.shape, (upright.geometry.affine * (*signs, 1))[:, [*order, 3]]))
        point = np.array([1, 2, 0])
        assert np.array_equal(axial.turn(stored), upright.voxels)
        assert upright.voxels[tuple(axial.turn_point(point))] == stored[1, 2, 0]
        assert np.array_equal(axial.turn_point_back(axial.turn_point(point)), point)


class TestMasks:
    image = noise_ct(awkward_grid())
    mask = ell(image.geometry)

    @pytest.mark.parametrize("ending", [".nii.gz", ".nrrd"])
    @pytest.mark.parametrize("change", ["none", "reoriented", "cropped", "finer"])
    def test_another_view_of_the_grid_marks_the_same_places(self, tmp_path, ending, change):
        path = tmp_path / f"mask{ending}"
        write_mask(self.mask, path)
        file = sitk.ReadImage(path)
        views = {
            "reoriented": sitk.DICOMOrient(file, "SRA"),
            "cropped": file[1:7, 1:9, 1:4],
            "finer": sitk.Expand(file, [2] * 3, sitk.sitkNearestNeighbor),
        }
        sitk.WriteImage(views.get(change, file) * 255, path)
        assert np.allclose(world_points(read_mask(path, self.image)), world_points(self.mask))

    @pytest.mark.parametrize(
        "geometry",
        [
            awkward_grid(shape=(7, 12, 10)),
            awkward_grid(shape=(6, 12, 9)),
            awkward_grid(spacing=(2.5, 0.7, 0.6)),
            awkward_grid(degrees=(0, 0, 0)),
            awkward_grid().moved_to((0, 3, 0), (7, 12, 9)),
            awkward_grid().moved_to((0, 0.5, 0), (7, 12, 9)),
        ],
    )
    def test_another_images_mask_is_refused(self, tmp_path, geometry):
        write_mask(ell(geometry), tmp_path / "mask.nrrd")
        with pytest.raises(InputError, match=r"mask\.nrrd: .*another image"):
            read_mask(tmp_path / "mask.nrrd", self.image)

    def test_an_image_is_not_taken_for_a_mask(self, tmp_path):
        write_image(self.image, tmp_path / "scan.nrrd")
        Picture.fromarray(GREY).save(tmp_path / "frame.png")
        with pytest.raises(InputError, match="not a mask"):
            read_mask(tmp_path / "scan.nrrd", self.image)
        with pytest.raises(InputError, match="not a mask"):
            read_mask(tmp_path / "frame.png", frames_image(GREY[None]))

    def test_values_are_read_by_their_place_among_the_segments(self, tmp_path):
        values = self.mask.voxels * np.uint8(2)
        values[5, 5, 5] = 3
        write_volume(values, self.image.geometry, tmp_path / "mask.nrrd")
        read = read_mask(tmp_path / "mask.nrrd", self.image, ["subpleural_lesion", "nodule", "background_scribbles"])
        assert np.array_equal(read.voxels, self.mask.voxels)
        with pytest.raises(InputError, match="subpleural_lesion is drawn on a CT image"):
            read_mask(tmp_path / "mask.nrrd", self.image, ["nodule", "subpleural_lesion"])

    @pytest.mark.parametrize(
        ("names", "refused"),
        [
            (["nodule", "liver"], "liver"),
            (["nodule", "liver lesion"], "liver lesion"),
            (["nodule", "Segment_2"], "Segment_2"),
            (["Segment_1", "Segment_2"], "Segment_1"),
            (["Nodule 1", "nodule_2", "liver"], None),
        ],
    )
    def test_a_segment_of_another_name_never_becomes_lesion(self, tmp_path, names, refused):
        values = self.mask.voxels.astype(np.uint8)
        values[5, 5, 5] = 2
        write_volume(values, self.image.geometry, tmp_path / "mask.nrrd")
        if not refused:
            assert np.array_equal(read_mask(tmp_path / "mask.nrrd", self.image, names).voxels, values > 0)
            return
        with pytest.raises(InputError, match=f"segment {refused} is drawn on a CT image"):
            read_mask(tmp_path / "mask.nrrd", self.image, names)

    def test_an_only_segment_that_slicer_named_itself_is_the_lesion(self, tmp_path):
        write_mask(self.mask, tmp_path / "mask.nrrd")
        assert np.array_equal(read_mask(tmp_path / "mask.nrrd", self.image, ["Segment_1"]).voxels, self.mask.voxels)
        with pytest.raises(InputError, match="segment lung"):
            read_mask(tmp_path / "mask.nrrd", self.image, ["lung"])

    def test_a_picture_mask_must_have_its_images_size(self, tmp_path):
        write_mask(Mask.empty(Geometry.of_frames((1, 64, 48), None)), tmp_path / "mask.png")
        with pytest.raises(InputError, match="48 x 64 x 1, but its image is 64 x 48 x 1"):
            read_mask(tmp_path / "mask.png", frames_image(GREY[None]))
