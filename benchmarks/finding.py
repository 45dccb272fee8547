"""Finding nodules, measured as LUNA16 does: ``python -m benchmarks.finding DATA [--sheet FILE.png]``.

Lesions are those that at least three readers marked, in patients that the weights never saw. False marks are counted
in every scan that was read throughout and not trained on. A mark at any other place that a reader listed is neither.
"""

import argparse
import csv
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np
from matplotlib.figure import Figure

from benchmarks.common import table
from benchmarks.ct import LIDC_SCANS, nodules
from lungseg_app.evaluation.froc import SENSITIVITY, Mark, ScanMarks, froc
from lungseg_app.formats.overlay import close_up
from lungseg_app.imaging import Image, Mask
from lungseg_app.imaging.components import ball_diameter, start
from lungseg_app.imaging.files import read_image
from lungseg_app.labelling.datasets import read_dataset
from lungseg_app.measurements import measure
from lungseg_app.models import catalogue
from lungseg_app.models.model import DEFAULT_SENSITIVITY, Segmenter
from lungseg_app.models.weights import SHIPPED, Card
from lungseg_app.training.dataset import Labelled

# LIDC-IDRI-0023 is part of a scan, and 4D-Lung-113 has only its tumour outlined.
NOT_READ_THROUGHOUT = ("LIDC-IDRI-0023", "4D-Lung-113")
PACKS = {"whole_scans_train": "marks.csv", "whole_scans_val": "marks.csv", "chest_scans_val": "lesions.csv"}
LEAST_RADIUS_MM, LARGE_MM, ON_SHEET = 5.0, 15.0, 18


@dataclass(frozen=True)
class Scan:
    case: Labelled
    marks: ScanMarks
    voxel_mm3: float
    possible: int = 0

    def diameter_mm(self, mark: Mark) -> float:
        return ball_diameter(float(np.count_nonzero(mark.voxels.values) * self.voxel_mm3))


def listed(path: Path, case: str) -> list[dict[str, str]]:
    with path.open() as file:
        return [row for row in csv.DictReader(file) if row["id"] == case]


def is_at(mark: Mark, row: dict[str, str], image: Image) -> bool:
    """Whether the mark holds the listed voxel, or has its centre within the listed radius."""
    point, centre = tuple(int(row[axis]) for axis in "kji"), np.argwhere(mark.voxels.values).mean(axis=0)
    gap = np.linalg.norm((start(mark.voxels.window) + centre - point) * image.geometry.spacing)
    return bool(mark.voxels.at(point) or gap <= max(LEAST_RADIUS_MM, float(row.get("diameter_mm") or 0) / 2))


def whole_scans(model: Segmenter, data: Path, card: Card) -> Iterator[Scan]:
    trained = {name for entry in card.data.values() for name in entry.get("labels", ())}
    seen = {case.patient for case in read_dataset(data / "nodule_crops_train").cases if case.id in trained}
    for pack, places in PACKS.items():
        for case in read_dataset(data / pack).cases:
            if case.id in (*trained, *NOT_READ_THROUGHOUT) or (pack == "chest_scans_val" and case.id not in LIDC_SCANS):
                continue
            (image, truth), rows = case.read(), listed(data / pack / places, case.id)
            marks = ScanMarks.of(case.id, model.segment(image, SENSITIVITY), truth)
            agreed = [row for row in rows if row.get("kind", "nodule") == "nodule" and int(row["readers"]) >= 3]
            lesions = [m for m in marks.lesions if case.id not in seen and any(is_at(m, row, image) for row in agreed)]
            false = [m for m in marks.false or () if not any(is_at(m, row, image) for row in rows)]
            possible = len(model.segment(image).near_misses)
            yield Scan(case, ScanMarks(case.id, lesions, false), image.geometry.spacing.prod(), possible)


def crops(model: Segmenter, data: Path) -> Iterator[Scan]:
    for case in nodules(data):
        image, truth = case.read()
        marks = ScanMarks.of(case.patient, model.segment(image, SENSITIVITY), truth)
        # A nodule's mask may be in pieces, and is found if one of them is.
        lesion = max(marks.lesions, key=lambda mark: (mark.confidence, mark.voxels.values.sum()))
        yield Scan(case, ScanMarks(case.patient, [lesion], None), image.geometry.spacing.prod())


def in_phantom(model: Segmenter, data: Path) -> str:
    image, rows = (
        read_image(data / "phantom_scan/lung-phantom.nii.gz"),
        listed(data / "phantom_scan/lesions.csv", "lung-phantom"),
    )
    truth = Mask.empty(image.geometry)
    truth.voxels[tuple([int(row[axis]) for row in rows] for axis in "kji")] = True
    marks = ScanMarks.of("", model.segment(image), truth)
    return (
        f"{sum(mark.confidence > 0 for mark in marks.lesions)} of {len(rows)}, and {len(marks.false or ())} other marks"
    )


def sheet(scans: list[Scan], path: Path) -> None:
    """The surest false marks above, and the least sure lesions below."""
    false = sorted(((s, m) for s in scans for m in s.marks.false or ()), key=lambda pair: -pair[1].confidence)
    missed = sorted(((s, m) for s in scans for m in s.marks.lesions), key=lambda pair: pair[1].confidence)
    figure = Figure((18, 13), layout="constrained")
    panels = iter(figure.subplots(2 * ON_SHEET // 6, 6).ravel())
    for kind, pairs in (("false", false), ("lesion", missed)):
        for (scan, mark), axes in zip(pairs[:ON_SHEET], panels, strict=False):
            mask = Mask.empty((image := scan.case.read()[0]).geometry)
            mask.voxels[mark.voxels.window] = mark.voxels.values
            pictures = close_up(image, mask, measure(image, mask)[0])
            axes.imshow(np.hstack([cv2.resize(picture, (256, 256)) for picture in pictures]))
            axes.set_title(f"{kind} {mark.confidence:.2f}, {scan.diameter_mm(mark):.0f} mm\n{scan.case.id}", fontsize=9)
    for axes in figure.axes:
        axes.set_axis_off()
    figure.savefig(path, dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("data", type=Path, help="the folder that holds the unpacked data sets")
    parser.add_argument("--weights", type=Path, default=SHIPPED / "wi_unetpp")
    parser.add_argument("--sheet", type=Path, help="a picture of the surest false marks and the misses")
    options = parser.parse_args()
    model = catalogue.load(options.weights)
    whole, cropped = (
        list(whole_scans(model, options.data, Card.read(options.weights))),
        list(crops(model, options.data)),
    )
    sets = {
        "crops": [*(replace(s.marks, lesions=()) for s in whole), *(s.marks for s in cropped)],
        "whole scans": [s.marks for s in whole],
    }
    header = [f"Of {sum(len(s.lesions) for s in own)} in {name}" for name, own in sets.items()]
    table(
        [f"False marks a scan, in {len(whole)}", "`--sensitivity`", *header],
        (
            [
                f"{at[0].false_marks_a_scan:g}",
                f"{at[0].sensitivity:.2f}",
                *(f"{p.found:.3f} ({p.low:.2f} to {p.high:.2f})" for p in at),
            ]
            for at in zip(*map(froc, sets.values()), strict=True)
        ),
    )
    threshold = 1 - DEFAULT_SENSITIVITY
    sizes = [s.diameter_mm(m) for s in whole for m in s.marks.false or () if m.confidence >= threshold]
    found = {name: [m.confidence >= threshold for s in own for m in s.lesions] for name, own in sets.items()}
    rows = [
        *([f"Found in {name}", f"{sum(own)} of {len(own)}"] for name, own in found.items()),
        ["False marks a scan", f"{len(sizes) / len(whole):.1f}"],
        [f"False marks of {LARGE_MM:g} mm or more, in all", sum(size >= LARGE_MM for size in sizes)],
        ["Possible lesions a scan", f"{np.mean([scan.possible for scan in whole]):.1f}"],
        ["Found in the real phantom", in_phantom(model, options.data)],
    ]
    table(["At the default sensitivity", ""], rows)
    if options.sheet:
        sheet([*whole, *cropped], options.sheet)


if __name__ == "__main__":
    main()
