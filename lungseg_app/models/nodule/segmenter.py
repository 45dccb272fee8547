"""The CT model: anatomy, finder, then WI-U-Net++ on each candidate."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, ClassVar, cast

import numpy as np
from torch import nn

from lungseg_app.imaging import Image, Mask, Modality
from lungseg_app.imaging.components import Window, middle, size, whole, widened
from lungseg_app.models import prompts
from lungseg_app.models.compiled import ANY
from lungseg_app.models.examples import Example, Group
from lungseg_app.models.model import Proposal, Segmenter
from lungseg_app.models.network import Network
from lungseg_app.models.nodule import samples
from lungseg_app.models.nodule.anatomy import Survey, axial_scan, shipped_anatomy
from lungseg_app.models.nodule.enhancement import enhance
from lungseg_app.models.nodule.finder import LIMITS_HU, Candidate, FinderNetwork, find, finder_input
from lungseg_app.models.nodule.fine_tuning import SURE, FineTuningTask
from lungseg_app.models.nodule.proposing import Proposer
from lungseg_app.models.outline_task import OutlineTask
from lungseg_app.models.outlining import Framing, Outliner
from lungseg_app.models.prompts import Point, Prompt
from lungseg_app.models.regions import Patch, Raster, Region
from lungseg_app.models.runtime import pooled
from lungseg_app.models.task import FineTuning, Task

PICTURE_CHANNELS = 5
OUTLINER_CHANNELS = PICTURE_CHANNELS + prompts.CHANNELS
MAX_CANDIDATES = 300
# The cut that gives the best expected Dice is half of that Dice, which matters for lesions that are mostly border.
CUT = 0.42
FEATURE_VOXELS = 24
WHOLE_SCAN_SITES, MAX_SEARCHED = 5000, 8

_COMMON = {
    "finder": {"widths": [16, 32, 64], "step_mm": 1.0},
    "enhancement": {"level": -600, "width": 1500, "clip_limit": 2.0, "tiles": 2},
    "framing": {"size": 32, "margin": 1.4, "padding": 7.0, "first_side": 30.0, "max_side": 160.0, "max_aspect": 1.0},
}


class NoduleSegmenter(Segmenter):
    name = "wi_unetpp"
    modality = Modality.CT
    variants: ClassVar = {
        "3d": _COMMON | {"outliner": {"dims": 3, "widths": [32, 48, 64, 64, 32], "stride": 2, "detail_width": 16}},
        "2d": _COMMON | {"outliner": {"dims": 2, "widths": [32, 48, 64, 96, 128], "stride": 1, "detail_width": 16}},
    }

    def __init__(self, settings: dict[str, Any]) -> None:
        super().__init__(settings)
        self.anatomy = shipped_anatomy()
        self.shared_weights = self.anatomy.digest
        self._marked: dict[Example, tuple[list[Candidate], list[Window]]] = {}
        self.networks = {
            "finder": Network(partial(FinderNetwork, settings["finder"]["widths"]), (1, ANY, ANY, ANY)),
            "outliner": Network(self._new_outliner, (OUTLINER_CHANNELS, *[settings["framing"]["size"]] * 3)),
        }
        mirrors = ((-1, -2), (-1, -3), (-2, -3))
        self.outliner = Outliner(self.networks["outliner"], Framing(**settings["framing"]), self._picture, mirrors, CUT)

    def _new_outliner(self) -> nn.Module:
        from lungseg_app.models.nodule.wi_unetpp import WIUNetPlusPlus

        return WIUNetPlusPlus(channels=OUTLINER_CHANNELS, **self.settings["outliner"])

    def _picture(self, scan: Raster, region: Region) -> np.ndarray:
        """The paper's three channels, then the crop's scale and where the scanner's own slices lie in it."""
        channels = np.empty((PICTURE_CHANNELS, *region.shape), np.float32)
        channels[:3] = enhance(region.sample(scan.voxels, LIMITS_HU), **self.settings["enhancement"])
        channels[3] = np.log(2 * region.step[-1] * scan.spacing[-1])
        channels[4] = (np.cos(2 * np.pi * region.positions()[0]) * np.clip(1 - 2 * region.step[0], 0, 1))[:, None, None]
        return channels

    def candidates(self, scan: Raster, floor: float, survey: Survey | None = None) -> list[Candidate]:
        """Masses go first, since the finder sees only parts of one."""
        survey, step_mm = survey or self.anatomy.survey(scan), self.settings["finder"]["step_mm"]
        found = find(self.networks["finder"], scan, (survey.grid, survey.searched), step_mm, floor)[:MAX_CANDIDATES]
        return [*survey.mass_candidates(found), *found]

    def _segment(self, image: Image, threshold: float) -> Proposal:
        axial, scan = axial_scan(image)
        survey = self.anatomy.survey(scan)
        candidates = self.candidates(scan, float(np.clip(threshold, 0.05, 0.25)), survey)
        return Proposer(scan, survey, self.outliner, threshold).propose(candidates, axial, image.geometry)

    def warm_up(self) -> None:
        if not self._warm:
            self.anatomy.network.warm_up()
        super().warm_up()

    def _lesion(self, image: Image, prompt: Prompt, before: Patch | None) -> Patch:
        axial, scan = axial_scan(image)
        turned = before and Patch(axial.turn_window(before.window), axial.turn(before.values))
        lesion = self.outliner.outline(scan, prompt.mapped(axial.turn_point), turned).mask
        window = axial.turn_window_back(lesion.window)
        values = np.zeros(size(window), bool)
        axial.turn(values)[...] = lesion.values
        return Patch(window, values)

    def examples(self, image: Image, mask: Mask) -> Iterator[tuple[Raster, np.ndarray, np.ndarray]]:
        axial, scan = axial_scan(image)
        yield scan, axial.turn(mask.voxels), self.anatomy.survey(scan).sites

    def prepare_fine_tuning(self, groups: Sequence[Group], networks: Sequence[str]) -> dict[str, FineTuning]:
        # No real nodule can be shipped to rehearse, so only a low rate keeps the outliner from forgetting them.
        return {"finder": FineTuning(170, 1.5e-3, steps_a_case=25), "outliner": FineTuning(50, 3e-4)}

    def task(self, network: str, groups: Sequence[Group], rng: np.random.Generator, afresh: bool = False) -> Task:
        step_mm = self.settings["finder"]["step_mm"]
        for group in groups:
            # Searching a whole scan takes a second, so only the most corrected ones are.
            scans = sorted((e for e in group.examples if len(e.sites) > WHOLE_SCAN_SITES), key=lambda e: -e.weight)
            self._marked |= {scan: ([], []) for scan in scans[MAX_SEARCHED:]}
        if network == "finder" and afresh:
            return samples.FinderTask(groups, step_mm, rng)
        if network == "finder":
            return FineTuningTask(groups, step_mm, rng, self.networks[network].as_loaded(), self._mistakes)
        return OutlineTask(self.outliner, groups, samples.view, self._decoys, rng, 16 if afresh else 8)

    def _marks(self, example: Example) -> tuple[list[Candidate], list[Window]]:
        """The false candidates in an example, masses and then the likeliest first, and what the finder misses."""
        if example not in self._marked:
            scan, numbers = example.open()
            false, found = [], set()
            for candidate in self.candidates(scan, floor=0.05):
                touched = set(np.unique(numbers[widened(candidate.window, 2, numbers.shape)]).tolist()) - {0}
                false += [] if touched else [candidate]
                found |= touched if candidate.probability > SURE and not candidate.wide else set()
            self._marked[example] = false, [w for number, w in enumerate(example.lesions, 1) if number not in found]
        return self._marked[example]

    def _mistakes(self, example: Example) -> list[Window]:
        false, missed = self._marks(example)
        return [*missed, *(c.window for c in false if c.probability > 1 - SURE and not c.wide)]

    def _decoys(self, example: Example) -> list[Window]:
        return [candidate.window for candidate in self._marks(example)[0][: 2 + len(example.sites) // 100]]

    def _features(self, image: Image, point: Point | None) -> np.ndarray:
        axial, scan = axial_scan(image)
        centre = axial.turn_point(np.array(point)) if point else middle(whole(scan.voxels.shape))
        region = Region(centre, self.settings["finder"]["step_mm"] / scan.spacing, (FEATURE_VOXELS,) * 3)
        return pooled(cast(FinderNetwork, self.networks["finder"].module).encode, finder_input(scan, region))
