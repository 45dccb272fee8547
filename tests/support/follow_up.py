"""A simulated patient who was scanned twice."""

from functools import cache

import numpy as np

from lungseg_app.imaging import Mask
from lungseg_app.imaging.files import write_image
from lungseg_app.measurements import measure, voxels_of
from lungseg_app.simulators.ct.chest import Chest, Design
from lungseg_app.simulators.ct.rescan import rescan, without
from lungseg_app.simulators.ct.scanner import Protocol
from tests.support.images import labelled_folder


@cache
def _scans():
    rng = np.random.default_rng(11)
    image, truth = Chest(Design(4, (8, 12), (20, 100), 1.0, 1.25, 70), rng).scanned(Protocol(), rng)
    *earlier, (window, new) = parts = voxels_of(measure(image, truth), truth)
    label = Mask(truth.voxels.copy(), truth.geometry)
    label.voxels[window] &= ~new
    later = rescan(without(image, earlier[2:], rng), parts, (2, 1, 1, 1), 2.0, rng)
    return without(image, parts[3:], rng), label, later.image


def patient(folder):
    """The first scan is labelled. In 181 days lesion 1 doubles, 2 stays, 3 vanishes, and a fourth appears."""
    first, label, second = _scans()
    write_image(second, labelled_folder(folder, {"z-first": (first, label)}) / "a-second.nrrd")
    (folder / "cases.csv").write_text("id,patient,date\na-second,P,2025-07-01\nz-first,P,2025-01-01\n")
    return folder
