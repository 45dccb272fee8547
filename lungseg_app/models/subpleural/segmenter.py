"""The ultrasound model: sector, global BRN, then the local BRN on each candidate."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, cast

import numpy as np

from lungseg_app.imaging import Image, Mask, Modality
from lungseg_app.imaging.components import block, bounds, deepest, dice, joined, size, start, whole
from lungseg_app.imaging.sector import Sector
from lungseg_app.models.examples import Example, Group
from lungseg_app.models.model import REACH_FRAMES, Proposal, Segmenter, box_frame
from lungseg_app.models.network import Network, Weights
from lungseg_app.models.outline_task import OutlineTask
from lungseg_app.models.outlining import Crop, Framing, Outline, Outliner
from lungseg_app.models.prompts import Point, Prompt, as_point
from lungseg_app.models.regions import Patch, Raster, Region
from lungseg_app.models.subpleural import fine_tuning, samples
from lungseg_app.models.subpleural.anatomy import shipped_anatomy
from lungseg_app.models.subpleural.frames import raster, small_raster, spread_over
from lungseg_app.models.subpleural.proposing import Proposing, Thresholds
from lungseg_app.models.subpleural.scope import Classifier, SiteScope, Style
from lungseg_app.models.subpleural.stages import stages
from lungseg_app.models.task import FineTuning, Task
from lungseg_app.models.weights import SHIPPED

if TYPE_CHECKING:
    from lungseg_app.models.subpleural.encoders import Encoder

STYLE_FRAMES, OTHER_STYLES = 3, 260
MAX_TRAINING_FRAMES = 32

_COMMON = {
    "widths": [16, 24, 32, 48, 64],
    "global_size": 160,
    "framing": {"size": 128, "margin": 1.45, "padding": 12.0, "first_side": 80.0, "max_side": 150.0, "max_aspect": 1.5},
}


class SubpleuralSegmenter(Segmenter):
    name = "brn"
    modality = Modality.ULTRASOUND
    variants: ClassVar = {encoder: _COMMON | {"encoder": encoder} for encoder in ("resnet18", "vgg16")}

    def __init__(self, settings: dict[str, Any]) -> None:
        super().__init__(settings)
        self.networks, self.shared_weights = stages(settings), shipped_anatomy().digest
        self.outliner = Outliner(self.networks["local"], Framing(**settings["framing"]), samples.picture, ((-1,),))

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
        return self._styles(raster(image, index, Sector.of(image)) for index in spread_over(image, STYLE_FRAMES))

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

    def _whole(self, frame: Raster) -> Region:
        return Region.whole(frame.voxels.shape, (self.settings["global_size"],) * 2)

    def proposing(self, image: Image) -> Proposing:
        thresholds = Thresholds(**self.settings.get("thresholds", {}))
        return Proposing(image, self.networks["global"], self.outliner, thresholds)

    def _segment(self, image: Image, threshold: float) -> Proposal:
        """A version with a scope answers only for images like its site's, which need no warning."""
        warning = None if self.scope else shipped_anatomy().warning(image)
        if not Sector.of(image).inside.any():
            return Proposal(Mask.empty(image.geometry), (), 0.0, warning=warning)
        return replace(self.proposing(image).proposal(threshold), warning=warning)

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
            frame, lesions = small_raster(image, index, sector), mask.voxels[index][sector.window]
            yield frame, Region.whole(lesions.shape, frame.voxels.shape).sample(lesions) > 0.5, np.zeros((0, 2))

    def task(self, network: str, groups: Sequence[Group], rng: np.random.Generator, afresh: bool = False) -> Task:
        # What is rehearsed only marks out the scope.
        groups = [group for group in groups if not group.rehearsed]
        batch, variety = (16, samples.WIDE) if afresh else (fine_tuning.BATCH, samples.NARROW)
        if network == "global":
            return samples.GlobalTask(groups, self.settings["global_size"], rng, batch, variety)
        return OutlineTask(self.outliner, groups, partial(samples.view, variety=variety), samples.decoys, rng, batch)


@lru_cache(maxsize=1)
def _other_styles(general: SubpleuralSegmenter, examples: tuple[Example, ...]) -> np.ndarray:
    """Of varied copies of the rehearsed frames. Every fold of a run asks for the same."""
    task = samples.GlobalTask(
        [Group(examples, 1)], general.settings["global_size"], np.random.default_rng(0), OTHER_STYLES
    )
    return general._style(task.draw().inputs)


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
