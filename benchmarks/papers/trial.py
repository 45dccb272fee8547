"""What both papers' trials share: the command line, one short training, and reporting over seeds."""

import argparse
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from lungseg_app.models.examples import Group
from lungseg_app.models.model import Segmenter
from lungseg_app.models.runtime import place
from lungseg_app.training.loop import Schedule, fit

# A grey picture, its reference, each variant's result, and a caption.
Case = tuple[np.ndarray, np.ndarray, dict[str, np.ndarray], str]


def arguments(*parts: str) -> argparse.Namespace:
    parser = argparse.ArgumentParser()
    parser.add_argument("data", type=Path, help="the folder that holds the unpacked data sets")
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--steps", type=int, default=80)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--pictures", type=Path, default=Path("docs/images"))
    return parser.parse_args()


def train(model: Segmenter, network: str, groups: Sequence[Group], steps: int, rate: float, seed: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        task = model.task(network, groups, np.random.default_rng(seed))
        schedule = Schedule(rate, steps=steps)
        fit(place(model.networks[network].thaw()), lambda _: task, schedule, Path(folder, "run"), lambda *_: None)
    model.networks[network].freeze()


def spread(by_seed: Sequence[float], digits: int = 3) -> str:
    """The mean and the standard deviation."""
    return f"{np.mean(by_seed):.{digits}f} ± {np.std(by_seed, ddof=len(by_seed) > 1):.{digits}f}"


def sheet(cases: Sequence[Case], path: Path) -> None:
    """A row a case and a column a variant. The reference is green, and the result yellow."""
    names = list(cases[0][2])
    figure = Figure((1.7 * len(names), 1.7 * len(cases) + 0.4), layout="constrained")
    for row, (grey, truth, results, caption) in zip(figure.subplots(len(cases), len(names)), cases, strict=True):
        row[0].set_ylabel(caption)
        for axes, name in zip(row, names, strict=True):
            axes.imshow(grey, "gray")
            for mask, colour in ((truth, "#20d060"), (results[name], "#ffc800")):
                if mask.any():
                    axes.contour(mask, [0.5], colors=colour, linewidths=1)
            axes.set(xticks=[], yticks=[])
    for axes, name in zip(figure.axes, names, strict=False):
        axes.set_title(name.replace(", ", ",\n"), fontsize=9)
    figure.savefig(path, dpi=80, pil_kwargs={"quality": 85})
