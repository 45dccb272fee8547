"""The figures of shapes whose figures are known."""

import numpy as np
import pytest
from scipy import ndimage

from benchmarks.measuring import brushed, responses
from lungseg_app.imaging import Geometry, Image, Mask, Modality
from lungseg_app.imaging.files import read_image
from lungseg_app.measurements import bands, measure, shapes
from lungseg_app.measurements.records import LesionRecord
from lungseg_app.measurements.ultrasound import along_pleura
from lungseg_app.simulators.ct.chest import Chest, Design
from lungseg_app.simulators.ct.scanner import Protocol
from tests.support.images import SAMPLES, awkward_grid, ell, frames_image, noise_ct, phantom, rescanned, shipped

GRID = awkward_grid((44, 60, 70), (1.0, 0.7, 0.6))
CENTRE = np.array([21.3, 29.6, 35.2])


def scanned(inside, hounsfield=lambda _: 50, grid=GRID):
    """``inside`` is asked about offsets from the centre in millimetres, along the grid's axes."""
    offsets = (np.moveaxis(np.indices(grid.shape), 0, -1) - CENTRE) * grid.spacing
    shifts = (np.moveaxis(np.indices((3, 3, 3)), 0, -1).reshape(-1, 3) - 1) / 3 * grid.spacing
    share = np.mean([inside(offsets + shift) for shift in shifts], axis=0)
    voxels = ndimage.gaussian_filter(-850 + (hounsfield(offsets) + 850) * share, 0.5 / grid.spacing)
    return Image(np.rint(voxels).astype(np.int16), grid, Modality.CT), Mask(share >= 0.5, grid)


def ellipsoid(*radii):
    return lambda offsets: np.square(offsets / radii).sum(axis=-1) < 1


@pytest.mark.parametrize(("radii", "sphericity"), [((3, 3, 3), 1), ((8, 8, 8), 1), ((5, 5, 10), 0.929)])
def test_an_ellipsoid_on_an_oblique_grid(radii, sphericity):
    [row] = (lesion.row() for lesion in measure(*scanned(ellipsoid(*radii))))
    assert row["volume"] == pytest.approx(4 / 3 * np.pi * np.prod(radii), rel=0.03)
    assert (row["long_axis"], row["short_axis"]) == pytest.approx((2 * radii[2], 2 * radii[1]), abs=0.4)
    assert [row[axis] for axis in "xyz"] == pytest.approx(GRID.to_world(CENTRE), abs=0.15)
    assert row["sphericity"] == pytest.approx(sphericity, abs=0.03) and row["attenuation"] == pytest.approx(50, abs=30)
    assert (row["shape"], row["texture"], row["side"]) == ("regular", "solid", None)


def test_a_cube_is_irregular_and_less_than_spherical():
    [cube] = measure(*scanned(lambda offsets: np.abs(offsets).max(axis=-1) < 8))
    assert cube.figures.shape == "irregular" and cube.figures.sphericity == pytest.approx(0.806, abs=0.08)


def test_the_volume_allows_for_a_border_that_is_slightly_off_but_follows_one_that_was_redrawn():
    image, _ = scanned(ellipsoid(4, 4, 4))
    slightly, far = (measure(image, scanned(ellipsoid(r, r, r))[1])[0] for r in (4.2, 8))
    assert slightly.figures.mask_volume > 1.12 * 268 and slightly.volume == pytest.approx(268, rel=0.03)
    assert far.volume > 0.8 * far.figures.mask_volume


@pytest.fixture(scope="module")
def responses_on_the_sample():
    image = read_image(SAMPLES / "ct-phantom.nii.gz")
    return list(responses(image, shipped("wi_unetpp").segment(image).mask))


@pytest.mark.parametrize("stroke", ["a rim in one slice", "a rim in all slices", "a dab"])
@pytest.mark.parametrize("tool", ["Paint", "Erase"])
def test_the_volume_moves_by_what_was_painted_or_erased(responses_on_the_sample, tool, stroke):
    found = [response for name, response in responses_on_the_sample if name == f"{tool} {stroke}"]
    assert len(found) >= 4 and found == pytest.approx([1] * len(found), abs=0.2)


def test_the_volume_follows_the_brush_however_the_scan_is_stored():
    image, mask = scanned(ellipsoid(5, 6, 7))
    painted = brushed(mask.voxels)["Paint a rim in one slice"]
    order = (2, 0, 1)
    grid = Geometry(tuple(GRID.shape[axis] for axis in order), GRID.affine[:, [*order, 3]])
    turned = measure(Image(image.voxels.transpose(order), grid, Modality.CT), Mask(painted.transpose(order), grid))
    assert turned[0].volume == pytest.approx(measure(image, Mask(painted, GRID))[0].volume)


@pytest.mark.parametrize("hounsfield", [-50, 50])
def test_a_nodule_erased_down_to_a_speck_has_about_the_specks_volume(hounsfield):
    image, _ = scanned(ellipsoid(2, 2, 2), lambda _: hounsfield)
    speck = Mask.empty(GRID)
    speck.voxels[21, 30, 35] = True
    [lesion] = measure(image, speck)
    assert lesion.figures.texture == "solid" and lesion.volume == pytest.approx(lesion.figures.mask_volume, rel=0.51)


def test_a_vessel_that_the_mask_leaves_out_is_not_taken_for_an_erased_part():
    image, _ = scanned(lambda offsets: ellipsoid(4, 4, 4)(offsets) | ellipsoid(1.3, 1.3, 99)(offsets))
    [lesion] = measure(image, scanned(ellipsoid(4.1, 4.1, 4.1))[1])
    assert lesion.volume == pytest.approx(268, rel=0.05)


@pytest.mark.parametrize(
    ("texture", "hounsfield"),
    [("ground-glass", lambda _: -600), ("part-solid", lambda offsets: np.where(ellipsoid(5, 5, 5)(offsets), 30, -600))],
)
def test_subsolid_nodules_are_told_by_their_attenuation(texture, hounsfield):
    [lesion] = measure(*scanned(ellipsoid(9, 9, 9), hounsfield))
    assert lesion.figures.texture == texture and lesion.volume == lesion.figures.mask_volume


def test_the_side_is_the_patients_however_the_scan_is_stored():
    image, truth = phantom()
    grid = Geometry(image.voxels.shape, image.geometry.affine @ np.diag([1, 1, -1, 1]))
    mirrored = measure(Image(image.voxels[..., ::-1], grid, image.modality), Mask(truth.voxels[..., ::-1], grid))
    sides = ["left" if lesion.i > truth.voxels.shape[2] / 2 else "right" for lesion in measure(image, truth)]
    assert [lesion.figures.side for lesion in measure(image, truth)] == [m.figures.side for m in mirrored] == sides


def test_the_models_masks_of_a_phantom_give_volume_and_type():
    rng = np.random.default_rng(5)
    image, _, nodules = rescanned(Chest(Design(20, (5, 8), length_mm=20), rng), rng, Protocol(100, 24))
    rows = [lesion.row() for lesion in measure(image, shipped("wi_unetpp").segment(image).mask)]
    found = [min(rows, key=lambda row: np.linalg.norm(n.centre_mm - [row[axis] for axis in "zyx"])) for n in nodules]
    assert (
        np.mean([row["volume"] == pytest.approx(n.volume_mm3, rel=0.05) for row, n in zip(found, nodules, strict=True)])
        >= 0.9
    )
    assert (
        np.mean([(row["shape"] == "regular") == (n.type == "A") for row, n in zip(found, nodules, strict=True)]) >= 0.9
    )


def test_size_bands_change_at_the_guidelines_limits():
    assert list(map(bands.lung_rads, (5.94, 5.96, 8, 15))) == [
        "under 6 mm",
        "6 to under 8 mm",
        "8 to under 15 mm",
        "15 mm or more",
    ]
    assert list(map(bands.fleischner, (5.4, 5.5, 8.4, 8.5))) == ["under 6 mm", "6 to 8 mm", "6 to 8 mm", "over 8 mm"]
    assert list(map(bands.bts, (79, 80, 300))) == ["under 80 mm3", "80 to under 300 mm3", "300 mm3 or more"]


@pytest.mark.parametrize(("radii", "plane"), [((2.5, 2.5, 7), "axial"), ((7, 2.5, 2.5), "coronal sagittal")])
def test_a_nodule_has_the_same_band_whichever_way_it_lies(radii, plane):
    [row] = (lesion.row() for lesion in measure(*scanned(ellipsoid(*radii))))
    assert row["mean_diameter"] == pytest.approx(9.5, abs=0.7) and row["plane"] in plane
    assert (row["lung_rads_band"], row["fleischner_band"]) == ("8 to under 15 mm", "over 8 mm")


@pytest.mark.parametrize(
    ("core_mm", "expected"),
    [
        (0, ("ground-glass", "under 30 mm")),
        (10, ("part-solid", "solid part 8 mm or more")),
        (7.4, ("part-solid", "solid part 6 to under 8 mm")),
    ],
)
def test_a_subsolid_nodule_has_the_bands_of_its_texture(core_mm, expected):
    image, mask = scanned(ellipsoid(8, 8, 8), lambda at: np.where(np.linalg.norm(at, axis=-1) < core_mm / 2, 50, -600))
    [row] = (lesion.row() for lesion in measure(image, mask))
    assert (row["texture"], row["lung_rads_band"]) == expected
    assert (row["fleischner_band"], row["bts_band"]) == ("6 mm or more", None)


def drawn(inside, pixel_mm):
    """A lesion 60 rows below the top of the scan, half as bright as the tissue around it."""
    rows, columns = np.indices((300, 400))
    marked = inside(rows - 100, columns - 200) & (rows >= 100)
    frame = np.random.default_rng(0).integers(110, 131, marked.shape) // (1 + marked) * (rows >= 40)
    image = frames_image(frame.astype(np.uint8)[None], pixel_mm)
    return measure(image, Mask(marked[None], image.geometry))[0].row()


@pytest.mark.parametrize(("pixel_mm", "unit", "size"), [((0.2, 0.2), "mm", 0.2), (None, "px", 1)])
def test_a_half_disc_under_the_pleura(pixel_mm, unit, size):
    row = drawn(lambda down, across: np.hypot(down + 0.5, across) < 70, pixel_mm)
    lengths = [row[name] / size for name in ("long_axis", "short_axis", "skin_distance")]
    assert row["unit"] == unit and lengths == pytest.approx([140, 70, 60], rel=0.07)
    assert row["area"] == pytest.approx(np.pi / 2 * (70 * size) ** 2, rel=0.01) and row["shape"] == "oval"
    assert row["circularity"] == pytest.approx(0.747, abs=0.03) and row["grey_over_wall"] == pytest.approx(
        0.5, abs=0.01
    )
    assert (row["grey_mean"], row["grey_deviation"], row["entropy"]) == pytest.approx((59.8, 3.0, 3.44), abs=0.1)
    # One pixel in ten has the lower of two of the 32 levels, and as many the next higher one.
    assert row["contrast"] == pytest.approx(0.48, abs=0.15) and 0.7 < row["homogeneity"] < 0.9


@pytest.mark.parametrize(
    ("shape", "inside"),
    [
        ("round", lambda down, across: np.hypot(down - 50, across) < 50),
        ("round", lambda down, across: np.hypot(down - 40, across) < 50),
        ("round", lambda down, across: np.hypot(down - 5, across) < 4),
        ("wedge", lambda down, across: np.abs(across) < 60 - down / 2),
        ("wedge", lambda down, across: (np.abs(across) < 60 - down / 4) & (down < 120)),
        ("rectangular", lambda down, across: (np.abs(across) < 60) & (down < 100)),
        ("irregular", lambda down, across: (np.abs(across) < 60) & (down < 60 + 30 * np.cos(across / 6))),
    ],
)
def test_shapes_in_ultrasound(shape, inside):
    assert drawn(inside, None)["shape"] == shape


@pytest.mark.parametrize("degrees", [0, 25, -35])
@pytest.mark.parametrize(("sunk", "depth", "contact"), [(0, 40, 80), (-20, 20, 69), (40, 80, 30), (55, 95, 0)])
def test_depth_and_contact_follow_a_sloping_pleural_line(degrees, sunk, depth, contact):
    """A disc of radius 40, whose centre lies ``sunk`` below the line, and which the line cuts off."""
    turn = np.radians(degrees)
    rows, columns = np.indices((400, 400)) - 200
    below = rows * np.cos(turn) - columns * np.sin(turn)
    disc = (np.hypot(below - sunk, rows * np.sin(turn) + columns * np.cos(turn)) < 40) & (below > 0)
    line = 200 + np.outer([-180, 180], [np.sin(turn), np.cos(turn)])
    found = along_pleura(shapes.outline(disc, np.ones(2)), line, 3)
    assert found == (pytest.approx(depth, abs=1), pytest.approx(contact, abs=3))


@pytest.mark.parametrize("line", [np.zeros((0, 2)), np.array([[10.0, 150], [10, 190]])])
def test_without_a_pleural_line_near_it_a_lesion_has_no_depth_or_contact(line):
    assert along_pleura(shapes.outline(np.ones((20, 20), bool), np.ones(2)), line, 3) == (None, None)


@pytest.mark.parametrize("seed", range(10))
def test_any_speckled_mask_gets_finite_figures_that_add_up(seed):
    rng, scan = np.random.default_rng(seed), noise_ct(awkward_grid())
    for image in (scan, frames_image(rng.integers(0, 256, (2, 9, 14), np.uint8))):
        mask = Mask(rng.random(image.voxels.shape) < rng.choice([0.01, 0.05, 0.5, 1.1]), image.geometry)
        rows = [lesion.row() for lesion in measure(image, mask)]
        assert [row["number"] for row in rows] == list(range(1, len(rows) + 1))
        assert all(np.isfinite(value) for row in rows for value in row.values() if isinstance(value, float))
        assert all(
            mask.voxels[row["k"], row["j"], row["i"]] and row["long_axis"] >= row["short_axis"] > 0 for row in rows
        )
        if image is scan:
            assert sum(row["mask_volume"] for row in rows) == pytest.approx(mask.voxels.sum() * 2.5 * 0.8 * 0.6)


def test_a_confidence_and_a_number_go_to_the_lesion_that_holds_their_voxel():
    mask = ell(awkward_grid())
    mask.voxels[5, 10, 7] = True
    lesions = measure(noise_ct(mask.geometry), mask, {(1, 2, 1): 0.8, (6, 0, 0): 0.9}, [LesionRecord(4, (5, 10, 7))])
    assert [(lesion.number, lesion.confidence) for lesion in lesions] == [(4, None), (5, 0.8)]
