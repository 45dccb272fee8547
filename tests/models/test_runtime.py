"""The compiled networks against the modules that they come from, and the paths that a GPU takes."""

import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from lungseg_app.models import catalogue, compiled, runtime
from lungseg_app.models.network import Network, Weights
from lungseg_app.models.nodule import proposing
from lungseg_app.models.regions import Region
from lungseg_app.models.weights import SHIPPED
from lungseg_app.training.dataset import Dataset, Labelled
from lungseg_app.training.recipe import Recipe
from lungseg_app.training.trainer import train
from tests.support.images import SAMPLES, dice, phantom, shipped, sonogram
from tests.support.server import WITHOUT_BFLOAT16

CASES = {"brn": sonogram, "wi_unetpp": phantom}
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA GPU")


def in_torch(folder):
    model = catalogue.load(folder)
    for network in model.networks.values():
        network.thaw()
    return model


@pytest.mark.parametrize("name", CASES)
def test_the_compiled_networks_mark_what_torch_marks_with_and_without_bfloat16(name, monkeypatch):
    image = CASES[name]()[0]
    expected = in_torch(SHIPPED / name).segment(image)
    assert dice(shipped(name).segment(image).mask.voxels, expected.mask.voxels) > 0.99
    monkeypatch.setattr(compiled, "precision", lambda: "f32")
    exact = catalogue.load(SHIPPED / name).segment(image)
    assert dice(exact.mask.voxels, expected.mask.voxels) > 0.999 and exact.confidences == pytest.approx(
        expected.confidences, abs=1e-3
    )


@pytest.mark.skipif(torch.cuda.is_available(), reason="nothing is compiled for a GPU")
def test_the_kept_graph_follows_new_weights_and_a_damaged_one_is_made_again(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    sample, answers = np.random.default_rng(0).standard_normal((2, 1, 6, 5), np.float32), []
    for seed in (0, 1, 1, 1):
        torch.manual_seed(seed)
        network = torch.nn.Conv2d(1, 1, 3).eval()
        if len(answers) == 3:
            for path in tmp_path.glob("lungseg/*.bin"):
                path.write_bytes(b"")
        save_file(network.state_dict(), tmp_path / "weights")
        loaded = Network(lambda: torch.nn.Conv2d(1, 1, 3), (1, 6, 5))
        loaded.load(Weights.read(tmp_path / "weights", {}))
        answers.append(loaded(sample))
        np.testing.assert_allclose(answers[-1], runtime.probabilities(network, sample), atol=0.01)
    assert len(list(tmp_path.glob("lungseg/*.xml"))) == 2


def test_segmenting_opens_no_connection_and_leaves_no_consent_file(tmp_path):
    script = """import sys
sys.addaudithook(lambda event, _: event in ("socket.connect", "socket.getaddrinfo", "os.fork") and print(event))
from lungseg_app import api
api.segment(api.read("sample_data/us-small.png"))
print([name for name, module in sys.modules.items() if name.startswith("openvino_telemetry") and module])"""
    environment = {
        key: value for key, value in os.environ.items() if key not in ("CI", "XDG_CACHE_HOME", "MPLCONFIGDIR")
    }
    run = subprocess.run(
        [sys.executable, "-c", script], env=environment | {"HOME": str(tmp_path)}, capture_output=True, check=True
    )
    assert run.stdout == b"[]\n" and {path.name for path in tmp_path.iterdir()} <= {".cache"}


def imports_of(*words, **environment):
    command = [sys.executable, "-X", "importtime", "-m", "lungseg_app", *words]
    run = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, check=True)
    return {line.rpartition("|")[2].strip() for line in run.stderr.splitlines()}


@pytest.mark.skipif(torch.cuda.is_available(), reason="nothing is compiled for a GPU")
def test_monai_is_imported_neither_for_help_nor_once_the_networks_are_compiled(tmp_path):
    assert not {"monai", "torch"} & imports_of("--help")
    words = ["segment", SAMPLES / "us-small.png", SAMPLES / "ct-labelled.nii.gz", "--out", tmp_path / "out"]
    assert ["monai" in imports_of(*words, XDG_CACHE_HOME=str(tmp_path)) for _ in range(2)] == [True, False]


def test_a_processor_that_is_held_to_avx2_segments_in_float32():
    script = """from lungseg_app import api
from lungseg_app.models import compiled, runtime
print(runtime.has_bfloat16(), compiled.precision(), api.segment(api.read("sample_data/us-small.png")).voxels.any())"""
    held = WITHOUT_BFLOAT16 | {"CUDA_VISIBLE_DEVICES": ""}
    run = subprocess.run([sys.executable, "-c", script], env=os.environ | held, capture_output=True, check=True)
    assert run.stdout == b"False f32 True\n"


@pytest.mark.parametrize(
    ("name", "units", "is_used"),
    [("Intel Xeon", "avx512_bf16", False), ("Intel Xeon", "amx_bf16", True), ("AMD EPYC", "avx512_bf16", True)],
)
def test_bfloat16_is_used_only_where_it_is_faster(monkeypatch, name, units, is_used):
    monkeypatch.setattr(runtime, "device", lambda: torch.device("cpu"))
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"cpu_name": name, units: True})
    monkeypatch.setattr(torch.ops.mkldnn, "_is_mkldnn_bf16_supported", lambda: True)
    assert runtime.has_bfloat16() == is_used


def test_batches_of_crops_give_what_single_crops_give(monkeypatch):
    image = phantom()[0]
    results = []
    for count in (1, 16):
        monkeypatch.setattr(proposing, "crops_at_once", lambda count=count: count)
        results.append(shipped("wi_unetpp").segment(image))
    assert dice(*(result.mask.voxels for result in results)) > 0.99 and len(results[0].findings) == len(
        results[1].findings
    )


def test_resampling_on_the_device_is_the_same_resampling():
    voxels, region = phantom()[0].voxels[::-1], Region.covering((11.3, 90, 200.6), (30, 70, 41), (17, 40, 52))
    np.testing.assert_allclose(
        region.sample_on_device(voxels, (-1000, 300)).cpu(), region.sample(voxels, (-1000, 300)), atol=0.5
    )


@needs_gpu
@pytest.mark.parametrize("name", CASES)
def test_a_gpu_trains_and_segments(name, tmp_path):
    data = [Dataset("simulated", [Labelled("one", "p", CASES[name])])]
    train(Recipe(name, steps=5), data, SHIPPED / name, tmp_path / "model", tmp_path / "work", lambda *_: None)
    model, (image, truth) = catalogue.load(tmp_path / "model"), CASES[name]()
    assert all(next(network.module.parameters()).is_cuda for network in model.networks.values())
    assert dice(model.segment(image).mask.voxels, truth.voxels) > 0.8
