"""Telling the kinds of image that a site has labelled from all others.

Teaching BRN that liver is no lesion also teaches it that consolidated lung is none, and rehearsing simulated lung does
not undo that. So fine-tuned weights answer only for images like those that they learnt from.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from weakref import WeakKeyDictionary

import numpy as np
import torch
from safetensors.numpy import load_file, save_file
from scipy.spatial.distance import cdist
from torch import Tensor, nn

from lungseg_app.imaging import Image
from lungseg_app.imaging.files import blaming, replacing
from lungseg_app.models.model import Segmenter

MAX_EXAMPLES = 1000
SITE_RIDGE, OTHERS_RIDGE = 0.03, 0.12
# The threshold lies a little below what nine in ten of the site's cases score when they are left out.
QUANTILE, SLACK, MAX_THRESHOLD = 0.1, 0.9, 0.65
# A site's cases that score under this cannot be told from the others.
DISTINCT = 0.2


class Style(nn.Module):
    """The mean and the spread of each channel in two of an encoder's blocks. The sigmoid of a log is x / (1 + x)."""

    def __init__(self, encoder: nn.Module) -> None:
        super().__init__()
        self.encoder = encoder

    def forward(self, image: Tensor) -> Tensor:
        blocks = [block.flatten(2) for block in self.encoder(image)[2:4]]
        return (torch.cat([part for block in blocks for part in (block.mean(2), block.std(2))], 1) + 1e-4).log()


@dataclass(frozen=True, eq=False)
class Classifier:
    """Kernel ridge regression on styles, to 1 for the site's and 0 for the ``others``."""

    site: np.ndarray
    others: np.ndarray
    weights: np.ndarray
    threshold: np.ndarray

    @classmethod
    def fitted(cls, site: np.ndarray, others: np.ndarray) -> Classifier | None:
        site = np.unique(site, axis=0)
        site = site[np.random.default_rng(0).permutation(len(site))[:MAX_EXAMPLES]]
        styles, is_site = np.concatenate([site, others]), np.arange(len(site) + len(others)) < len(site)
        inverse = np.linalg.inv(_kernel(styles, styles, others) + np.diag(np.where(is_site, SITE_RIDGE, OTHERS_RIDGE)))
        weights = inverse @ is_site
        left_out = (is_site - weights / np.diag(inverse))[is_site]
        threshold = min(MAX_THRESHOLD, SLACK * np.quantile(left_out, QUANTILE))
        return cls(site, others, weights, np.array([threshold])) if np.median(left_out) > DISTINCT else None

    def accepts(self, styles: np.ndarray) -> bool:
        scores = _kernel(styles, np.concatenate([self.site, self.others]), self.others) @ self.weights
        return bool(scores.mean() > self.threshold[0])

    @classmethod
    def read(cls, path: Path) -> Classifier:
        with blaming(f"{path.parent.name}/{path.name}"):
            return cls(**load_file(path))


def _kernel(first: np.ndarray, second: np.ndarray, others: np.ndarray) -> np.ndarray:
    spread = others.std(axis=0) + 0.01
    return np.exp(-cdist(first / spread, second / spread, "sqeuclidean") / len(spread))


@dataclass(frozen=True, eq=False)
class SiteScope:
    """``styles`` gives the general model's style of some frames of an image."""

    general: Segmenter
    styles: Callable[[Image], np.ndarray]
    classifier: Classifier
    _covered: WeakKeyDictionary[Image, bool] = field(default_factory=WeakKeyDictionary)

    def covers(self, image: Image) -> bool:
        if image not in self._covered:
            self._covered[image] = self.classifier.accepts(self.styles(image))
        return self._covered[image]

    def write(self, path: Path) -> None:
        with replacing(path) as draft:
            save_file(vars(self.classifier), draft)
