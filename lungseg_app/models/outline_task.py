"""Training an outlining network, with a simulated reader who clicks, draws boxes and corrects."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from lungseg_app.imaging.components import Window, bounds, depth, middle, size, start, whole
from lungseg_app.models.examples import Example, Group, WeightedSampler
from lungseg_app.models.outlining import Crop, Outline, Outliner
from lungseg_app.models.prompts import CHANNELS, Prompt, as_point, next_click
from lungseg_app.models.regions import Patch, Raster, Region
from lungseg_app.models.task import Batch, outline_loss

# Gives a varied copy of the part of an example within a radius of a centre, and one lesion's share of each voxel.
View = Callable[[Example, int, np.ndarray, float, np.random.Generator], tuple[Raster, np.ndarray]]

CLICKED, BOXED = 0.55, 0.15
FIRST_LOOKS = 0.25
CORRECTED = 0.33
DECOYS = 0.12
MAX_CLICKS = 5


@dataclass(frozen=True, eq=False)
class _Sample:
    case: str
    raster: Raster
    truth: np.ndarray
    region: Region
    prompt: Prompt
    guess: Patch | None = None


class OutlineTask:
    """``decoys`` gives an example's places that look like a lesion and are none; unprompted, they must stay empty."""

    loss = staticmethod(outline_loss)

    def __init__(
        self,
        outliner: Outliner,
        groups: Sequence[Group],
        view: View,
        decoys: Callable[[Example], Sequence[Window]],
        rng: np.random.Generator,
        batch: int = 16,
    ) -> None:
        self._outliner, self._view, self._rng, self._batch = outliner, view, rng, batch
        self._lesions = WeightedSampler(groups, lambda example: [(example, n) for n in _whole_lesions(example)])
        self._decoys = WeightedSampler(groups, lambda example: [(example, window) for window in decoys(example)])
        self._corrections: list[_Sample] = []

    def __bool__(self) -> bool:
        """Labels that all say "no lesion", where the model saw none either, leave nothing to learn."""
        return bool(self._lesions or self._decoys)

    def draw(self) -> Batch:
        samples, self._corrections = self._corrections, []
        while len(samples) < self._batch:
            use_decoy = self._decoys and (not self._lesions or self._rng.random() < DECOYS)
            samples.append(self._decoy() if use_decoy else self._lesion())
        inputs = np.stack([self._outliner.inputs(Crop(s.raster, s.region, s.prompt, s.guess)) for s in samples])
        target = np.stack([s.region.sample(s.truth) for s in samples])[:, None]
        near_clicks = inputs[:, -CHANNELS : 2 - CHANNELS].max(axis=1, keepdims=True)
        weight = 1 + 4 * np.square(near_clicks)
        if target.ndim == 5:
            weight *= np.stack([_on_slices(s.region) for s in samples])[:, None, :, None, None]
        return Batch(inputs, target, weight, samples, {sample.case for sample in samples})

    def review(self, batch: Batch, probability: np.ndarray) -> None:
        """Some samples come back, with a click on their largest error."""
        for sample, crop in zip(batch.notes, probability[:, 0], strict=True):
            clicks = len(sample.prompt.inside) + len(sample.prompt.outside)
            if sample.prompt == Prompt() or clicks >= MAX_CLICKS or self._rng.random() > CORRECTED:
                continue
            outline = Outline(sample.region.paste(crop, sample.truth.shape), sample.region)
            result = outline.mask.within(whole(sample.truth.shape))
            if click := next_click(sample.truth > 0.5, result, sample.raster.spacing):
                prompt = sample.prompt.with_click(*click)
                region = self._outliner.reframed(sample.raster, outline, prompt.inside)
                self._corrections.append(replace(sample, region=region, prompt=prompt, guess=outline.probability))

    def _decoy(self) -> _Sample:
        example, window = self._decoys.draw(self._rng)
        framing = self._outliner.framing
        sides = framing.sides(size(window) * example.spacing) * self._rng.lognormal(0, 0.2)
        raster, truth = self._view(example, -1, middle(window), 0.55 * sides.max(), self._rng)
        region = framing.region(np.subtract(truth.shape, 1) / 2, sides, raster.spacing)
        return _Sample(example.case, raster, truth, region, Prompt())

    def _lesion(self) -> _Sample:
        rng, framing = self._rng, self._outliner.framing
        example, number = self._lesions.draw(rng)
        window = example.lesions[number - 1]
        kind = rng.random()
        first_look = kind < CLICKED * FIRST_LOOKS
        side = max(framing.sides(size(window) * example.spacing).max(), first_look * framing.first_side)
        raster, truth = self._view(example, number, middle(window), 0.75 * side, rng)
        if truth.max() <= 0.5:
            # Thick slices or a turn can thin a speck away; its clearest voxel then stands for it.
            truth[np.unravel_index(truth.argmax(), truth.shape)] = 0.6
        window = bounds(truth > 0.5)
        extent = size(window)
        prompt = Prompt()
        if kind < CLICKED:
            # Half of the clicks are deep inside, the others anywhere.
            odds = depth(truth[window] > 0.5, raster.spacing).ravel() ** rng.choice([1, 12])
            point = start(window) + np.unravel_index(rng.choice(odds.size, p=odds / odds.sum()), extent)
            prompt = Prompt(inside=(as_point(point),))
        elif kind < CLICKED + BOXED:
            slack = rng.choice([0, 0.05, 0.3]) * extent * rng.uniform(-0.2, 1, (2, len(extent)))
            prompt = Prompt(box=(as_point(start(window) - slack[0]), as_point(start(window) + extent - 1 + slack[1])))
        if first_look or (prompt.box and rng.random() < 0.5):
            return _Sample(example.case, raster, truth, framing.start(prompt, raster.spacing), prompt)
        sides = framing.sides(extent * raster.spacing * rng.lognormal(0, 0.08, len(extent))) * rng.lognormal(0, 0.15)
        centre = middle(window) + rng.normal(0, 0.045, len(extent)) * sides / raster.spacing
        return _Sample(example.case, raster, truth, framing.region(centre, sides, raster.spacing), prompt)


def _on_slices(region: Region) -> np.ndarray:
    """Masks are drawn and read on the scanner's slices, so what is interpolated between them counts for little."""
    return 1 + np.cos(2 * np.pi * region.positions()[0]) * np.clip(1.5 - 2 * region.step[0], 0, 0.9)


def _whole_lesions(example: Example) -> list[int]:
    """The lesions' numbers, less slivers that a volume's edge cut off a lesion lying mostly beyond it."""
    shape = example.open()[1].shape
    cut = [len(shape) == 3 and (start(w) == 0).any() | (start(w) + size(w) == shape).any() for w in example.lesions]
    return [number for number, is_cut in enumerate(cut, 1) if not is_cut or all(cut)]
