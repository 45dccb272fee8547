"""How soon ``review`` serves spoiled labels: ``python -m benchmarks.review DATA``. One label in ten is spoiled."""

import argparse
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

import numpy as np
from scipy import ndimage

from benchmarks.common import table
from lungseg_app.evaluation.label_quality import label_quality
from lungseg_app.imaging import Mask
from lungseg_app.imaging.components import bounds, size
from lungseg_app.labelling.datasets import read_dataset
from lungseg_app.labelling.live_models import LiveModels

SEEDS = 5


def _width(mask: np.ndarray) -> int:
    return int(size(bounds(mask))[1:].min())


def _shifted(mask: np.ndarray, share: float, rng: np.random.Generator) -> np.ndarray:
    angle = rng.uniform(0, 2 * np.pi)
    steps = share * size(bounds(mask))[1:] * (np.sin(angle), np.cos(angle))
    return np.roll(mask, np.rint(steps).astype(int), (1, 2))


def _filtered(extreme: Callable[..., np.ndarray], mask: np.ndarray, share: float) -> np.ndarray:
    return extreme(mask, (1, *[2 * max(1, round(share * _width(mask))) + 1] * 2))


SPOILS: dict[str, Callable[[np.ndarray, np.random.Generator], np.ndarray]] = {
    "left empty": lambda mask, _: np.zeros_like(mask),
    "shifted by half its width": lambda mask, rng: _shifted(mask, 0.5, rng),
    "drawn beside the lesion": lambda mask, rng: _shifted(mask, 1.3, rng),
    "a false lesion added": lambda mask, rng: mask | _shifted(mask, 1.6, rng),
    "a third too wide on each side": lambda mask, _: _filtered(ndimage.maximum_filter, mask, 0.33),
    "a fifth too narrow on each side": lambda mask, _: _filtered(ndimage.minimum_filter, mask, 0.2),
}


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("data", type=Path, help="the folder that holds the unpacked data sets")
    data, rows = parser.parse_args().data, []
    for pack in ("nodule_crops_val", "breast_lesions_val"):
        cases = [case.read() for case in read_dataset(data / pack).cases]
        model = LiveModels.for_command(data).suited_to(cases[0][0].modality).segmenter
        proposals = [model.segment(image) for image, _ in cases]
        clean = np.array(
            [label_quality(model, *case, proposal) for case, proposal in zip(cases, proposals, strict=True)]
        )
        with_lesion, caught = [n for n, (_, truth) in enumerate(cases) if truth.voxels.any()], defaultdict(list)
        for seed in range(SEEDS):
            rng, scores = np.random.default_rng(seed), clean.copy()
            chosen = rng.choice(with_lesion, round(len(cases) / 10), replace=False)
            kinds = dict(zip(chosen, np.resize(rng.permutation(list(SPOILS)), len(chosen)), strict=True))
            for n, kind in kinds.items():
                image, truth = cases[n]
                scores[n] = label_quality(
                    model, image, Mask(SPOILS[kind](truth.voxels, rng), truth.geometry), proposals[n]
                )
            served = np.argsort(scores)[: round(len(cases) / 5)]
            for n, kind in kinds.items():
                for key in ("all", kind):
                    caught[key].append(n in served)
        rows.append([float(np.mean(caught[key])) for key in ("all", *SPOILS)])
    table(
        ["Spoiled labels among the first fifth served", "Nodule crops", "Breast"],
        zip(("all", *SPOILS), *rows, strict=True),
    )


if __name__ == "__main__":
    main()
