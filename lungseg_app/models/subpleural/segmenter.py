"""The ultrasound model: sector, global BRN, then the local BRN on each candidate."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, cast

import numpy as np
from scipy import ndimage
from torch import nn

from lungseg_app.imaging import Image, Mask, Modality
from lungseg_app.imaging.components import block, bounds, deepest, dice, joined, middle, parts, size, start, whole
from lungseg_app.imaging.sector import Sector
from lungseg_app.models import prompts
from lungseg_app.models.examples import Example, Group
from lungseg_app.models.model import Finding, Proposal, Segmenter, box_frame, uncertainty_of
from lungseg_app.models.network import Network, Weights
from lungseg_app.models.outline_task import OutlineTask
from lungseg_app.models.outlining import Crop, Framing, Outline, Outliner
from lungseg_app.models.prompts import Point, Prompt, as_point
from lungseg_app.models.regions import Patch, Raster, Region
from lungseg_app.models.runtime import crops_at_once
from lungseg_app.models.subpleural import fine_tuning, samples
from lungseg_app.models.subpleural.scope import Classifier, SiteScope, Style
from lungseg_app.models.task import FineTuning, Task
from lungseg_app.models.weights import SHIPPED

if TYPE_CHECKING:
    from lungseg_app.models.subpleural.encoders import Encoder

MIN_CANDIDATE_PIXELS = 8
# The global stage's box may be wrong, so the local stage gets more around it than a fitted crop would give.
CONTEXT = 1.25
STEADYING_FRAMES = 1.5
MIN_TRACK_FRAMES = 5
REACH_FRAMES = 15
STYLE_FRAMES, OTHER_STYLES = 3, 260
MAX_TRAINING_FRAMES = 32
MAX_TRAINING_SIDE = 448

_COMMON = {
    "widths": [16, 24, 32, 48, 64],
    "global_size": 160,
    "framing": {"size": 128, "margin": 1.45, "padding": 12.0, "first_side": 80.0, "max_side": 150.0, "max_aspect": 1.5},
}


@dataclass(frozen=True)
class Thresholds:
    """The probabilities from which there is a ``candidate`` and at a lesion's ``border``.

    Healthy lung has many small dark patches. Under ``small_share`` of the frame, both stages must be much surer.
    """

    candidate: float = 0.3
    small_share: float = 0.015
    border: float = 0.5


class SubpleuralSegmenter(Segmenter):
    name = "brn"
    modality = Modality.ULTRASOUND
    variants: ClassVar = {encoder: _COMMON | {"encoder": encoder} for encoder in ("resnet18", "vgg16")}

    def __init__(self, settings: dict[str, Any]) -> None:
        super().__init__(settings)
        whole, crop = settings["global_size"], settings["framing"]["size"]
        shapes = {"global": (1, whole, whole), "local": (1 + prompts.CHANNELS, crop, crop)}
        self.networks = {name: Network(partial(self._new_stage, name), shape) for name, shape in shapes.items()}
        self.outliner = Outliner(self.networks["local"], Framing(**settings["framing"]), samples.picture, ((-1,),))

    def _new_stage(self, name: str) -> nn.Module:
        from lungseg_app.models.subpleural.brn import BRN

        parts = len(self.settings.get("anatomy", ())) if name == "global" else 0
        return BRN(self.settings["encoder"], self.networks[name].shape[0], self.settings["widths"], parts=parts)

    def _encoder(self, stage: str) -> Encoder:
        return cast("Encoder", self.networks[stage].module.encoder)

    def prepare_from_scratch(self, network: str) -> None:
        self._encoder(network).load_imagenet()

    def _features(self, image: Image, point: Point | None) -> np.ndarray:
        return self._styles([raster(image, point[0] if point else 0, Sector.of(image))])[0]

    @cached_property
    def _style(self) -> Network:
        stage = self.networks["global"]
        network = Network(lambda: Style(self._encoder("global")), stage.shape)
        network.freeze(stage.digest and f"style of {stage.digest}")
        return network

    def _styles(self, frames: Iterable[Raster]) -> np.ndarray:
        return self._style(np.stack([samples.picture(frame, self._whole(frame)) for frame in frames]))

    def _image_styles(self, image: Image) -> np.ndarray:
        indices = np.unique(np.linspace(0, len(image.voxels) - 1, STYLE_FRAMES).astype(int))
        return self._styles(raster(image, index, Sector.of(image)) for index in indices)

    def read_scope(self, path: Path, general: Segmenter) -> None:
        self.scope = SiteScope(general, cast(SubpleuralSegmenter, general)._image_styles, Classifier.read(path))

    def fit_scope(self, groups: Sequence[Group], general: Segmenter) -> None:
        """From one frame of each case, since a clip's frames are near copies. What was in scope before stays so."""
        site = {e.case or e.path: e for group in groups if not group.rehearsed for e in group.examples}
        if not (site and (rehearsed := [group for group in groups if group.rehearsed])):
            return
        general = cast(SubpleuralSegmenter, general)

        own = [general._styles([example.open()[0]]) for example in site.values()]
        earlier = [self.scope.classifier.site] if isinstance(self.scope, SiteScope) else []
        others = _other_styles(general, tuple(example for group in rehearsed for example in group.examples))
        classifier = Classifier.fitted(np.concatenate([*earlier, *own]), others)
        self.scope = SiteScope(general, general._image_styles, classifier) if classifier else None

    def prepare_fine_tuning(self, groups: Sequence[Group], networks: Sequence[str]) -> dict[str, FineTuning]:
        shipped = Weights.read(SHIPPED / self.name / "global.safetensors", self.settings)
        examples = [example for group in groups if not group.rehearsed for example in group.examples]
        may_restart = self.networks["global"].digest == shipped.digest and len(networks) == len(self.networks)
        plans, changed = fine_tuning.prepared(self.networks, examples, may_restart)
        self.settings = self.settings | changed
        return plans

    def locate(self, frames: Sequence[Raster]) -> np.ndarray:
        """The global stage's map of each frame, on the network's own grid, steadied over neighbouring frames."""
        region = self._whole(frames[0])
        pictures = np.stack([samples.picture(frame, region) for frame in frames])
        maps = self.networks["global"](pictures)[:, 0]
        if len(frames) == 1:
            return (maps + self.networks["global"](pictures[..., ::-1])[:, 0, :, ::-1]) / 2
        return ndimage.gaussian_filter1d(maps, STEADYING_FRAMES, axis=0, mode="nearest")

    @cached_property
    def _with_anatomy(self) -> Network:
        from lungseg_app.models.subpleural.brn import WithAnatomy

        stage = self.networks["global"]
        network = Network(lambda: WithAnatomy(stage.module), stage.shape)
        network.freeze(stage.digest and f"anatomy of {stage.digest}")
        return network

    def anatomy(self, frame: Raster) -> dict[str, np.ndarray]:
        """A map of each part that the card lists, on the same grid. Fine-tuning does not keep them right."""
        maps = self._with_anatomy(samples.picture(frame, self._whole(frame))[None])[0, 1:]
        return dict(zip(self.settings.get("anatomy", ()), maps, strict=True))

    def _whole(self, frame: Raster) -> Region:
        return Region.whole(frame.voxels.shape, (self.settings["global_size"],) * 2)

    def _segment(self, image: Image, threshold: float) -> Proposal:
        sector = Sector.of(image)
        frames = [raster(image, index, sector) for index in range(len(image.voxels))]
        if not sector.inside.any():
            return Proposal(Mask.empty(image.geometry), (), 0.0)
        maps, grid = self.locate(frames), self._whole(frames[0])
        thresholds = Thresholds(**self.settings.get("thresholds", {}))
        scores = np.zeros((len(frames), *sector.inside.shape), np.uint8)
        confidences, disagreements, anchors = [], [], []
        # In a clip a candidate is a whole track, so that it is either marked throughout or not at all.
        for window, track in parts(maps > min(thresholds.candidate, max(threshold, 0.05))):
            heat = np.where(track, maps[window], 0)
            heats = [
                (index, Patch(window[1:], section))
                for index, section in enumerate(heat, window[0].start)
                if np.count_nonzero(section) >= MIN_CANDIDATE_PIXELS
            ]
            outlines = {}
            for first in range(0, len(heats), step := 4 * crops_at_once()):
                batch = heats[first : first + step]
                crops = [self._crop(frames[index], grid, section) for index, section in batch]
                for (index, section), local in zip(batch, self.outliner.look(crops, len(frames) == 1), strict=True):
                    outlines[index] = _joined(frames[index], grid, section, local, thresholds)
            if not outlines:
                continue
            confidence = float(np.mean([surety for _, surety in outlines.values()]))
            confidences.append(confidence * min(1, len(outlines) / min(len(frames), MIN_TRACK_FRAMES)))
            if confidences[-1] >= threshold:
                for index, (outline, _) in outlines.items():
                    _draw(scores[index], outline)
                    disagreements.append(outline.uncertainty)
                anchors.append((confidences[-1], {index: outline.mask for index, (outline, _) in outlines.items()}))
        marked = _steadied(scores) & sector.inside
        findings = [finding for anchor in anchors if (finding := _finding(marked, sector, *anchor))]
        return Proposal(_on_image(marked, sector, image), tuple(findings), uncertainty_of(confidences, disagreements))

    def _crop(self, frame: Raster, grid: Region, heat: Patch) -> Crop:
        """A candidate's enlarged box, for the local stage."""
        core = bounds(heat.values > 0.5 * heat.values.max())
        centre = grid.to_raster(start(heat.window) + middle(core))
        sides = CONTEXT * self.outliner.framing.sides(size(core) * grid.step * frame.spacing)
        return Crop(frame, self.outliner.framing.region(centre, sides, frame.spacing))

    def _lesion(self, image: Image, prompt: Prompt, before: Patch | None) -> Patch:
        """Each prompted frame is outlined from its own prompts, and frames near it follow unless it was only trimmed.

        The rest keep ``before``.
        """
        sector = _sector(image, (*prompt.inside, *(prompt.box or ())), before)
        corner = start(sector.window)

        frame = partial(raster, image, sector=sector)

        def earlier(index: int) -> Patch | None:
            values = before.within((slice(index, index + 1), *sector.window))[0] if before else np.zeros((0, 0), bool)
            return Patch(bounds(values), values[bounds(values)]) if values.any() else None

        prompted = {point[0] for point in prompt.inside} | {point[0] for point in prompt.outside if earlier(point[0])}
        anchors = sorted(prompted | ({box_frame(prompt.box)} if prompt.box else set()))
        outlines: dict[int, Outline] = {}
        for index in anchors:
            own = _in_frame(prompt, index).mapped(lambda point: point[1:] - corner)
            was = earlier(index)
            outlines[index] = self.outliner.outline(frame(index), own, was)
            if was and all(map(was.at, own.inside)):
                continue
            for direction in (-1, 1):
                for other in range(index + direction, index + direction * (REACH_FRAMES + 1), direction):
                    ours = 0 <= other < len(image.voxels) and min(anchors, key=lambda a: abs(a - other)) == index
                    if not ours or not (followed := self._follow(frame(other), outlines[other - direction])):
                        break
                    outlines[other] = followed

        frames = joined([*((slice(index, index + 1),) for index in outlines), *([before.window[:1]] if before else [])])
        window = (*frames, *sector.window)
        values = before.within(window) if before else np.zeros(size(window), bool)
        for index, outline in outlines.items():
            values[index - frames[0].start] = outline.mask.within(whole(values.shape[1:])) & sector.inside
        lesion = Patch(window, values)
        for point in filter(lesion.at, prompt.outside):
            values[tuple(point - start(window))] = False
        inner = bounds(values)
        return Patch(block(start(window) + start(inner), size(inner)), values[inner])

    def _follow(self, frame: Raster, previous: Outline) -> Outline | None:
        """The same lesion one frame on, or None where it has gone."""
        if previous.is_empty:
            return None
        before = previous.mask
        click = as_point(start(before.window) + deepest(before.values, frame.spacing))
        [outline] = self.outliner.look([Crop(frame, previous.region, Prompt(inside=(click,)), previous.probability)])
        overlap = dice(outline.mask.within(before.window), before.values)
        return replace(outline, region=self.outliner.reframed(frame, outline)) if overlap > 0.6 else None

    def examples(self, image: Image, mask: Mask) -> Iterator[tuple[Raster, np.ndarray, np.ndarray]]:
        frames, sector = mask.labelled_frames, Sector.of(image)
        if not sector.inside.any() or _cuts_off(sector, mask):
            sector = Sector.whole(image.voxels.shape[1:])
        for index in frames[:: -(-len(frames) // MAX_TRAINING_FRAMES)]:
            frame = raster(image, index, sector)
            lesions = mask.voxels[index][sector.window]
            if (shrink := max(lesions.shape) / MAX_TRAINING_SIDE) > 1:
                smaller = Region.whole(lesions.shape, as_point(np.ceil(np.divide(lesions.shape, shrink))))
                frame = Raster(np.rint(smaller.sample(frame.voxels)).astype(np.uint8), frame.spacing * smaller.step)
                lesions = smaller.sample(lesions) > 0.5
            yield frame, lesions, np.zeros((0, 2))

    def task(self, network: str, groups: Sequence[Group], rng: np.random.Generator, afresh: bool = False) -> Task:
        # What is rehearsed only marks out the scope.
        groups = [group for group in groups if not group.rehearsed]
        batch, variety = (16, samples.WIDE) if afresh else (fine_tuning.BATCH, samples.NARROW)
        if network == "global":
            return samples.GlobalTask(groups, self.settings["global_size"], rng, batch, variety)
        return OutlineTask(self.outliner, groups, partial(samples.view, variety=variety), samples.decoys, rng, batch)


def raster(image: Image, frame: int, sector: Sector) -> Raster:
    """The scan alone. Its longer side is 100 units, since most frames come without a pixel size."""
    pixel = image.geometry.spacing[1:]
    return Raster(image.voxels[frame][sector.window] * sector.inside, pixel * 100 / (size(sector.window) * pixel).max())


@lru_cache(maxsize=1)
def _other_styles(general: SubpleuralSegmenter, examples: tuple[Example, ...]) -> np.ndarray:
    """Of varied copies of the rehearsed frames. Every fold of a run asks for the same."""
    task = samples.GlobalTask(
        [Group(examples, 1)], general.settings["global_size"], np.random.default_rng(0), OTHER_STYLES
    )
    return general._style(task.draw().inputs)


def _joined(
    frame: Raster, grid: Region, heat: Patch, outline: Outline, thresholds: Thresholds
) -> tuple[Outline, float]:
    """Both stages' outline of one candidate, and how sure they are of it together."""
    # On real lung the two stages go wrong in different places, so their maps are averaged.
    local, peak = outline.probability, float(heat.values.max())
    coarse = grid.paste(heat.within(whole(grid.shape)), frame.voxels.shape, local.window).values
    apart = float(np.abs(local.values - coarse).sum() / (np.maximum(local.values, coarse).sum() + 1))
    mean = np.minimum((local.values + coarse) / (4 * thresholds.border), 1)
    averaged = Outline(Patch(local.window, mean), outline.region, max(outline.uncertainty, apart))
    share = np.count_nonzero(heat.values > 0.5 * peak) / np.prod(grid.shape)
    return averaged, float((peak * outline.confidence) ** (0.5 + 4 * np.exp(-share / thresholds.small_share)))


def _sector(image: Image, points: Sequence[Point], before: Patch | None) -> Sector:
    """A reader who points or draws outside the sector that was found knows better, and gets the whole picture."""
    sector = Sector.of(image)
    inside = Patch(sector.window, sector.inside)
    overhangs = before and (before.values.any(axis=0) & ~inside.within(before.window[1:])).any()
    return Sector.whole(image.voxels.shape[1:]) if overhangs or not all(inside.at(p[1:]) for p in points) else sector


def _cuts_off(sector: Sector, mask: Mask) -> bool:
    marked = mask.voxels.any(axis=0)
    return bool((marked[sector.window] & sector.inside).sum() < 0.8 * marked.sum())


def _in_frame(prompt: Prompt, index: int) -> Prompt:
    inside, outside = (tuple(p for p in points if p[0] == index) for points in (prompt.inside, prompt.outside))
    return Prompt(inside, outside, prompt.box if prompt.box and box_frame(prompt.box) == index else None)


def _draw(scores: np.ndarray, outline: Outline) -> None:
    """Probabilities are kept as bytes, which a long clip can afford."""
    patch = scores[outline.probability.window]
    np.maximum(patch, np.ceil(outline.probability.values * 254).astype(np.uint8), out=patch)


def _steadied(scores: np.ndarray) -> np.ndarray:
    """Threshold after averaging each frame with its two neighbours."""
    last = len(scores) - 1
    triples = (scores[[max(n - 1, 0), n, min(n + 1, last)]] for n in range(len(scores)))
    return np.stack([triple.sum(axis=0, dtype=np.uint16) > 3 * 127 for triple in triples])


def _finding(marked: np.ndarray, sector: Sector, confidence: float, masks: dict[int, Patch]) -> Finding | None:
    kept = {index: mask.values & marked[index][mask.window] for index, mask in masks.items()}
    index = max(kept, key=lambda frame: kept[frame].sum())
    if not kept[index].any():
        return None
    centre = start(sector.window) + start(masks[index].window) + deepest(kept[index], np.ones(2))
    return Finding((index, *as_point(centre)), confidence)


def _on_image(marked: np.ndarray, sector: Sector, image: Image) -> Mask:
    mask = Mask.empty(image.geometry)
    mask.voxels[(slice(None), *sector.window)] = marked
    return mask
