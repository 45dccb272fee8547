"""A torch network compiled for the CPU by OpenVINO, from a trace of the module that is kept for the next start."""

import hashlib
import sys
import threading
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
import torch
from platformdirs import user_cache_path
from torch import nn

from lungseg_app.imaging.files import replacing
from lungseg_app.models.runtime import has_bfloat16

ANY = -1
KEPT_GRAPHS = 16
# Tracing is not safe in two threads at once.
_compiling = threading.Lock()
_in_use: WeakValueDictionary[str, Any] = WeakValueDictionary()


@cache
def openvino() -> Any:
    # OpenVINO reports its use to its makers on import, unless it cannot find the module for that.
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    import openvino

    return openvino


@cache
def _core() -> Any:
    return openvino().Core()


def precision() -> str:
    """Left alone, OpenVINO would take float16 on Arm, which these networks have not been checked under."""
    return "bf16" if has_bfloat16() else "f32"


@cache
def _code() -> str:
    """Names all that a trace depends on, besides the weights and their settings."""
    code = hashlib.sha256(repr((openvino().__version__, torch.__version__, version("monai"))).encode())
    for path in sorted(Path(__file__).parent.rglob("*.py")):
        code.update(path.read_bytes())
    return code.hexdigest()


class Compiled:
    """``shape`` is that of one sample, with ``ANY`` for a free axis. The weights must not change afterwards.

    ``module`` is called only if no graph is kept under ``digest``.
    """

    def __init__(self, module: Callable[[], nn.Module], shape: tuple[int, ...], digest: str | None) -> None:
        self._module, self._shape, self._digest = module, shape, digest
        self._model: Any = None
        self._idle: list[Any] = []

    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        """The sigmoid of the network's logits."""
        try:
            request = self._idle.pop()
        except IndexError:
            request = self._compiled().create_infer_request()
        outputs = [request.infer(sample[None], share_inputs=True)[0] for sample in inputs]
        self._idle.append(request)
        return np.concatenate(outputs)

    def _compiled(self) -> Any:
        with _compiling:
            if self._model is None:
                settings = {
                    "INFERENCE_PRECISION_HINT": precision(),
                    "INFERENCE_NUM_THREADS": torch.get_num_threads(),
                    "ENABLE_CPU_PINNING": False,
                }
                key = repr((self._digest, self._shape, settings))
                self._model = _in_use.get(key) or _core().compile_model(self._graph(), "CPU", settings)
                if self._digest:
                    _in_use[key] = self._model
        return self._model

    def _graph(self) -> Any:
        if not self._digest:
            return traced(self._module(), self._shape)
        key = hashlib.sha256(repr((_code(), self._shape, self._digest)).encode())
        kept = user_cache_path("lungseg") / f"{key.hexdigest()[:24]}.xml"
        # The cache only saves seconds, so a folder that is missing, damaged or read-only does no harm.
        with suppress(OSError, RuntimeError):
            weights = openvino().Tensor(np.fromfile(kept.with_suffix(".bin"), np.uint8))
            graph = _core().read_model(kept.read_bytes(), weights)
            kept.touch()
            return graph
        graph = traced(self._module(), self._shape)
        with suppress(OSError, RuntimeError):
            _keep(graph, kept)
        return graph


def traced(network: nn.Module, shape: tuple[int, ...]) -> Any:
    example = torch.zeros(1, *(32 if length == ANY else length for length in shape))
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        script = torch.jit.trace(nn.Sequential(network, nn.Sigmoid()), example, check_trace=False)
        return openvino().convert_model(script, example_input=example, input=[1, *shape])


def _keep(graph: Any, path: Path) -> None:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with replacing(path) as layers, replacing(path.with_suffix(".bin")) as weights:
        openvino().serialize(graph, layers, weights)
    for old in sorted(path.parent.glob("*.xml"), key=lambda file: -file.stat().st_mtime)[KEPT_GRAPHS:]:
        old.unlink()
        old.with_suffix(".bin").unlink()
