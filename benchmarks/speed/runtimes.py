"""One pass of each network under each CPU runtime."""

import os
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import torch

from benchmarks.common import table
from benchmarks.speed.inputs import Inputs, usual
from lungseg_app.models import catalogue, compiled
from lungseg_app.models.runtime import channels_last, has_bfloat16
from lungseg_app.models.weights import SHIPPED

FINDER_SLAB = (128, 200, 280)


def _torch(network: torch.nn.Module, sample: np.ndarray, mixed: bool) -> None:
    with torch.inference_mode(), torch.autocast("cpu", torch.bfloat16, enabled=mixed):
        network(channels_last(torch.from_numpy(sample)))


def _passes(network: torch.nn.Module, sample: np.ndarray, folder: Path) -> Iterator[tuple[str, Callable[[], object]]]:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime
    from onnxruntime import quantization

    class Calibration(quantization.CalibrationDataReader):
        batches = iter([{"x": sample}])

        def get_next(self) -> dict[str, np.ndarray] | None:
            return next(self.batches, None)

    yield "torch fp32", partial(_torch, network, sample, False)
    if has_bfloat16():
        yield "torch bf16", partial(_torch, network, sample, True)
    plain, small = folder / "fp32.onnx", folder / "int8.onnx"
    torch.onnx.export(network, (torch.from_numpy(sample),), plain, input_names=["x"], dynamo=False)
    unsigned = quantization.QuantType.QUInt8
    quantization.quantize_static(plain, small, Calibration(), activation_type=unsigned, op_types_to_quantize=["Conv"])
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    for name, path in (("fp32", plain), ("int8", small)):
        yield f"ONNX Runtime {name}", partial(onnxruntime.InferenceSession(path, options).run, None, {"x": sample})
    core, graph = compiled.openvino().Core(), compiled.traced(network, sample.shape[1:])
    for name, model, precision in (("fp32", graph, "f32"), ("int8", small, "f32"), ("bf16", graph, "bf16")):
        if precision in ("f32", compiled.precision()):
            yield (
                f"OpenVINO {name}",
                partial(core.compile_model(model, "CPU", {"INFERENCE_PRECISION_HINT": precision}), sample),
            )


def runtimes(inputs: Inputs) -> None:
    columns = {}
    for model in (catalogue.load(SHIPPED / name) for name in catalogue.MODELS):
        for name, network in model.networks.items():
            shape = (1, *FINDER_SLAB) if name == "finder" else network.shape
            sample = np.random.default_rng(0).standard_normal((1, *shape), np.float32)
            with warnings.catch_warnings(action="ignore"):
                passes = _passes(network.module, sample, inputs.scratch)
                columns[name] = {runtime: usual(run, 3 if name == "finder" else 20) for runtime, run in passes}
    rows = (
        [runtime, *(f"{1000 * column[runtime]:.1f}" for column in columns.values())] for runtime in columns["finder"]
    )
    table(["Milliseconds a pass", *columns], rows)
