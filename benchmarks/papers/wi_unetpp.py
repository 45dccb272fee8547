"""The nodule paper's table: ``python -m benchmarks.papers.wi_unetpp DATA``. Each nodule is given by one click."""

import tempfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from monai.networks.nets import UNet
from torch import Tensor, nn

from benchmarks.common import table
from benchmarks.papers import trial
from lungseg_app.evaluation.metrics import Scores, score
from lungseg_app.evaluation.reader import prompted
from lungseg_app.imaging import Image, Mask, Modality
from lungseg_app.imaging.components import bounds, start, widened
from lungseg_app.labelling.datasets import read_dataset
from lungseg_app.models.nodule.enhancement import lung_window
from lungseg_app.models.nodule.segmenter import NoduleSegmenter
from lungseg_app.simulators.ct import scanner
from lungseg_app.simulators.ct.chest import Chest, Design
from lungseg_app.training.dataset import Dataset, Labelled
from lungseg_app.training.preparing import prepare
from lungseg_app.training.trainer import SCRATCH_RATE

FULL = "WI-U-Net++"
VARIANTS = ("U-Net", "U-Net++", "U-Net++, weighted", FULL, f"{FULL}, no CLAHE or Kirsch", f"{FULL}, 2-D")
DESIGN = Design(length_mm=40)


@dataclass(frozen=True)
class Nodule:
    kind: str
    image: Image
    truth: Mask


class Nothing(nn.Module):
    def forward(self, features: Tensor) -> Tensor:
        return torch.zeros_like(features[:, :1])


def new_model(variant: str) -> NoduleSegmenter:
    """All but MONAI's U-Net are our network with parts taken out."""
    settings = NoduleSegmenter.variants["3d"]
    model = NoduleSegmenter(settings | {"outliner": settings["outliner"] | {"dims": 3 - variant.endswith("2-D")}})
    outliner = model.networks["outliner"]
    network = outliner.module
    if variant == "U-Net":
        channels, widths = outliner.shape[0], model.settings["outliner"]["widths"]
        outliner.module = UNet(3, channels, 1, widths, (2, 2, 2, 2), num_res_units=2, norm="batch")
    if variant.startswith("U-Net++"):
        network.detail = Nothing()
    if variant == "U-Net++":
        network.head_scores = nn.Parameter(torch.zeros(4), requires_grad=False)
    if variant.endswith("Kirsch"):
        kept = torch.ones(1, outliner.shape[0], 1, 1, 1).index_fill(1, torch.tensor([1, 2]), 0)
        network.register_forward_pre_hook(lambda _, inputs: inputs[0] * kept.to(inputs[0].device))
    return model


def scans(layout: int, protocols: Sequence[scanner.Protocol]) -> tuple[Chest, list[tuple[Image, Mask]]]:
    rng = np.random.default_rng((8000, layout))
    chest = Chest(DESIGN, rng)
    return chest, [chest.scanned(protocol, rng) for protocol in protocols]


def nodules_of(chest: Chest, image: Image) -> Iterator[Nodule]:
    for nodule in chest.nodules:
        window, share = nodule.fractions(DESIGN.spacing, DESIGN.shape)
        truth = np.zeros(DESIGN.shape, bool)
        truth[window] = share >= 0.5
        window = widened(window, 24, DESIGN.shape)
        geometry = image.geometry.moved_to(start(window), truth[window].shape)
        yield Nodule(
            f"type {nodule.type}", Image(image.voxels[window], geometry, Modality.CT), Mask(truth[window], geometry)
        )


def phantom() -> tuple[Dataset, dict[str, list[Nodule]]]:
    """One layout is trained on, as in the paper. Its split tests the same nodules, here in another scan."""
    chest, (*training, test) = scans(0, [scanner.Protocol(*p) for p in ((80, 40), (140, 10), (120, 30), (100, 22))])
    other, [unseen] = scans(1, [scanner.Protocol(100, 22)])
    dataset = Dataset("phantom", [Labelled(str(n), "", lambda pair=pair: pair) for n, pair in enumerate(training)])
    return dataset, {
        "Phantom, nodules seen in training": list(nodules_of(chest, test[0])),
        "Phantom, another layout": list(nodules_of(other, unseen[0])),
    }


def lidc(data: Path) -> tuple[Dataset, dict[str, list[Nodule]]]:
    cases = read_dataset(data / "nodule_crops_val", "target").where("readers>=3").cases
    nodules = [Nodule("solid" if float(c.columns["texture"]) >= 4 else "subsolid", *c.read()) for c in cases]
    return read_dataset(data / "nodule_crops_train"), {"LIDC-IDRI": nodules}


def row(name: str, by_seed: list[list[Scores]], kinds: np.ndarray) -> list[object]:
    shares = np.array([[(s.jaccard, s.false_positive_share, s.false_negative_share) for s in each] for each in by_seed])
    cells: list[object] = [name]
    for kind in np.unique(kinds):
        means = shares[:, kinds == kind].mean(axis=1)
        cells += [trial.spread(means[:, 0]), *means[:, 1:].mean(axis=0).tolist()]
    return cells


def typical_and_worst(nodules: Sequence[Nodule], masks: dict[str, list[Mask]]) -> Iterator[trial.Case]:
    overlaps = [score(mask, n.truth, Modality.CT).jaccard for mask, n in zip(masks[FULL], nodules, strict=True)]
    for kind in ("type A", "type B"):
        order = [n for n in np.argsort(overlaps) if nodules[n].kind == kind]
        for caption, n in (("typical", order[len(order) // 2]), ("worst", order[0])):
            truth = nodules[n].truth.voxels
            at = (truth.sum(axis=(1, 2)).argmax(), *widened(bounds(truth), 7, truth.shape)[1:])
            results = {name: own[n].voxels[at] for name, own in masks.items()}
            yield lung_window(nodules[n].image.voxels[at]), truth[at], results, f"{kind}, {caption}"


def main() -> None:
    options = trial.arguments("phantom", "lidc")
    for dataset, tests in (phantom() if part == "phantom" else lidc(options.data) for part in options.only):
        results: dict[str, dict[str, list[list[Scores]]]] = {title: defaultdict(list) for title in tests}
        masks: dict[str, list[Mask]] = {}
        with tempfile.TemporaryDirectory() as folder:
            groups, _ = prepare(new_model(FULL), [dataset], Path(folder), len)
            for variant, seed in ((variant, seed) for variant in VARIANTS for seed in range(options.seeds)):
                torch.manual_seed(seed)
                model = new_model(variant)
                # Nothing is to be found here, so there are no false marks to learn from.
                model.candidates = lambda *_, **__: []
                trial.train(model, "outliner", groups, options.steps, SCRATCH_RATE, seed)
                for title, nodules in tests.items():
                    masks[variant] = [prompted(model, nodule.image, nodule.truth, 1) for nodule in nodules]
                    pairs = zip(masks[variant], nodules, strict=True)
                    results[title][variant].append([score(mask, n.truth, Modality.CT) for mask, n in pairs])
        for title, nodules in tests.items():
            kinds = np.array([nodule.kind for nodule in nodules])
            header = [name for kind in np.unique(kinds) for name in (f"IoU, {kind}", "FP", "FN")]
            table([title, *header], (row(name, by_seed, kinds) for name, by_seed in results[title].items()))
        if dataset.name == "phantom":
            trial.sheet(list(typical_and_worst(nodules, masks)), options.pictures / "paper-wi-unetpp.jpg")


if __name__ == "__main__":
    main()
