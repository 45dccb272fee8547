"""Outlining one lesion: crop, predict, re-frame, take in clicks, paste back. Shared by both models."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from lungseg_app.imaging.components import Window, block, bounds, deepest, joined, middle, numbered, size, start
from lungseg_app.models.network import Network
from lungseg_app.models.prompts import Point, Prompt, as_point, prompt_channels
from lungseg_app.models.regions import Patch, Raster, Region

MAX_REFRAMINGS = 4
MAX_CLICK_PASSES = 6


@dataclass(frozen=True)
class Framing:
    """How a crop is scaled to a lesion. Lengths are in the raster's units."""

    size: int
    margin: float
    padding: float
    first_side: float
    max_side: float
    max_aspect: float

    def sides(self, extent: np.ndarray) -> np.ndarray:
        sides = np.minimum(self.margin * extent + self.padding, self.max_side)
        return np.maximum(sides, sides.max() / self.max_aspect)

    def region(self, centre: np.ndarray, sides: np.ndarray | float, spacing: np.ndarray) -> Region:
        return Region.covering(centre, sides / spacing, (self.size,) * len(spacing))

    def around(self, window: Window, spacing: np.ndarray) -> Region:
        return self.region(middle(window), self.sides(size(window) * spacing), spacing)

    def start(self, prompt: Prompt, spacing: np.ndarray) -> Region:
        """The first crop: around the box, or of a usual size around the first click."""
        if prompt.box:
            return self.around(tuple(slice(a, b + 1) for a, b in zip(*prompt.box, strict=True)), spacing)
        return self.region(np.array(prompt.inside[0], float), self.first_side, spacing)


@dataclass(frozen=True, eq=False)
class Crop:
    """What the network is shown. ``guess`` is the outline that the prompt's last click corrects."""

    raster: Raster
    region: Region
    prompt: Prompt = field(default_factory=Prompt)
    guess: Patch | None = None


@dataclass(frozen=True, eq=False)
class Outline:
    """One lesion's probabilities on the raster, zero away from it."""

    probability: Patch
    region: Region
    uncertainty: float = 0.0

    @cached_property
    def mask(self) -> Patch:
        return Patch(self.probability.window, self.probability.values > 0.5)

    @property
    def is_empty(self) -> bool:
        return not self.mask.values.any()

    @property
    def confidence(self) -> float:
        inside = self.probability.values[self.mask.values]
        return surer_half(inside) if inside.size else float(self.probability.values.max())

    def holds(self, point: Point) -> bool:
        return self.probability.at(point) > 0.5


@dataclass(frozen=True, eq=False)
class Outliner:
    """``picture`` gives the network's image channels for a crop. ``mirrors`` are the flips that it averages over.

    ``cut`` is the network's probability at a lesion's border. A careful look moves that to 0.5; a quick one, which only
    frames the next, does not, or it would leak into vessels more often.
    """

    network: Network
    framing: Framing
    picture: Callable[[Raster, Region], np.ndarray]
    mirrors: tuple[tuple[int, ...], ...]
    cut: float = 0.5

    def inputs(self, crop: Crop) -> np.ndarray:
        picture = self.picture(crop.raster, crop.region)
        return np.concatenate([picture, prompt_channels(crop.prompt, crop.guess, crop.region)])

    def look(self, crops: Sequence[Crop], careful: bool = False) -> list[Outline]:
        """One prediction on each crop."""
        if not crops:
            return []
        mirrors = ((), *self.mirrors) if careful else ((),)
        inputs = np.stack([np.flip(channels, axes) for channels in map(self.inputs, crops) for axes in mirrors])
        outlines = []
        for crop, outputs in zip(crops, np.split(self.network(inputs), len(crops)), strict=True):
            views = np.stack([np.flip(output, axes) for output, axes in zip(outputs, mirrors, strict=True)])
            mean = views[:, 0].mean(axis=0)
            # How far the heads and the mirrored views disagree, per voxel of lesion.
            votes = views.reshape(-1, *mean.shape)
            spread = float(np.abs(votes - mean).mean(axis=0).sum() / (votes.max(axis=0).sum() + 1))
            pasted = crop.region.paste(mean, crop.raster.voxels.shape)
            if careful and self.cut != 0.5:
                pasted = Patch(
                    pasted.window, np.interp(pasted.values, (0, self.cut, 1), (0, 0.5, 1)).astype(np.float32)
                )
            outlines.append(Outline(_one_lesion(pasted, crop.prompt, crop.region), crop.region, spread))
        return outlines

    def reframed(self, raster: Raster, outline: Outline, clicks: Sequence[Point] = ()) -> Region:
        """The crop that suits an outline. Where the lesion reaches the crop's edge, the crop grows that way."""
        window, inner = outline.mask.window, bounds(outline.mask.values)
        if outline.is_empty:
            return outline.region
        low = start(window) + start(inner)
        high = low + size(inner)
        growth = np.ceil(0.25 * size(inner)).astype(int)
        low = low - growth * ((start(inner) == 0) & (low > 0))
        high = high + growth * ((start(inner) + size(inner) == size(window)) & (high < raster.voxels.shape))
        for click in clicks:
            low, high = np.minimum(low, click), np.maximum(high, np.add(click, 1))
        return self.framing.around(tuple(map(slice, low, high, strict=True)), raster.spacing)

    def settle(self, crops: Sequence[Crop]) -> list[Outline]:
        """Re-centre and re-scale each crop until it fits its lesion, then look carefully."""
        settled, moving = list(crops), list(range(len(crops)))
        for _ in range(MAX_REFRAMINGS):
            for number, outline in zip(moving.copy(), self.look([settled[n] for n in moving]), strict=True):
                crop, previous = settled[number], outline.region
                region = self.reframed(crop.raster, outline, crop.prompt.inside)
                settled[number] = replace(crop, region=region)
                shift = np.abs(region.centre - previous.centre) / (previous.step * previous.shape)
                if max(np.abs(np.log(region.step / previous.step)).max(), 2 * shift.max()) < 0.2:
                    moving.remove(number)
        return self.look(settled, careful=True)

    def outline(self, raster: Raster, prompt: Prompt, before: Patch | None = None) -> Outline:
        """Start from ``before``, else from the box or the first click; then take in each click that is contradicted."""
        if before is None:
            used = Prompt(inside=() if prompt.box else prompt.inside[:1], box=prompt.box)
            [outline] = self.settle([Crop(raster, self.framing.start(used, raster.spacing), used)])
        else:
            region = self.framing.around(before.window, raster.spacing)
            window = joined([region.window(raster.voxels.shape), before.window])
            outline = Outline(Patch(window, before.within(window).astype(np.float32)), region)
            # The network has learnt to correct outlines that began with a click or a box.
            held = tuple(point for point in prompt.inside if outline.holds(point))[:1]
            used = Prompt(held or _stand_in(before, prompt.outside, raster.spacing), box=prompt.box)
        waiting = [(point, True) for point in prompt.inside if point not in used.inside]
        waiting += [(point, False) for point in prompt.outside]
        for passes_left in reversed(range(MAX_CLICK_PASSES)):
            wrong = [click for click in waiting if outline.holds(click[0]) != click[1]]
            if not wrong:
                break
            for click in wrong[:1] if passes_left else wrong:
                waiting.remove(click)
                used = used.with_click(*click)
            region = self.reframed(raster, outline, used.inside)
            [outline] = self.look([Crop(raster, region, used, outline.probability)], careful=True)
        return _obeying(outline, prompt)


def surer_half(probabilities: np.ndarray) -> float:
    return float(probabilities[probabilities >= np.median(probabilities)].mean())


def _stand_in(lesion: Patch, outside: Sequence[Point], spacing: np.ndarray) -> tuple[Point]:
    """A click for a lesion that has none: deep in it, and away from what is to be trimmed."""
    kept = lesion.values.copy()
    for point in outside:
        if lesion.at(point) and np.count_nonzero(kept) > 1:
            kept[tuple(point - start(lesion.window))] = False
    return (as_point(start(lesion.window) + deepest(kept, spacing)),)


def _one_lesion(probability: Patch, prompt: Prompt, region: Region) -> Patch:
    """Keep the parts that were clicked or, failing that, the largest and most central one."""
    numbers, count = numbered(probability.values > 0.5)
    if count < 2:
        return probability
    parts = Patch(probability.window, numbers)
    kept = {int(parts.at(point)) for point in prompt.inside} - {0}
    if not kept:
        where = np.argwhere(numbers)
        offsets = (where + start(probability.window) - region.centre) / (region.step * region.shape)
        kept = {int(np.bincount(numbers[tuple(where.T)], np.exp(-20 * np.square(offsets).sum(axis=1))).argmax())}
    return Patch(probability.window, np.where(np.isin(numbers, [0, *kept]), probability.values, 0))


def _obeying(outline: Outline, prompt: Prompt) -> Outline:
    """A clicked voxel ends up on the side that was asked, whatever the network thought."""
    window = joined(
        [outline.probability.window, *(block(np.array(point), np.ones(len(point))) for point in prompt.inside)]
    )
    low, high = start(window), start(window) + size(window)
    values = outline.probability.within(window)
    for points, value in ((prompt.inside, 1.0), (prompt.outside, 0.0)):
        for point in points:
            if (low <= point).all() and (point < high).all():
                values[tuple(point - low)] = value
    return replace(outline, probability=Patch(window, values))
