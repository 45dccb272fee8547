"""One of a model's networks: its weights, its torch module, and the compiled copy that a CPU answers with."""

import hashlib
import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import safetensors.torch
from platformdirs import user_cache_path
from torch import Tensor, nn

from lungseg_app.imaging.files import blaming
from lungseg_app.models.compiled import ANY, Compiled
from lungseg_app.models.runtime import device, place, probabilities


@dataclass(frozen=True, eq=False)
class Weights:
    """``digest`` names the tensors together with the settings that their network is built from."""

    file_name: str
    tensors: dict[str, Tensor]
    digest: str

    @classmethod
    def read(cls, path: Path, settings: object) -> Weights:
        with blaming(name := f"{path.parent.name}/{path.name}"):
            content = path.read_bytes()
            digest = hashlib.sha256(repr(settings).encode() + content).hexdigest()
            return cls(name, safetensors.torch.load(content), digest)


class Network:
    """The module is built only when it is needed, because that imports MONAI and a compiled copy does without it.

    ``shape`` is that of one input sample, with ``ANY`` for a free axis.
    """

    def __init__(self, build: Callable[[], nn.Module], shape: tuple[int, ...]) -> None:
        self._build, self.shape = build, shape
        self._weights: Weights | None = None
        self._compiled: Compiled | None = None

    @cached_property
    def module(self) -> nn.Module:
        # MONAI imports pyplot, which would otherwise make folders of its own in the user's home.
        os.environ.setdefault("MPLCONFIGDIR", str(user_cache_path("lungseg") / "matplotlib"))
        module = self._build()
        if self._weights:
            with blaming(self._weights.file_name):
                module.load_state_dict(self._weights.tensors)
        return place(module)

    def load(self, weights: Weights) -> None:
        self._weights = weights
        self.freeze(weights.digest)

    @property
    def digest(self) -> str | None:
        """Of the weights that were loaded."""
        return self._weights.digest if self._weights else None

    def as_loaded(self) -> Network:
        """A copy with the weights that were loaded, whatever training has done since."""
        assert self._weights
        copy = Network(self._build, self.shape)
        copy.load(self._weights)
        return copy

    def freeze(self, digest: str | None = None) -> None:
        """Promise that the weights stay as they are until ``thaw``. With their digest, the compiled graph is kept."""
        if device().type == "cpu":
            self._compiled = Compiled(lambda: self.module, self.shape, digest)

    def thaw(self) -> nn.Module:
        """The module, to be trained."""
        self._compiled = None
        return self.module

    def __call__(self, inputs: np.ndarray | Tensor) -> np.ndarray:
        """The sigmoid of the logits, for inputs indexed [sample, channel, ...]."""
        if self._compiled:
            return self._compiled(np.ascontiguousarray(inputs.numpy() if isinstance(inputs, Tensor) else inputs, "f4"))
        return probabilities(self.module, inputs)

    def warm_up(self) -> None:
        self(np.zeros([1, *(32 if length == ANY else length for length in self.shape)]))
