"""Unlabelled cases to choose from, built from the ``_train`` packs, and the ``_val`` cases that score the result."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.learning.false_marks import painted
from benchmarks.learning.runs import Pair
from lungseg_app.imaging import Mask
from lungseg_app.labelling.datasets import read_dataset
from lungseg_app.simulators.ct.chest import Chest, Design
from lungseg_app.simulators.ct.scanner import NOISE_INDICES, VOLTAGES, Protocol
from lungseg_app.training.dataset import Labelled

# So many cases of a kind are scored, and a part of a pool is drawn from at most so many times its size.
SCORED, STOCK = 100, 3
NEAR_COPIES = 5
Family = Sequence[Labelled]


@dataclass(frozen=True)
class Pool:
    """Each part gives so many of its families of near copies. Each kind that is ``scored`` counts the same."""

    model: str
    parts: Sequence[tuple[int, Sequence[Family]]]
    scored: Sequence[Sequence[Labelled]]

    def drawn(self, rng: np.random.Generator) -> list[Labelled]:
        families = [part[n] for count, part in self.parts for n in rng.permutation(len(part[: STOCK * count]))[:count]]
        return _shuffled([case for family in families for case in family], rng)


def _shuffled(cases: Sequence[Labelled], rng: np.random.Generator | None = None) -> list[Labelled]:
    return [cases[n] for n in (rng or np.random.default_rng(0)).permutation(len(cases))]


def _pack(data: Path, name: str, has_lesion: bool | None = None) -> list[Labelled]:
    cases = read_dataset(data / name).cases
    return _shuffled([case for case in cases if has_lesion is None or case.read()[1].voxels.any() == has_lesion])


def _changed(case: Labelled, change: Callable[[Pair, np.random.Generator], Pair], seed: int) -> Labelled:
    name = f"{case.id}-{change.__name__}-{seed}"
    return replace(case, id=name, read=lambda: change(case.read(), np.random.default_rng(list(name.encode()))))


def _singly(cases: Sequence[Labelled]) -> list[Family]:
    return [[case] for case in cases]


def _next_frame(pair: Pair, rng: np.random.Generator) -> Pair:
    """The probe has moved a little, and the gain and the noise differ."""
    (image, label), shift = pair, rng.integers(-6, 7, 2)
    grey = np.roll(image.voxels, shift, (1, 2)) * rng.lognormal(0, 0.04) * rng.lognormal(0, 0.05, image.voxels.shape)
    moved = Mask(np.roll(label.voxels, shift, (1, 2)), label.geometry)
    return replace(image, voxels=grey.clip(0, 255).astype(np.uint8)), moved


def _with_near_copies(cases: Sequence[Labelled]) -> list[Family]:
    return [[case, *(_changed(case, _next_frame, n) for n in range(1, NEAR_COPIES))] for case in cases]


def balanced(model: str, pack: str, data: Path) -> Pool:
    return Pool(model, [(120, _singly(_pack(data, f"{pack}_train")))], [_pack(data, f"{pack}_val", True)[:SCORED]])


def clinic(data: Path) -> Pool:
    """Of 400 frames, 60 % are healthy, 35 % show a lesion of a known kind, and 5 % a liver mass."""
    packs = ("lung_normal", "breast_lesions", "liver_masses")
    train, val = (
        [
            _shuffled([case for pack in packs for case in _pack(data, f"{pack}_{side}", False)]),
            *(_pack(data, f"{pack}_{side}", True) for pack in packs[1:]),
        ]
        for side in ("train", "val")
    )
    parts = [(48, _with_near_copies(train[0])), (28, _with_near_copies(train[1])), (20, _singly(train[2]))]
    return Pool("brn", parts, [cases[:SCORED] for cases in val])


def _with_cysts(pair: Pair, rng: np.random.Generator) -> Pair:
    return painted(pair, "thin-walled cysts", 1, rng)[0]


def _rescans(seed: int, count: int) -> Family:
    chest = Chest(Design(nodules=12, length_mm=30), rng := np.random.default_rng(seed))

    def scanned(protocol: Protocol, number: int) -> Pair:
        return chest.scanned(protocol, np.random.default_rng(number))

    protocols = (Protocol(rng.choice(VOLTAGES), rng.choice(NOISE_INDICES)) for _ in range(count))
    return [Labelled(f"phantom{seed}-{n}", f"phantom{seed}", partial(scanned, p, n)) for n, p in enumerate(protocols)]


def laboratory(data: Path) -> Pool:
    """Of 200 scans, 50 % are of one phantom, 45 % are nodule crops, and 5 % are crops with a cyst painted in."""
    train, val = (_pack(data, f"nodule_crops_{side}") for side in ("train", "val"))
    cysts = [_changed(case, _with_cysts, 0) for case in (*train[-30:], *val[-SCORED:])]
    parts = [(1, [_rescans(0, 100)]), (90, _singly(train)), (10, _singly(cysts[:30]))]
    return Pool(
        "wi_unetpp", parts, [[case for seed in range(1, 5) for case in _rescans(seed, 2)], val[:SCORED], cysts[30:]]
    )


POOLS: dict[str, Callable[[Path], Pool]] = {
    "clinic": clinic,
    "laboratory": laboratory,
    "breast_lesions": partial(balanced, "brn", "breast_lesions"),
    "liver_masses": partial(balanced, "brn", "liver_masses"),
    "nodule_crops": partial(balanced, "wi_unetpp", "nodule_crops"),
}
