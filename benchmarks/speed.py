"""How long users wait: ``python -m benchmarks.speed DATA``, on an idle machine. Needs benchmarks/requirements.txt."""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

import numpy as np
import torch
from transformers import Sam2Model

from benchmarks.common import table
from lungseg_app.imaging.files import read_image
from lungseg_app.phantoms.ultrasound.simulator import Simulator
from tests.browser import Viewer, chromium
from tests.server import Server, serving

LONG_CT, FRAME = "chest_scans_train/R01-001.nii.gz", "lung_lesions_val/Cov_Oliviera_2020_Fig14_f000.png"

# From the button going down to the new mask being in the viewer.
_TIMED_CLICK = """() => new Promise((done) => {
  const masks = services.segmentationService;
  addEventListener('pointerdown', ({ timeStamp }) => {
    const { unsubscribe } = masks.subscribe(masks.EVENTS.SEGMENTATION_DATA_MODIFIED, () => {
      unsubscribe();
      window.waited = performance.now() - timeStamp;
    });
  }, { once: true, capture: true });
  done();
})"""


def timed(work: Callable[..., object], *arguments: object) -> float:
    began = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - began


def sam_clicks() -> tuple[float, float]:
    """The networks of SAM 2.1 tiny alone, warmed up: a first click on an image, and a later one."""
    model, pixels = (
        Sam2Model.from_pretrained("facebook/sam2.1-hiera-tiny", use_kernels=False).eval(),
        torch.rand(1, 3, 1024, 1024),
    )
    click = {"input_points": torch.full((1, 1, 1, 2), 512.0), "input_labels": torch.ones(1, 1, 1, dtype=torch.int)}
    with torch.inference_mode():
        embeddings = model.get_image_embeddings(pixels)
        return timed(lambda: model(pixel_values=pixels, **click)), timed(
            lambda: model(image_embeddings=embeddings, **click)
        )


def command_line(data: Path, scratch: Path) -> None:
    rows = []
    inputs = [
        "scanner_dicom/ct_series",
        *(f"chest_scans_val/{p.name}" for p in sorted(data.glob("chest_scans_val/*.gz"))),
    ]
    for name in (*inputs, LONG_CT, FRAME, "scanner_dicom/ultrasound/examples_ybr_color.dcm"):
        began = time.perf_counter()
        command = [sys.executable, "-m", "lungseg_app", "segment", data / name, "--out", scratch / "out"]
        _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
        assert status == 0
        rows.append([name, f"{time.perf_counter() - began:.1f}", f"{usage.ru_maxrss / 1e6:.1f}"])
    table(["`lungseg segment`, from a cold start", "Seconds", "Peak GB"], rows)


def clicks(server: Server, case: str, viewer: Viewer, sam: tuple[float, float]) -> list[object]:
    """Each click is in another place, where nothing is marked, so that each outlines a new lesion."""
    image = read_image(next(server.studies.glob(f"{case}.*")))
    proposing = timed(server.client.infer, "auto", case, {})
    k, (rows, columns) = len(image.voxels) // 2, image.voxels.shape[1:]
    points = [[int(0.3 * columns) + 5 * n, int(0.55 * rows) + 3 * n, k] for n in range(9)]
    first, *later = (timed(server.client.infer, "click", case, {"foreground": [point]}) for point in points)

    viewer.open(case)
    viewer.page.wait_for_load_state("networkidle")
    viewer.press("a")
    waits = []
    for i, j, _ in points[:5]:
        viewer.page.wait_for_timeout(2000)
        viewer.page.evaluate(_TIMED_CLICK)
        viewer.stroke((0, j, i))
        waits.append(viewer.page.evaluate("window.waited") / 1000)
        viewer.press("Control+z")
    viewer.page.goto("about:blank")
    milliseconds = (f"{1000 * seconds:.0f}" for seconds in (proposing, first, median(later), median(waits)))
    return [f"{image.modality}, {image.geometry.size_text}", *milliseconds, f"{sam[0] / first:.0f}"]


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("data", type=Path, help="the folder that holds the unpacked data sets")
    data = parser.parse_args().data
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        command_line(data, scratch)
        sam = sam_clicks()
        (scratch / "studies").mkdir()
        shutil.copy(data / LONG_CT, scratch / "studies/ct.nii.gz")
        shutil.copy(data / FRAME, scratch / "studies/frame.png")
        with serving(scratch / "studies") as server, chromium() as browser:
            rows = [clicks(server, case, Viewer(browser, server), sam) for case in ("frame", "ct")]
    table(
        ["Milliseconds", "Proposal", "First click", "Later clicks", "Click in OHIF", "SAM's first click over ours"],
        rows,
    )
    print(f"SAM 2.1 tiny: {1000 * sam[0]:.0f} ms for a first click, {1000 * sam[1]:.0f} ms for a later one")
    seconds = [timed(Simulator().clip, (0, number)) for number in range(200)]
    print(f"Simulated ultrasound: {1 / np.mean(seconds):.0f} frames a second")


if __name__ == "__main__":
    main()
