"""Lesions' figures against phantoms and readers, and carried labels: ``python -m benchmarks.measuring DATA``."""

import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
from scipy import ndimage
from scipy.stats import spearmanr

from benchmarks.common import run, table
from lungseg_app.errors import InputError
from lungseg_app.imaging import Image, Mask
from lungseg_app.imaging.components import block, bounds, dice, parts, size, start, whole, widened
from lungseg_app.labelling.carrying import carry
from lungseg_app.labelling.datasets import read_dataset
from lungseg_app.measurements import ct, measure
from lungseg_app.models.model import Segmenter
from lungseg_app.models.regions import Patch
from lungseg_app.simulators.ct.chest import Chest, Design
from lungseg_app.simulators.ct.scanner import Protocol
from tests.support.images import rescanned

PROTOCOLS = (Protocol(120, 10), Protocol(100, 24), Protocol(80, 40))
TEXTURES = {"ground-glass": (0, 2.5), "part-solid": (2.5, 4), "solid": (4, 6)}


def phantoms(model: Segmenter, _data: Path) -> None:
    """The model's own masks, on layouts that nothing was tuned to."""
    rows = []
    for slice_mm in (0.625, 1.25, 2.5):
        errors, types = [], []
        for layout, protocol in enumerate(PROTOCOLS):
            rng = np.random.default_rng((9100, layout))
            image, _, nodules = rescanned(Chest(Design(slice_mm=slice_mm, length_mm=45), rng), rng, protocol)
            lesions = [lesion.row() for lesion in measure(image, model.segment(image).mask)]
            for nodule in (nodule for nodule in nodules if nodule.diameter_mm >= 4):
                gaps = [np.linalg.norm(nodule.centre_mm - [row[axis] for axis in "zyx"]) for row in lesions]
                row = lesions[np.argmin(gaps)] if min(gaps) < nodule.diameter_mm / 2 else {}
                types.append(row.get("shape") == ("regular" if nodule.type == "A" else "irregular"))
                if nodule.diameter_mm >= 5:
                    errors.append([row.get(key, 0) / nodule.volume_mm3 - 1 for key in ("volume", "mask_volume")])
        off = 100 * np.abs(errors)
        rows.append(
            [
                f"{slice_mm} mm",
                f"{(off[:, 0] < 5).sum()} of {len(off)}",
                *(f"{e:.1f} %" for e in (off[:, 0].max(), *off.mean(axis=0))),
                f"{sum(types)} of {len(types)}",
            ]
        )
    table(
        [
            "Slices",
            "Volume within 5 %, from 5 mm",
            "Largest error",
            "Mean error",
            "Mean error of the mask alone",
            "Type right, from 4 mm",
        ],
        rows,
    )


def brushed(nodule: np.ndarray) -> dict[str, np.ndarray]:
    """A nodule's mask after each of six edits."""
    widest, cross = nodule.sum(axis=(1, 2)).argmax(), ndimage.generate_binary_structure(2, 1)[None]
    slices, rows, columns = np.ogrid[whole(nodule.shape)]
    row = int(np.argwhere(nodule[widest])[:, 0].mean())
    dab = np.hypot(rows - row, columns - np.flatnonzero(nodule[widest, row])[-1]) <= 2.5
    rim = ndimage.binary_dilation(nodule, cross) & ~ndimage.binary_erosion(nodule, cross)
    strokes = {
        "a rim in one slice": rim & (slices == widest),
        "a rim in all slices": rim,
        "a dab": dab & (slices == widest),
    }
    painted = {f"Paint {name}": nodule | stroke for name, stroke in strokes.items()}
    return painted | {f"Erase {name}": nodule & ~stroke for name, stroke in strokes.items()}


def responses(image: Image, proposal: Mask) -> Iterator[tuple[str, float]]:
    """For each edit of each solid nodule from 5 mm, the change in its volume over the change in its mask's."""

    def measured(voxels: np.ndarray) -> tuple[float, ct.Figures]:
        inner = bounds(voxels)
        lesion = block(start(around) + start(inner), size(inner)), voxels[inner]
        return ct.volume_of(image, *lesion), ct.describe(image, *lesion)

    for window, part in parts(proposal.voxels):
        around = widened(window, 3, proposal.voxels.shape)
        nodule = Patch(window, part).within(around)
        volume, figures = measured(nodule)
        if figures.texture == "solid" and volume >= np.pi / 6 * 5**3:
            for name, edited in brushed(nodule).items():
                new_volume, new = measured(edited)
                yield name, (new_volume - volume) / (new.mask_volume - figures.mask_volume)


def brush(model: Segmenter, data: Path) -> None:
    """How much of an edit of the model's own masks reaches the volume: the median, and the share from 80 to 120 %."""
    sources: dict[str, Iterable[Image]] = {}
    for slice_mm in (0.625, 1.25, 2.5):
        rng = np.random.default_rng(9100)
        chest = Chest(Design(slice_mm=slice_mm, length_mm=45), rng)
        sources[f"Phantom, {slice_mm} mm"] = [rescanned(chest, rng, PROTOCOLS[1])[0]]
    sources["Real nodules"] = (case.read()[0] for case in read_dataset(data / "nodule_crops_val").cases)
    cells: dict[str, list[str]] = defaultdict(list)
    for images in sources.values():
        found = defaultdict(list)
        for image in images:
            for name, response in responses(image, model.segment(image).mask):
                found[name].append(response)
        for name, values in found.items():
            near = np.count_nonzero(np.abs(np.subtract(values, 1)) <= 0.2)
            cells[name].append(f"{100 * np.median(values):.0f} %, {near} of {len(values)}")
    table(["Median response, and those from 80 to 120 %", *sources], ([name, *row] for name, row in cells.items()))


def readers(_model: Segmenter, data: Path) -> None:
    """On the readers' own masks. Their ratings are means on scales of 1 to 5."""
    cases = read_dataset(data / "nodule_crops_val", "target").where("readers>=3").cases
    rows = [measure(*case.read())[0].row() for case in cases]
    ratings = {name: np.array([float(case.columns[name]) for case in cases]) for name in ("texture", "malignancy")}
    table(
        [f"Spearman's rho, {len(cases)} nodules", "Texture rating", "Malignancy rating"],
        (
            [f"`{name}`", *(f"{spearmanr([row[name] for row in rows], rating)[0]:.2f}" for rating in ratings.values())]
            for name in ("attenuation", "volume", "mean_diameter", "sphericity", "roughness")
        ),
    )
    called = np.array([row["texture"] for row in rows])
    table(
        ["Readers' texture", *(f"Called {name}" for name in TEXTURES)],
        (
            [
                name,
                *(
                    int(((low <= ratings["texture"]) & (ratings["texture"] < high) & (called == n)).sum())
                    for n in TEXTURES
                ),
            ]
            for name, (low, high) in TEXTURES.items()
        ),
    )


def carrying(model: Segmenter, _data: Path) -> None:
    """The paper's phantom at full size, shifted by 20 mm and turned by 5 degrees in random directions."""
    rng, design, rows = np.random.default_rng(9200), Design(), []
    chest = Chest(design, rng)
    source, label, _ = rescanned(chest, rng, Protocol(120, 20))
    lesions = measure(source, label)
    for protocol in PROTOCOLS:
        shift, degrees = (
            length * v / np.linalg.norm(v) for length, v in zip((20, 5), rng.standard_normal((2, 3)), strict=True)
        )
        target, truth, _ = rescanned(chest, rng, protocol, shift, degrees)
        began = time.perf_counter()
        carried = carry(source, label, lesions, target, model)
        seconds = f"{time.perf_counter() - began:.1f}"
        rows.append(
            [
                f"{protocol.kv} kV, noise {protocol.noise_index}",
                dice(carried.proposal.mask.voxels, truth.voxels),
                len(carried.numbers),
                seconds,
            ]
        )
    table(["Scan", "Dice", f"Nodules of {len(lesions)}", "Seconds"], rows)
    other = rescanned(Chest(design, rng), rng, PROTOCOLS[0])[0]
    try:
        print(f"Another phantom got {len(carry(source, label, lesions, other, model).numbers)} nodules")
    except InputError as error:
        print(f"Another phantom was left alone: {error}")


if __name__ == "__main__":
    run("wi_unetpp", (phantoms, brush, readers, carrying))
