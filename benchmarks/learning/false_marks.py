"""Readers delete one kind of false mark in five CT scans. The scans are real, and the false marks are painted in."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy import ndimage
from scipy.spatial.transform import Rotation

from benchmarks.common import table
from benchmarks.ct import nodules
from benchmarks.learning.runs import Options, Pair, results, retrained
from lungseg_app.imaging.components import Window, block, start
from lungseg_app.labelling.datasets import read_dataset
from lungseg_app.models import catalogue
from lungseg_app.models.model import Segmenter
from lungseg_app.models.nodule.anatomy import axial_scan, shipped_anatomy
from lungseg_app.models.weights import SHIPPED
from tests.support.images import labelled_folder

LABELLED, IN_LABELLED, IN_OTHERS, REACH_MM = 5, 3, 8, 12
# Whether a point is inside an object, from millimetres along its axis and away from it; and its Hounsfield units.
KINDS: dict[str, tuple[Callable[[np.ndarray, np.ndarray], np.ndarray], int]] = {
    "metal clips": (lambda along, away: (np.abs(along) < 5) & (away < 1.6), 1500),
    "thin-walled cysts": (lambda along, away: np.abs(np.hypot(along / 1.15, away) - 4.5) < 0.8, -100),
}


def painted(case: Pair, kind: str, count: int, rng: np.random.Generator) -> tuple[Pair, list[Window]]:
    """With objects in open lung, and where each lies."""
    (image, label), (inside, hounsfield) = case, KINDS[kind]
    image, windows = replace(image, voxels=image.voxels.copy()), []
    axial, scan = axial_scan(image)
    spacing, reach = image.geometry.spacing, np.ceil(REACH_MM / image.geometry.spacing).astype(int)
    for site in rng.permutation(shipped_anatomy().survey(scan).sites):
        window = block(axial.turn_point_back(site) - reach, 2 * reach + 1)
        voxels = image.voxels[window]
        is_whole = (start(window) >= 0).all() and voxels.shape == tuple(2 * reach + 1)
        if not is_whole or np.quantile(voxels, 0.96) > -600 or label.voxels[window].any():
            continue
        # It is drawn on a finer grid, so that thick slices blur it as they would.
        offsets = (np.moveaxis(np.indices(np.multiply(voxels.shape, 3)), 0, -1) / 3 - 1 / 3 - reach) * spacing
        x, y, z = np.moveaxis(offsets @ Rotation.random(rng=rng).as_matrix() / rng.uniform(0.85, 1.2), -1, 0)
        share = ndimage.gaussian_filter(inside(x, np.hypot(y, z)).astype(float), 1.5)[1::3, 1::3, 1::3]
        voxels += (share * (hounsfield - voxels)).astype(voxels.dtype)
        windows.append(window)
        if len(windows) == count:
            break
    return (image, label), windows


def marked(model: Segmenter, scans: list[tuple[Pair, list[Window]]]) -> str:
    masks = ((model.segment(image).mask.voxels, windows) for (image, _), windows in scans)
    hits = [mask[window].any() for mask, windows in masks for window in windows]
    return f"{sum(hits)} of {len(hits)}"


def missed(model: Segmenter, cases: list[Pair]) -> np.ndarray:
    return np.array([result.missed for result in results(model, cases)])


def false_marks(options: Options) -> None:
    packs = (read_dataset(options.data / f"whole_scans_{side}").cases for side in ("train", "val"))
    scans = [case for cases in packs for case in cases if case.id.startswith("LIDC")]
    shipped, crops = catalogue.load(SHIPPED / "wi_unetpp"), [case.read() for case in nodules(options.data)]
    crops_missed, rows = missed(shipped, crops), []
    for kind in KINDS:
        rng = np.random.default_rng(0)
        labels = {case.id: painted(case.read(), kind, IN_LABELLED, rng)[0] for case in scans[:LABELLED]}
        others = [painted(case.read(), kind, IN_OTHERS, rng) for case in scans[LABELLED:]]
        run = retrained(labelled_folder(options.scratch / kind, labels), "wi_unetpp")
        pairs = [pair for pair, _ in others]
        changes = (missed(run.model, pairs) - missed(shipped, pairs), missed(run.model, crops) - crops_missed)
        nodules_changed = (f"{change.clip(0).sum()} lost, {-change.clip(None, 0).sum()} gained" for change in changes)
        rows.append([kind, marked(shipped, others), marked(run.model, others), *nodules_changed, run.went_live])
    table(["Kind", "Marked before", "After", "Nodules in those scans", f"In {len(crops)} crops", "Went live"], rows)
