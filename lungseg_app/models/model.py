"""What the rest of the product knows of a model."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np

from lungseg_app.errors import InputError
from lungseg_app.imaging import Image, Mask, Modality
from lungseg_app.imaging.perceptual_hash import thumbnail
from lungseg_app.models.calibration import Calibration
from lungseg_app.models.examples import Group
from lungseg_app.models.network import Network
from lungseg_app.models.prompts import Point, Prompt, check_prompt
from lungseg_app.models.regions import Patch, Raster
from lungseg_app.models.task import FineTuning, Task

DEFAULT_SENSITIVITY = 0.5
# A prompt in a clip changes at most so many frames on either side of its own.
REACH_FRAMES = 15


@dataclass(frozen=True)
class Finding:
    """A voxel in a proposed lesion, and how sure the model is of that lesion, from 0 to 1."""

    point: Point
    confidence: float


class NearMiss(NamedTuple):
    """A candidate that is in no mask, but was nearly accepted or is large. Its diameter is rough."""

    point: Point
    confidence: float
    diameter_mm: float


@dataclass(frozen=True)
class Proposal:
    """``uncertainty`` is 0 when the model is sure of everything in the image, and at most 1.

    A ``warning`` says that the image is not of the kind that the model is for.
    """

    mask: Mask
    findings: tuple[Finding, ...]
    uncertainty: float
    near_misses: tuple[NearMiss, ...] = ()
    warning: str | None = None

    @property
    def confidences(self) -> dict[Point, float]:
        return {finding.point: finding.confidence for finding in self.findings}

    def confidence_in(self, mark: Patch) -> float:
        return max((finding.confidence for finding in self.findings if mark.at(finding.point)), default=0.0)

    def calibrated(self, calibration: Calibration) -> Proposal:
        findings = tuple(Finding(each.point, calibration.confidence(each.confidence)) for each in self.findings)
        near = tuple(each._replace(confidence=calibration.confidence(each.confidence)) for each in self.near_misses)
        return replace(self, findings=findings, near_misses=near)


class Scope(Protocol):
    """The kinds of image that a model was fine-tuned on. The ``general`` model, which was not, answers for others."""

    @property
    def general(self) -> Segmenter: ...

    def covers(self, image: Image) -> bool: ...

    def write(self, path: Path) -> None: ...


class Segmenter(ABC):
    """A locating and an outlining network, with the settings that they were trained under."""

    name: ClassVar[str]
    modality: ClassVar[Modality]
    variants: ClassVar[dict[str, dict[str, Any]]]
    networks: dict[str, Network]
    # Tells one trained state from every other, also when an upgrade ships new weights.
    fingerprint = ""
    # The digest of any weights that all of its versions use.
    shared_weights = ""
    scope: Scope | None = None

    def __init__(self, settings: dict[str, Any]) -> None:
        self.settings = settings
        self.calibration = Calibration(**settings.get("calibration", {}))
        self._warm = False

    def segment(self, image: Image, sensitivity: float = DEFAULT_SENSITIVITY) -> Proposal:
        """Mark every lesion that scores at least 1 - ``sensitivity``. A confidence is that score, calibrated."""
        self._check(image)
        if not 0 <= sensitivity <= 1:
            raise InputError(f"expected a sensitivity from 0 to 1, got {sensitivity}")
        return self._answering(image)._segment(image, 1 - sensitivity).calibrated(self.calibration)

    def outline(self, image: Image, prompt: Prompt) -> Mask:
        """The one lesion that a box or clicks point at."""
        lesion, mask = self.lesion(image, prompt), Mask.empty(image.geometry)
        mask.voxels[lesion.window] = lesion.values
        return mask

    def lesion(self, image: Image, prompt: Prompt, before: Patch | None = None) -> Patch:
        """The same as a block of the image. With ``before``, the clicks correct that outline."""
        self._check(image)
        check_prompt(prompt, image.geometry)
        if not (prompt.inside or prompt.box or before):
            raise InputError("expected a box or a click inside the lesion")
        return self._answering(image)._lesion(image, prompt, before)

    def _answering(self, image: Image) -> Segmenter:
        return self.scope.general if self.scope and not self.scope.covers(image) else self

    def embedding(self, image: Image, proposal: Proposal) -> np.ndarray:
        """Near for images that look alike, as a whole and around their likeliest lesion."""
        likeliest = max(proposal.findings, key=lambda finding: finding.confidence, default=None)
        features = (self.scope.general if self.scope else self)._features(image, likeliest.point if likeliest else None)
        features -= features.mean()
        return np.concatenate([features / (np.linalg.norm(features) + 1e-6), 0.5 * thumbnail(image, side=8)])

    def warm_up(self) -> None:
        """Pay now for what the first answer would otherwise wait for."""
        for network in () if self._warm else self.networks.values():
            network.warm_up()
        if self.scope:
            self.scope.general.warm_up()
        self._warm = True

    def _check(self, image: Image) -> None:
        if image.modality is not self.modality:
            raise InputError(f"model {self.name} is for {self.modality}, but this image is {image.modality}")

    def prepare_from_scratch(self, network: str) -> None:  # noqa: B027
        """Give a new network any better start than random weights."""

    def read_scope(self, path: Path, general: Segmenter) -> None:
        raise InputError(f"{self.name} has no use for {path.name}")

    def fit_scope(self, groups: Sequence[Group], general: Segmenter) -> None:  # noqa: B027
        """After fine-tuning on these, leave other kinds of image to the ``general`` model, if it can tell them."""

    @abstractmethod
    def prepare_fine_tuning(self, groups: Sequence[Group], networks: Sequence[str]) -> dict[str, FineTuning]:
        """Give these networks the best start for these examples, and say how each is to be trained."""

    @abstractmethod
    def _features(self, image: Image, point: Point | None) -> np.ndarray:
        """What the locating network makes of an image, and of the lesion at ``point`` if there is one."""

    @abstractmethod
    def _segment(self, image: Image, threshold: float) -> Proposal:
        """With scores for confidences."""

    @abstractmethod
    def _lesion(self, image: Image, prompt: Prompt, before: Patch | None) -> Patch: ...

    @abstractmethod
    def examples(self, image: Image, mask: Mask) -> Iterator[tuple[Raster, np.ndarray, np.ndarray]]:
        """What a labelled case gives to train on: rasters, each with its mask and sites."""

    @abstractmethod
    def task(self, network: str, groups: Sequence[Group], rng: np.random.Generator, afresh: bool = False) -> Task:
        """A network is fine-tuned unless it learns ``afresh``, when it need not keep what it knows."""


def box_frame(box: tuple[Point, Point]) -> int:
    """The frame of a clip that a box is taken to be drawn in."""
    return (box[0][0] + box[1][0]) // 2


def uncertainty_of(confidences: Sequence[float], disagreements: Sequence[float]) -> float:
    """A proposal's uncertainty: half for its least certain candidate, half for its least certain outline."""
    return 0.5 * max((1 - abs(2 * c - 1) for c in confidences), default=0.0) + 0.5 * max(disagreements, default=0.0)
