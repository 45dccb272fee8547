"""The BRN paper's table: ``python -m benchmarks.papers.brn DATA``."""

import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import torch

from benchmarks.common import table
from benchmarks.papers import decoders, trial
from benchmarks.ultrasound import global_alone
from lungseg_app.commands.simulate import simulate_ultrasound
from lungseg_app.evaluation.metrics import score
from lungseg_app.evaluation.summary import CaseScores, summarise
from lungseg_app.imaging import Image, Mask
from lungseg_app.imaging.components import dice
from lungseg_app.labelling.datasets import read_dataset
from lungseg_app.models.examples import Group
from lungseg_app.models.subpleural.segmenter import SubpleuralSegmenter
from lungseg_app.training.preparing import prepare

BASELINES = {"FCN": decoders.FCN, "U-Net": decoders.UNet, "PSP": decoders.PSP, "Amulet": decoders.Amulet}
RATIOS = ("dice", "accuracy", "sensitivity", "specificity", "precision", "matthews", "jaccard")
# VGG has no batch normalisation, and diverges at the ResNet's rate.
RATES = {"resnet18": 2e-3, "vgg16": 5e-4}
Method = Callable[[Image], Mask]


def new_model(encoder: str = "resnet18") -> SubpleuralSegmenter:
    return SubpleuralSegmenter(SubpleuralSegmenter.variants[encoder])


def variants(groups: Sequence[Group], steps: int, seed: int) -> Iterator[tuple[str, Method]]:
    torch.manual_seed(seed)
    for name, kind in BASELINES.items():
        model = new_model()
        model.networks["global"].module = network = kind()
        network.encoder.load_imagenet()
        trial.train(model, "global", groups, steps, RATES["resnet18"], seed)
        yield name, partial(global_alone, model)
    for encoder, suffix in (("resnet18", ""), ("vgg16", ", VGG-16")):
        model = new_model(encoder)
        for stage in model.networks:
            model.prepare_from_scratch(stage)
            trial.train(model, stage, groups, steps, RATES[encoder], seed)
        yield f"Global BRN{suffix}", partial(global_alone, model)
        yield f"Dual-stage BRN{suffix}", lambda image, model=model: model.segment(image).mask


def with_lesion(folder: Path) -> list[tuple[Image, Mask]]:
    return [pair for case in read_dataset(folder).cases if (pair := case.read())[1].voxels.any()]


def figures(method: Method, cases: Sequence[tuple[Image, Mask]], unit: str) -> list[float]:
    """The nine metrics, then the processor's milliseconds a frame."""
    method(cases[0][0])
    began = time.process_time()
    masks = [method(image) for image, _ in cases]
    milliseconds = 1000 * (time.process_time() - began) / len(cases)
    scores = (score(mask, truth, image.modality) for mask, (image, truth) in zip(masks, cases, strict=True))
    metrics = summarise([CaseScores("", "", each) for each in scores])["metrics"]
    names = (*RATIOS, f"assd_{unit}", f"mssd_{unit}")
    return [*(metrics[name]["mean"] if name in metrics else np.nan for name in names), milliseconds]


def typical_and_worst(methods: dict[str, Method], cases: Sequence[tuple[Image, Mask]]) -> list[trial.Case]:
    results = [{name: method(image).voxels[0] for name, method in methods.items()} for image, _ in cases]
    order = np.argsort(
        [dice(r["Dual-stage BRN"], truth.voxels[0]) for r, (_, truth) in zip(results, cases, strict=True)]
    )
    chosen = {"typical": order[len(order) // 2], "poor": order[len(order) // 6], "worst": order[0]}
    return [(cases[n][0].voxels[0], cases[n][1].voxels[0], results[n], caption) for caption, n in chosen.items()]


def main() -> None:
    options = trial.arguments("breast", "lung")
    breast = options.data / "breast_lesions_train"
    with tempfile.TemporaryDirectory() as folder:
        simulated, unseen = Path(folder, "simulated"), Path(folder, "unseen")
        simulate_ultrasound(simulated, "", 1, 1200, 1, 288, breast, None)
        simulate_ultrasound(unseen, "", 9000, 40, 1, 288, None, None)
        trials = {
            "breast": ("Breast", breast, options.data / "breast_lesions_val", "mm"),
            "lung": ("Real lung, after simulator training", simulated, options.data / "lung_lesions_val", "px"),
        }
        for title, training, test, unit in map(trials.get, options.only):
            groups, _ = prepare(new_model(), [read_dataset(training)], Path(tempfile.mkdtemp(dir=folder)), len)
            cases, results = with_lesion(test), defaultdict(list)
            for seed in range(options.seeds):
                methods = dict(variants(groups, options.steps, seed))
                for name, method in methods.items():
                    results[name].append(figures(method, cases, unit))
            rows = []
            for name, by_seed in results.items():
                means = np.mean(by_seed, axis=0).tolist()
                first = trial.spread([each[0] for each in by_seed])
                rows.append([name, first, *means[1:7], *(f"{mean:.1f}" for mean in means[7:9]), f"{means[9]:.0f}"])
            table([title, *map(str.capitalize, RATIOS), f"ASSD {unit}", f"MSSD {unit}", "ms"], rows)
        if options.only[-1] == "lung":
            trial.sheet(typical_and_worst(methods, with_lesion(unseen)), options.pictures / "paper-brn.jpg")


if __name__ == "__main__":
    main()
