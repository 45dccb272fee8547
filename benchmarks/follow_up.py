"""Pairing and change in volume, on real scans whose rescans are simulated: ``python -m benchmarks.follow_up DATA``.

Each pair is a studies folder, and is judged by what ``lungseg follow-up`` would write for it.
"""

import logging
import tempfile
import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from benchmarks.common import run, table
from lungseg_app.imaging import Image, Mask
from lungseg_app.imaging.files import write_image
from lungseg_app.imaging.labels import write_mask
from lungseg_app.labelling.courses import all_courses
from lungseg_app.labelling.datasets import read_dataset
from lungseg_app.labelling.pairing import centre_of
from lungseg_app.labelling.workspace import Workspace
from lungseg_app.measurements import Lesion, measure, voxels_of
from lungseg_app.models.model import Segmenter
from lungseg_app.simulators.ct.rescan import rescan, without
from lungseg_app.training.dataset import Labelled

UNCHANGED, DOUBLED, VANISHED = 1.0, 2.0, 0.0
SLICES_MM = (1.0, 1.25, 2.0, 2.5)
LEAST_MM = 3.0
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Outcome:
    """``error`` is the measured ratio of volumes over the true one, less 1."""

    growth: float
    is_solid_from_5_mm: bool
    is_right: bool
    error: float | None


def _at(lesions: Sequence[Lesion], point: np.ndarray, diameter: float) -> Lesion | None:
    gaps = [np.linalg.norm(point - (centre_of(each) or np.inf)) for each in lesions]
    return lesions[int(np.argmin(gaps))] if gaps and min(gaps) <= max(diameter / 2, LEAST_MM) else None


def outcomes_of(name: str, image: Image, truth: Mask, fates: Sequence[float], is_read: bool) -> Iterator[Outcome]:
    """Of each nodule that the first scan's label or proposal holds, and whose place the second scan shows."""
    rng, nodules = np.random.default_rng(zlib.crc32(f"{name} {fates}".encode())), measure(image, truth)
    parts, growth = voxels_of(nodules, truth), rng.choice(fates, len(nodules))
    gone = [part for part, factor in zip(parts, growth, strict=True) if factor == VANISHED]
    # A slice can be made thicker, but no thinner.
    slice_mm = max(float(rng.choice(SLICES_MM)), image.geometry.spacing[0])
    later = rescan(without(image, gone, rng), parts, np.maximum(growth, 1), slice_mm, rng)
    with tempfile.TemporaryDirectory() as scratch:
        (folder := Path(scratch)).joinpath("cases.csv").write_text("id,patient,date\na,P,2025-01-01\nb,P,2025-07-01\n")
        write_image(image, folder / "a.nrrd")
        write_image(later.image, folder / "b.nrrd")
        if is_read:
            (folder / "labels/final").mkdir(parents=True)
            write_mask(truth, folder / "labels/final/a.nrrd")
        (workspace := Workspace(folder)).refresh()
        problems: list[str] = []
        changes = {
            e.lesion: e.change for c in all_courses(workspace, problems) for e in c.observations if e.case == "b"
        }
        first, second = (workspace.follow_up.current(workspace.cases.get(n))[1] if changes else [] for n in "ab")
    for nodule, factor, centre in zip(nodules, growth, later.centres, strict=True):
        before = _at(first or nodules * is_read, np.array(centre_of(nodule)), nodule.diameter)
        if not before or nodule.diameter < LEAST_MM or (centre < 0).any() or (centre >= later.image.voxels.shape).any():
            continue
        after, change = _at(second, later.image.geometry.to_world(centre), nodule.diameter), changes.get(before.number)
        is_paired = bool(after and after.number == before.number)
        is_right = bool(change and change.words == "vanished") if factor == VANISHED else is_paired
        error = (
            (1 + change.percent / 100) / factor - 1
            if factor and is_paired and change and change.percent is not None
            else None
        )
        log.info(
            "%s, %.1f mm, %s, times %g, slices %g: %s, %s %s",
            name,
            nodule.diameter,
            nodule.row()["texture"],
            factor,
            slice_mm,
            is_right,
            error,
            problems,
        )
        yield Outcome(factor, nodule.diameter >= 5 and nodule.row()["texture"] == "solid", is_right, error)


def _share(judged: Iterable[bool]) -> str:
    values = list(judged)
    return f"{sum(values)} of {len(values)}" + (f" ({np.mean(values):.0%})" if values else "")


def _row(title: str, outcomes: Sequence[Outcome]) -> list[str]:
    """A nodule that is not paired counts as not measured within the limit."""

    def within(growth: float, limit: float) -> str:
        own = (each for each in outcomes if each.growth == growth and each.is_solid_from_5_mm)
        return _share(each.error is not None and abs(each.error) <= limit for each in own)

    paired, named = (
        [each.is_right for each in outcomes if (each.growth == VANISHED) == gone] for gone in (False, True)
    )
    return [title, _share(paired), within(UNCHANGED, 0.12), within(DOUBLED, 0.15), _share(named)]


def _report(cases: Sequence[Labelled], trials: Sequence[Sequence[float]]) -> None:
    rows = []
    for title, is_read in (("Readers' label", True), ("The model's proposal", False)):
        pairs = (outcomes_of(case.id, *case.read(), fates, is_read) for case in cases for fates in trials)
        rows.append(_row(title, [outcome for pair in pairs for outcome in pair]))
    table(["First scan", "Paired rightly", "Unchanged, within 12 %", "Doubled, within 15 %", "Named as vanished"], rows)


def _scans(data: Path, side: str) -> None:
    cases = [case for pack in ("whole_scans", "chest_scans") for case in read_dataset(data / f"{pack}_{side}").cases]
    _report([case for case in cases if case.read()[1].voxels.any()], ([UNCHANGED], [DOUBLED], [UNCHANGED, VANISHED]))


def whole_scans(_model: Segmenter, data: Path) -> None:
    _scans(data, "val")


def training_scans(_model: Segmenter, data: Path) -> None:
    """The method was developed on these, and the model has trained on some."""
    _scans(data, "train")


def crops(_model: Segmenter, data: Path) -> None:
    cases = [case for case in read_dataset(data / "nodule_crops_val").cases if int(case.columns["readers"]) >= 3]
    _report(cases, ([UNCHANGED, DOUBLED],))


if __name__ == "__main__":
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    run("wi_unetpp", (whole_scans, training_scans, crops))
