"""Accuracy of the ultrasound model: ``python -m benchmarks.ultrasound DATA``."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import cast

import cv2
import numpy as np
from skimage import data as pictures

from benchmarks.common import run, table
from lungseg_app.evaluation.metrics import score
from lungseg_app.evaluation.reader import prompted
from lungseg_app.evaluation.summary import CaseScores, summarise
from lungseg_app.imaging import Geometry, Image, Mask
from lungseg_app.imaging.components import bounds, dice, middle, parts, size, whole
from lungseg_app.imaging.files import read_image
from lungseg_app.imaging.sector import Sector
from lungseg_app.labelling.datasets import read_dataset
from lungseg_app.measurements import measure
from lungseg_app.models.model import Segmenter
from lungseg_app.models.nodule.enhancement import lung_window
from lungseg_app.models.outlining import Crop
from lungseg_app.models.regions import Patch
from lungseg_app.models.subpleural.anatomy import pleural_line, shipped_anatomy
from lungseg_app.models.subpleural.proposing import HALF
from lungseg_app.models.subpleural.segmenter import SubpleuralSegmenter
from lungseg_app.simulators.ultrasound.difficult import DifficultScene
from lungseg_app.simulators.ultrasound.scene import Part
from lungseg_app.simulators.ultrasound.screen import dress
from lungseg_app.simulators.ultrasound.simulator import Simulator
from lungseg_app.store.folder import discover
from lungseg_app.training.dataset import Labelled

Method = Callable[[Image, Mask], Mask]
HEADER = ("Dice over patients", "Dice over frames", "Lesions found", "False marks")
CROP_SCALES = (0.8, 1.0, 1.25, 1.6)
PICTURES = (
    *("astronaut", "brick", "camera", "cell", "chelsea", "clock", "coffee", "coins", "grass", "gravel"),
    *("hubble_deep_field", "immunohistochemistry", "moon", "page", "retina", "rocket", "text"),
)


def row(method: Method, cases: Sequence[Labelled]) -> list[object]:
    results = []
    for case in cases:
        image, truth = case.read()
        results.append(CaseScores(case.id, case.patient, score(method(image, truth), truth, image.modality)))
    total = summarise(results)
    found = f"{total['found']} of {total['lesions']}"
    return [total["dice_over_patients"], total["metrics"]["dice"]["mean"], found, total["false_marks"]]


def global_alone(model: Segmenter, image: Image) -> Mask:
    sector, mask = Sector.of(image), Mask.empty(image.geometry)
    [heat] = cast(SubpleuralSegmenter, model).proposing(image).maps
    mask.voxels[0][sector.window] = (cv2.resize(heat, sector.inside.shape[::-1]) > HALF) & sector.inside
    return mask


def _unprompted(model: Segmenter) -> dict[str, Method]:
    return {
        "unprompted, global stage alone": lambda image, _: global_alone(model, image),
        "unprompted": lambda image, _: model.segment(image).mask,
    }


def close_up(case: Labelled) -> Labelled:
    """Cut so that the lesions fill about a third of the picture."""

    def read() -> tuple[Image, Mask]:
        image, truth = case.read()
        margins = [(part, (part.stop - part.start) // 4) for part in bounds(truth.voxels[0])]
        window = (slice(None), *(slice(max(0, part.start - margin), part.stop + margin) for part, margin in margins))
        geometry = Geometry.of_frames(truth.voxels[window].shape, None)
        return Image(image.voxels[window], geometry, image.modality), Mask(truth.voxels[window], geometry)

    return replace(case, read=read)


def healthy(data: Path) -> dict[str, Sequence[Labelled]]:
    return {
        "Healthy lung frames marked": read_dataset(data / "lung_normal_val").cases,
        "Healthy liver frames marked": read_dataset(data / "liver_masses_val").where("finding=normal").cases,
    }


def marked(method: Callable[[Image], Mask], cases: Sequence[Labelled]) -> str:
    return f"{sum(method(case.read()[0]).voxels.any() for case in cases)} of {len(cases)}"


def lung(model: Segmenter, data: Path) -> None:
    """Real consolidations, against model-labelled masks; and healthy lung and liver."""
    cases = read_dataset(data / "lung_lesions_val").cases
    methods = _unprompted(model) | {
        "1 click a lesion": lambda image, truth: prompted(model, image, truth, 1),
        "3 clicks": lambda image, truth: prompted(model, image, truth, 3),
        "tight box": lambda image, truth: prompted(model, image, truth, box=0),
        "box widened by 20 % a side": lambda image, truth: prompted(model, image, truth, box=0.2),
    }
    rows = [[name, *row(method, cases)] for name, method in methods.items()]
    rows.append(["unprompted, cut to close-ups", *row(methods["unprompted"], list(map(close_up, cases)))])
    table(["Prompt", *HEADER], rows)
    for name, own in healthy(data).items():
        print(f"{name}: {marked(lambda image: model.segment(image).mask, own)}")


def real_clips(model: Segmenter, data: Path) -> None:
    """They have no masks, only their sources' word for what they show."""
    results: dict[str, list[bool]] = {}
    for source in discover(data / "lung_clips_val").sources:
        results.setdefault(source.row.columns["finding"], []).append(model.segment(source.read()).mask.voxels.any())
    table(["Real clips", "Marked"], ([name, f"{sum(own)} of {len(own)}"] for name, own in results.items()))


def anatomy(_model: Segmenter, _data: Path) -> None:
    """Of the shipped weights. Dice over all pixels of 200 difficult simulated frames; no real frame has such labels."""
    found: dict[Part, list[tuple[np.ndarray, np.ndarray]]] = {part: [] for part in Part if part}
    for seed in range(200):
        clip = Simulator(scene=DifficultScene).clip((9200, seed))
        sector = Sector.of(image := clip.labelled()[0])
        truth, maps = clip.parts[0][sector.window] * sector.inside, shipped_anatomy().maps(image, 0)
        for part, own in found.items():
            heat = cv2.resize(maps[part.name.lower()], truth.shape[::-1])
            own.append((heat[truth > 0] > 0.5, truth[truth > 0] == part))
    dices = (dice(*map(np.concatenate, zip(*own, strict=True))) for own in found.values())
    table([part.name.capitalize() for part in found], [dices])


def pleura(_model: Segmenter, data: Path) -> None:
    """Real lesions lie against the pleura, so the line that is found should run along the top of their masks."""
    gaps, contacts = [], []
    for image, truth in (case.read() for case in read_dataset(data / "lung_lesions_val").cases):
        lesions, line = measure(image, truth), pleural_line(image, 0)
        contacts += [lesion.row()["pleural_contact"] for lesion in lesions]
        for lesion in lesions if len(line) else ():
            top = truth.voxels[0, :, lesion.i].argmax()
            gaps.append(abs(np.interp(lesion.i, line[:, 1], line[:, 0]) - top) / len(Sector.of(image).inside))
    counts = [len(contacts), len(contacts) - contacts.count(None), sum(map(bool, contacts))]
    header = ["Lesions", "With a line near", "Touching it", "Median gap, of the scan's height"]
    table(header, [[*counts, f"{np.median(gaps):.1%}"]])


def warnings(_model: Segmenter, data: Path) -> None:
    """Of the shipped weights. The photographs and the like come with scikit-image."""

    def pack(name: str) -> Iterator[Image]:
        return (source.read() for source in discover(data / name).sources)

    slices = (255 * lung_window(scan.voxels[n]) for scan in pack("chest_scans_val") for n in range(10, 100, 20))
    kinds = {
        "Lung frames": chain(pack("lung_lesions_val"), pack("lung_normal_val")),
        "Close-ups of lung lesions": (
            close_up(case).read()[0] for case in read_dataset(data / "lung_lesions_val").cases
        ),
        "Lung clips": pack("lung_clips_val"),
        "Liver": pack("liver_masses_val"),
        "Breast": pack("breast_lesions_val"),
        "Scanners' test files, of other organs": map(read_image, sorted((data / "scanner_dicom/ultrasound").iterdir())),
        "CT slices": (Image.of_frames([each.astype(np.uint8)]) for each in slices),
        "Photographs, micrographs and pages": (Image.of_frames([getattr(pictures, name)()]) for name in PICTURES),
    }
    warned = {name: [bool(shipped_anatomy().warning(image)) for image in own] for name, own in kinds.items()}
    table(["Real pictures", "Warned about"], ([name, f"{sum(own)} of {len(own)}"] for name, own in warned.items()))


def _in_crops(model: SubpleuralSegmenter, pairs: Iterable[tuple[Image, Mask]]) -> list[str]:
    framing, results = model.outliner.framing, []
    for image, truth in pairs:
        frame, lesions, _ = next(model.examples(image, truth))
        for window, part in parts(lesions):
            wanted, sides = (
                Patch(window, part).within(whole(lesions.shape)),
                framing.sides(size(window) * frame.spacing),
            )
            crops = [Crop(frame, framing.region(middle(window), scale * sides, frame.spacing)) for scale in CROP_SCALES]
            masks = [outline.mask.within(whole(lesions.shape)) for outline in model.outliner.look(crops, careful=True)]
            results.append([(mask.sum() / wanted.sum(), dice(mask, wanted)) for mask in masks])
    return [f"{np.median(areas):.2f} ({dices.mean():.2f})" for areas, dices in np.moveaxis(results, 0, -1)]


def overshoot(model: Segmenter, data: Path) -> None:
    """The local stage alone, in crops centred on the true lesion: its median area over the true one, and its Dice."""
    kinds = {
        "real": [case.read() for case in read_dataset(data / "lung_lesions_val").cases],
        "simulated": [Simulator().clip((9400, seed), lesions=1, view="cropped").labelled() for seed in range(60)],
    }
    rows = ([name, *_in_crops(cast(SubpleuralSegmenter, model), pairs)] for name, pairs in kinds.items())
    table(["Crop over the fitting one", *map(str, CROP_SCALES)], rows)


def breast(model: Segmenter, data: Path) -> None:
    """The breast frames that hold a lesion."""
    cases = [case for case in read_dataset(data / "breast_lesions_val").cases if case.read()[1].voxels.any()]
    table(["Breast", *HEADER], ([name, *row(method, cases)] for name, method in _unprompted(model).items()))


def screens(model: Segmenter, data: Path) -> None:
    """Each real frame is set into a made-up screen, and its mask compared with that of the frame alone."""
    agreements, outside = [], 0
    for number, case in enumerate(read_dataset(data / "lung_lesions_val").cases):
        image, _ = case.read()
        height, width = image.voxels.shape[1:]
        window = (slice(None), slice(height // 4, height // 4 + height), slice(width // 2, width // 2 + width))
        canvas = np.zeros((1, 3 * height // 2, 2 * width), np.uint8)
        canvas[window] = image.voxels
        shown = dress(canvas[0], np.zeros(canvas.shape[1:], bool), True, np.random.default_rng(number))
        mask = model.segment(Image.of_frames([shown])).mask.voxels
        agreements.append(dice(mask[window], model.segment(image).mask.voxels))
        outside += mask.sum() > mask[window].sum() + height
    header = ["Frames", "Mean Dice", "Median Dice", "Marked beyond the frame"]
    table(header, [[len(agreements), float(np.mean(agreements)), float(np.median(agreements)), outside]])


def clips(model: Segmenter, _data: Path) -> None:
    """Simulated clips of 20 frames. Steadiness is the Dice between each mask and the next."""
    results: dict[str, list[tuple[float, float]]] = {}
    for seed in range(12):
        clip = Simulator().clip((9000, seed), frames=20, lesions=1)
        image = Image.of_frames(clip.frames)
        masks = {
            "truth": clip.masks,
            "frame by frame": np.concatenate([model.segment(Image.of_frames([f])).mask.voxels for f in image.voxels]),
            "as a clip": model.segment(image).mask.voxels,
            "one click on one frame": prompted(model, image, Mask(clip.masks, image.geometry), 1).voxels,
        }
        for name, mask in masks.items():
            results.setdefault(name, []).append(
                (dice(mask, clip.masks), np.mean(list(map(dice, mask, mask[1:], strict=False))))
            )
    table(["Clips", "Dice", "Steadiness"], ([name, *np.mean(rows, axis=0).tolist()] for name, rows in results.items()))


if __name__ == "__main__":
    run("brn", (lung, real_clips, breast, screens, clips, anatomy, pleura, warnings, overshoot))
