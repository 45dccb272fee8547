"""A running server, through HTTP and the browser. Uploads are never cached, and each click is in a new place."""

import shutil
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median

import numpy as np

from benchmarks.common import table
from benchmarks.speed import baselines
from benchmarks.speed.inputs import CLIP_FRAMES, Inputs, timed, usual
from lungseg_app.imaging.files import read_image
from lungseg_app.imaging.volumes import write_volume
from tests.support.browser import Viewer, chromium
from tests.support.server import Server, serving, wait_for

# From the button going down to the new mask being in the viewer.
_TIMED_CLICK = """() => {
  const masks = services.segmentationService;
  addEventListener('pointerdown', ({ timeStamp }) => {
    const { unsubscribe } = masks.subscribe(masks.EVENTS.SEGMENTATION_DATA_MODIFIED, () => {
      unsubscribe();
      window.waited = performance.now() - timeStamp;
    });
  }, { once: true, capture: true });
}"""


def _uploaded(server: Server, path: Path, times: int = 3) -> float:
    files = {"file": (path.name, path.read_bytes())}
    return usual(lambda: server.call("POST", "/infer/auto", files=files).raise_for_status(), times)


def proposals(inputs: Inputs) -> None:
    (studies := inputs.scratch / "empty").mkdir()
    with serving(studies) as server:
        scan, long, clip = (_uploaded(server, path) for path in (inputs.scan, inputs.long_scan, inputs.clip))
        frame = _uploaded(server, inputs.frame, 30)
    image = read_image(inputs.scan)
    rows = [
        ("CT of 133 slices", scan, "MONAI Label's radiology recipe", baselines.radiology_recipe(image)),
        ("The same", scan, "2-D U-Net++ on every slice", baselines.every_slice(image)),
        ("CT of 750 slices", long, "Ours on 133 slices", scan),
        ("Ultrasound frame, 640 x 640", frame, "Dual-stage VGG-16 BRN at 256", vgg := baselines.dual_stage_vgg()),
        (f"Clip, a frame of {CLIP_FRAMES}", clip / CLIP_FRAMES, "The same", vgg),
    ]
    table(
        ["Upload to mask", "Seconds", "Baseline", "Seconds", "Times faster"],
        ([name, ours, baseline, theirs, f"{theirs / ours:.3g}"] for name, ours, baseline, theirs in rows),
    )


def _session(server: Server, case: str, viewer: Viewer, scratch: Path) -> Iterator[tuple[str, float]]:
    client, image = server.client, read_image(next(server.studies.glob(f"{case}.*")))
    yield "Next sample, with its image and prepared mask", timed(_open, server, image.modality)
    k, (rows, columns) = len(image.voxels) // 2, image.voxels.shape[1:]
    points = [[int(0.3 * columns) + 5 * n, int(0.55 * rows) + 3 * n, k] for n in range(9)]
    first, *later = (timed(client.infer, "click", case, {"foreground": [point]}) for point in points)
    yield from (("First click", first), ("Later clicks", median(later)))
    strokes = np.zeros(image.voxels.shape, np.uint8)
    strokes[k, points[0][1], points[0][0] : points[0][0] + 8] = 2
    write_volume(strokes, image.geometry, scratch / "strokes.nrrd")
    names = {"label_info": [{"name": image.modality.label}, {"name": "foreground_scribbles"}]}
    yield "Scribble", timed(client.infer, "scribble", case, names, str(scratch / "strokes.nrrd"))

    yield "OHIF: opening the case", timed(viewer.open, case)
    viewer.page.wait_for_load_state("networkidle")
    viewer.press("a")
    waits = []
    for i, j, _ in points[:5]:
        viewer.page.wait_for_timeout(2000)
        viewer.page.evaluate(_TIMED_CLICK)
        viewer.stroke((0, j, i))
        waits.append(viewer.page.evaluate("window.waited") / 1000)
        viewer.press("Control+z")
    yield "OHIF: a click", median(waits)
    viewer.page.goto("about:blank")
    yield "Dashboard", timed(lambda: (viewer.page.goto(server.url), viewer.page.wait_for_selector("#cases li")))
    viewer.page.goto("about:blank")
    yield "Report", timed(lambda: server.call("GET", f"/report?image={case}").raise_for_status())
    yield "Submit", timed(client.save_label, case, client.infer("auto", case, {})[0], "", {})


def _open(server: Server, modality: str) -> None:
    case = server.client.next_sample(next(iter(server.client.info()["strategies"])), {"modality": modality})["id"]
    server.client.infer("auto", case, {})


def readers(inputs: Inputs) -> None:
    (studies := inputs.scratch / "studies").mkdir()
    shutil.copy(inputs.thin_scan, studies / "ct.nii.gz")
    shutil.copy(inputs.frame, studies / "frame.png")
    columns = []
    with serving(studies) as server, chromium() as browser:
        wait_for(lambda: server.client.info()["datastore"]["label_tags"].get("original") == 2, 120, "the proposals")
        for case in ("frame", "ct"):
            time.sleep(5)
            columns.append(dict(_session(server, case, Viewer(browser, server), inputs.scratch)))
    rows = [[name, *(f"{1000 * column[name]:.0f}" for column in columns)] for name in columns[0]]
    sam = baselines.sam_first_click()
    rows.append(
        [
            f"SAM 2.1 tiny's first click ({1000 * sam:.0f}) over ours",
            *(f"{sam / c['First click']:.0f} times" for c in columns),
        ]
    )
    table(["Milliseconds", "Ultrasound, 640 x 640", "CT, 304 slices"], rows)
