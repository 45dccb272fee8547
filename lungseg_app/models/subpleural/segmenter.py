"""The ultrasound model: sector, global BRN, then the local BRN on each candidate."""

from collections.abc import Iterator, Sequence
from typing import Any, ClassVar

import numpy as np
from scipy import ndimage

from lungseg_app.imaging import Image, Mask, Modality
from lungseg_app.imaging.components import Window, deepest, parts, size, start
from lungseg_app.models import prompts
from lungseg_app.models.examples import Group
from lungseg_app.models.lessons import Lesson
from lungseg_app.models.model import Finding, Proposal, Segmenter, doubt
from lungseg_app.models.outline_lesson import OutlineLesson
from lungseg_app.models.outlining import Framing, Outline, Outliner
from lungseg_app.models.prompts import Prompt, as_point
from lungseg_app.models.regions import Raster, Region
from lungseg_app.models.runtime import probabilities
from lungseg_app.models.subpleural import samples
from lungseg_app.models.subpleural.network import BRN
from lungseg_app.models.subpleural.sector import Sector

MAX_TRAINING_FRAMES = 32
MAX_TRAINING_SIDE = 448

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
        self._stages = {
            "global": BRN(settings["encoder"], 1, settings["widths"]),
            "local": BRN(settings["encoder"], 1 + prompts.CHANNELS, settings["widths"]),
        }
        self.networks = dict(self._stages)
        self.outliner = Outliner(self.networks["local"], Framing(**settings["framing"]), samples.picture, ((-1,),))

    def prepare_from_scratch(self, network: str) -> None:
        self._stages[network].encoder.load_imagenet()

    def _segment(self, image: Image, threshold: float) -> Proposal:
        raise NotImplementedError

    def _outline(self, image: Image, prompt: Prompt) -> Mask:
        raise NotImplementedError

    def examples(self, image: Image, mask: Mask) -> Iterator[tuple[Raster, np.ndarray, np.ndarray]]:
        """Where a clip's label does not say which frames were looked at, only the marked ones surely were."""
        marked = np.flatnonzero(mask.voxels.any(axis=(1, 2))).tolist()
        frames = list(mask.frames if mask.frames is not None else marked or range(len(mask.voxels)))
        sector = Sector.of(image.voxels)
        for index in frames[:: -(-len(frames) // MAX_TRAINING_FRAMES)]:
            frame = sector.raster(image.voxels[index], image.geometry.spacing[1:])
            lesions = mask.voxels[index][sector.window]
            if (shrink := max(lesions.shape) / MAX_TRAINING_SIDE) > 1:
                smaller = Region.whole(lesions.shape, as_point(np.ceil(np.divide(lesions.shape, shrink))))
                frame = Raster(np.rint(smaller.sample(frame.voxels)).astype(np.uint8), frame.spacing * smaller.step)
                lesions = smaller.sample(lesions) > 0.5
            yield frame, lesions, np.zeros((0, 2))

    def lesson(self, network: str, groups: Sequence[Group], rng: np.random.Generator) -> Lesson:
        if network == "global":
            return samples.GlobalLesson(groups, self.settings["global_size"], rng)
        return OutlineLesson(self.outliner, groups, samples.view, samples.decoys, rng)
