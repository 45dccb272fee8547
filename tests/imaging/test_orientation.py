"""How screens lay a scan out, and what they call its slices."""

from dataclasses import replace
from itertools import permutations, product

import numpy as np
import pytest

from lungseg_app.imaging import Geometry
from lungseg_app.imaging.dicom_writer import write_series
from lungseg_app.imaging.files import read_image
from lungseg_app.imaging.orientation import Axial, slice_number, slice_numbers
from tests.support.images import awkward_grid, noise_ct


@pytest.mark.parametrize("order", list(permutations(range(3))))
def test_any_file_order_is_shown_as_from_the_feet_with_every_voxel_in_its_place(order):
    for signs in product((1, -1), repeat=3):
        affine = awkward_grid().affine[:, [*order, 3]] * (*signs, 1)
        image = noise_ct(Geometry((7, 12, 9), affine))
        layout = Axial.on_screen(image)
        shown = layout.turn_image(image)
        _, down, across = (shown.geometry.affine[:3, :3] / shown.geometry.spacing).T
        assert down[1] > 0.9 and across[0] > 0.9 and np.array_equal(layout.turn_back(shown.voxels), image.voxels)
        index = np.array([1, 4, 7])
        at = layout.turn_point(index)
        assert shown.voxels[tuple(at)] == image.voxels[tuple(index)]
        assert np.allclose(shown.geometry.to_world(at), image.geometry.to_world(index))
        assert slice_number(image, index) == index[order.index(0)] + 1


@pytest.mark.parametrize(
    ("written", "shown"),
    [((44, 43, 42, 41), (44, 43, 42, 41)), ((2, 4, 6, 8), (2, 4, 6, 8)), ((1, 1, 1, 1), (1, 2, 3, 4))],
)
def test_a_series_keeps_its_own_slice_numbers_unless_they_tell_no_slice_from_another(tmp_path, written, shown):
    image = noise_ct(Geometry.upright((4, 9, 8), (2, 1, 1)))
    files = write_series(replace(image, instance_numbers=written), tmp_path, "P")
    assert tuple(slice_numbers(read_image(files))) == shown
