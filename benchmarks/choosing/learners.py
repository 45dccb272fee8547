"""What is learnt from the cases that were chosen. Each learner gives its mean Dice over the scored kinds."""

import copy
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from lungseg_app.imaging.components import dice, middle, whole
from lungseg_app.models import catalogue
from lungseg_app.models.layers import resized
from lungseg_app.models.nodule.finder import MULTIPLE, finder_input
from lungseg_app.models.regions import Raster, Region
from lungseg_app.models.runtime import channels_last, probabilities
from lungseg_app.models.subpleural.fine_tuning import BATCH, for_masses
from lungseg_app.models.subpleural.samples import picture
from lungseg_app.models.task import outline_loss
from lungseg_app.models.weights import SHIPPED
from lungseg_app.retraining.rehearsal import rehearsal
from lungseg_app.training.dataset import Dataset, Labelled
from lungseg_app.training.optimiser import Optimiser
from lungseg_app.training.recipe import Recipe
from lungseg_app.training.trainer import train

Kinds = Sequence[Sequence[Labelled]]


class Networks:
    """A default run of the product's own training, without its verdict. It takes minutes."""

    def __init__(self, model: str, scored: Kinds) -> None:
        self._model, self._scored = model, [[case.read() for case in kind] for kind in scored]

    def dice(self, labels: Sequence[Labelled]) -> float:
        recipe, own, weights = Recipe(self._model), [Dataset("pool", labels)], SHIPPED / self._model
        with tempfile.TemporaryDirectory() as folder:
            if labels:
                out, work = Path(folder, "model"), Path(folder, "work")
                train(recipe, [*own, *rehearsal(recipe, own)], weights, out, work, lambda *_: None)
            model = catalogue.load(out if labels else weights)
            kinds = ([dice(model.segment(i).mask.voxels, m.voxels) for i, m in kind] for kind in self._scored)
            return float(np.mean([np.mean(kind) for kind in kinds]))


class Decoder:
    """BRN's global stage, from the weights for masses, on the cached features of its frozen ResNet blocks."""

    STEPS, RATE = 30, 4e-3

    def __init__(self, model: str, scored: Kinds) -> None:
        self._model, self._cached = catalogue.load(SHIPPED / model), dict[str, list[Tensor]]()
        self._network = for_masses(self._model.networks["global"], "global").module.eval()
        self._scored = [[[part[:1] for part in self._features(case)] for case in kind] for kind in scored]

    @torch.no_grad()
    def _features(self, case: Labelled) -> list[Tensor]:
        """Two projected taps, two plain ones and the target, for the frame and for its mirror image."""
        if case.id not in self._cached:
            raster, marked, _ = next(self._model.examples(*case.read()))
            region = Region.whole(marked.shape, self._model.networks["global"].shape[1:])
            both = torch.from_numpy(np.r_[picture(raster, region), region.sample(marked)[None]]).float()
            image, target = torch.stack([both, both.flip(-1)]).split(1, dim=1)
            taps = self._network.encoder(image)
            projected = [self._network.projections[level](taps[level]) for level in range(2)]
            self._cached[case.id] = [p.half() for p in (*projected, *taps[2:4], nn.functional.avg_pool2d(target, 2))]
        return self._cached[case.id]

    @staticmethod
    def _logits(network: nn.Module, batch: Sequence[Sequence[Tensor]]) -> tuple[Tensor, Tensor]:
        """With their target."""
        *taps, target = (channels_last(torch.cat(parts).float()) for parts in zip(*batch, strict=True))
        taps.append(network.encoder.slim(taps[-1]))
        return network.decode([*taps[:2], *(network.projections[n](taps[n]) for n in range(2, 5))])[:, :1], target

    def dice(self, labels: Sequence[Labelled]) -> float:
        network, scores = self._fitted(labels) if labels else self._network, []
        with torch.no_grad():
            for kind in self._scored:
                batches = (self._logits(network, kind[n : n + BATCH]) for n in range(0, len(kind), BATCH))
                pairs = (pair for batch in batches for pair in zip(*map(Tensor.numpy, batch), strict=True))
                scores.append(np.mean([dice(logits > 0, target > 0.5) for logits, target in pairs]))
        return float(np.mean(scores))

    def _fitted(self, labels: Sequence[Labelled]) -> nn.Module:
        network, weights = copy.deepcopy(self._network), np.cumsum([case.weight for case in labels])
        optimiser, rng = Optimiser(network), np.random.default_rng(0)
        for step in range(self.STEPS):
            drawn = np.searchsorted(weights, (np.arange(BATCH) + rng.random(BATCH)) / BATCH * weights[-1])
            batch = [[part[step % 2, None] for part in self._features(labels[n])] for n in drawn]
            network.zero_grad()
            outline_loss(*self._logits(network, batch), torch.ones(1)).backward()
            optimiser.step(self.RATE * min((step + 1) / 3, 1, 1.5 * (1 - step / self.STEPS)))
        return network


@dataclass(frozen=True)
class _Cells:
    """Those of a scan with the highest logits. ``lesion`` counts the lesions' cells, also beyond these."""

    features: Tensor
    logits: Tensor
    truth: Tensor
    lesion: float


class Head:
    """A logistic correction to the finder's map, on the cached features of its layers. The first one's grid is used."""

    LAYERS = ("top_up.0", "top", "mid_up", "mid", "low")
    CELLS, WIDTH, RIDGE, STEPS = 800, 256, 0.1, 25

    def __init__(self, model: str, scored: Kinds) -> None:
        self._finder, self._cached = catalogue.load(SHIPPED / model).networks["finder"].module, dict[str, _Cells]()
        self._scored = [[self._cells(case) for case in kind] for kind in scored]

    def _cells(self, case: Labelled) -> _Cells:
        if case.id in self._cached:
            return self._cached[case.id]
        image, label = case.read()
        raster, marked = Raster(image.voxels, image.geometry.spacing), label.voxels
        shape = np.ceil(marked.shape * raster.spacing / MULTIPLE).astype(int) * MULTIPLE
        region = Region(middle(whole(marked.shape)), 1 / raster.spacing, tuple(shape.tolist()))
        modules, maps = [self._finder.get_submodule(layer) for layer in self.LAYERS], {}
        hooks = [each.register_forward_hook(lambda own, _, out: maps.update({own: out.float()})) for each in modules]
        heat = torch.from_numpy(probabilities(self._finder, finder_input(raster, region)[None]))
        for hook in hooks:
            hook.remove()
        grid = maps[modules[0]]
        logits, truth = (
            nn.functional.interpolate(each, grid.shape[2:], mode="area").flatten()
            for each in (heat.logit(1e-6), torch.from_numpy(region.sample(marked)).float()[None, None])
        )
        kept, truth = logits.topk(min(self.CELLS, len(logits))).indices, (truth > 0.35).float()
        blocks = [resized(maps[module], grid, "trilinear")[0] for module in modules]
        cells = torch.cat([block.flatten(1) / (block.square().mean() * len(block)).sqrt() for block in blocks]).T
        # Random mixtures of what a cell and its whole scan show let a linear head treat kinds of scan apart.
        both = torch.cat([cells[kept] - cells.mean(0), cells.mean(0).expand(len(kept), -1)], 1) / len(blocks) ** 0.5
        mixtures = torch.randn(both.shape[1], self.WIDTH, generator=torch.Generator().manual_seed(0))
        self._cached[case.id] = _Cells((both @ mixtures).relu(), logits[kept], truth[kept], float(truth.sum()))
        return self._cached[case.id]

    def dice(self, labels: Sequence[Labelled]) -> float:
        weights = self._fitted(labels) if labels else torch.zeros(self.WIDTH)

        def score(case: _Cells) -> float:
            marked = case.logits + case.features @ weights > 0
            total = int(marked.sum()) + case.lesion
            return float(2 * case.truth[marked].sum() / total) if total else 1.0

        return float(np.mean([np.mean([score(case) for case in kind]) for kind in self._scored]))

    def _fitted(self, labels: Sequence[Labelled]) -> Tensor:
        cells = [self._cells(case) for case in labels]
        features, logits, truth = (torch.cat([vars(c)[key] for c in cells]) for key in ("features", "logits", "truth"))
        counts = torch.cat([case.weight * (1 + c.truth) for case, c in zip(labels, cells, strict=True)]) / self.CELLS
        weights = torch.zeros(self.WIDTH, requires_grad=True)

        def loss() -> Tensor:
            weights.grad = None
            error = nn.functional.binary_cross_entropy_with_logits(
                logits + features @ weights, truth, counts, reduction="sum"
            )
            (total := error + self.RIDGE * weights.square().sum()).backward()
            return total

        torch.optim.LBFGS([weights], max_iter=self.STEPS, line_search_fn="strong_wolfe").step(loss)
        return weights.detach()
