"""Two CPU processes under torchrun, against one."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file

from lungseg_app.commands import segment
from lungseg_app.imaging.files import write_image
from lungseg_app.models import distributed
from lungseg_app.models.task import Batch
from lungseg_app.models.weights import SHIPPED, Card
from lungseg_app.training import loop
from tests.support.images import ROOT, labelled_folder, sonogram
from tests.support.server import free_port
from tests.training.test_training import Threshold, quiet, small_network


def torchrun(*words):
    launcher = [Path(sys.executable).with_name("torchrun"), "--nproc-per-node", "2", "--master-port", str(free_port())]
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": "", "GLOO_SOCKET_IFNAME": "lo"}
    run = subprocess.run(
        [*launcher, "-m", *words], capture_output=True, text=True, cwd=ROOT, env=environment, check=False
    )
    assert run.returncode == 0 and "leaked" not in run.stderr, run.stderr
    return run.stdout


class Share(Threshold):
    def draw(self):
        whole = super().draw()
        return Batch(
            *(array[distributed.rank() :: distributed.size()] for array in (whole.inputs, whole.target, whole.weight))
        )


def fitted(folder):
    network = small_network()
    loop.fit(network, lambda _: Share(), loop.Schedule(0.02, steps=3, gentle=True), folder / "checkpoint", quiet)
    return {key: value.cpu().contiguous() for key, value in network.state_dict().items()}


def test_two_processes_with_half_a_batch_each_learn_what_one_learns_from_all_of_it(tmp_path, monkeypatch):
    torchrun("tests.training.test_torchrun", tmp_path / "two")
    monkeypatch.setattr(loop, "has_bfloat16", lambda: False)
    alone, first, second = fitted(tmp_path / "one"), *(load_file(tmp_path / f"two/{rank}") for rank in range(2))
    torch.testing.assert_close(first, second, rtol=0, atol=0)
    torch.testing.assert_close(first, alone, rtol=0, atol=5e-4)
    assert (first["2.weight"] - small_network().state_dict()["2.weight"].cpu()).abs().max() > 0.01


def test_train_makes_one_version(tmp_path):
    labelled_folder(tmp_path, {f"f{seed}": sonogram(seed) for seed in range(3)})
    [outcome] = torchrun("lungseg_app", "train", tmp_path, "--model", "brn", "--steps", "2").splitlines()
    [version] = (tmp_path / ".lungseg/models/brn").iterdir()
    assert (
        outcome.startswith("brn v1 ")
        and Card.read(version).steps("local") == Card.read(SHIPPED / "brn").steps("local") + 2
    )


def results(out):
    return {path.relative_to(out): path.read_bytes() for path in out.rglob("*") if path.is_file()}


def test_segment_shares_out_a_folder_and_resumes_where_it_was_interrupted(tmp_path, lungseg, monkeypatch):
    (folder := tmp_path / "frames").mkdir()
    for seed in range(5):
        write_image(sonogram(seed)[0], folder / f"{seed}.png")
    lungseg("segment", folder, "--out", tmp_path / "alone")
    order = segment.Order(tmp_path / "shared", "auto", 0.5, None, False)
    interrupted = segment.segment_all([folder], order)
    assert [next(interrupted) for _ in range(2)] and not (order.out / "lesions.csv").exists()
    done = {path: path.stat().st_mtime_ns for path in order.out.glob("masks/*")}
    assert len(torchrun("lungseg_app", "segment", folder, "--out", order.out).splitlines()) == 5
    assert results(order.out) == results(tmp_path / "alone")
    assert len(done) == 2 and all(path.stat().st_mtime_ns == time for path, time in done.items())


if __name__ == "__main__":
    with distributed.joined(), pytest.MonkeyPatch.context() as patch:
        patch.setattr(loop, "has_bfloat16", lambda: False)
        save_file(fitted(Path(sys.argv[1])), Path(sys.argv[1], str(distributed.rank())))
