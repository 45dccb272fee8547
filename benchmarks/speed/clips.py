"""Time and peak memory on a long clip: 1,000 simulated frames of 1024 x 768, as an MP4. Linux only."""

import re
from collections.abc import Callable, Iterator
from pathlib import Path

import cv2
import numpy as np

from benchmarks.common import table
from benchmarks.speed.commands import lungseg
from benchmarks.speed.inputs import Inputs, timed
from lungseg_app.imaging import Geometry
from lungseg_app.imaging.videos import write_video
from lungseg_app.imaging.volumes import write_volume
from lungseg_app.simulators.ultrasound.simulator import Simulator
from tests.support.server import Server, serving, wait_for

SHAPE = (1000, 768, 1024)


def _write_clip(path: Path) -> None:
    """Half a breath, forwards and backwards."""
    image, _ = Simulator(640).clip((9300, 0), 30, lesions=1, view="fan").labelled()
    frames = [cv2.cvtColor(cv2.resize(frame, SHAPE[:0:-1]), cv2.COLOR_GRAY2RGB) for frame in image.voxels]
    write_video((frames[abs(number % 58 - 29)] for number in range(SHAPE[0])), 40, path)


def _steps(server: Server, scratch: Path) -> Iterator[tuple[str, Callable[[], object]]]:
    client, replies = server.client, []
    yield "Slicer: the prepared proposal", lambda: replies.append(client.infer("auto", "long", {}))
    lesion = replies[0][1]["lesions"][0]
    i, j, k = middle = [lesion[axis] for axis in "ijk"]
    beside = [i, j + int(0.7 * lesion["diameter"]), k]
    yield "Slicer: an add click", lambda: client.infer("click", "long", {"foreground": [beside]})
    yield "Slicer: a remove click", lambda: client.infer("click", "long", {"background": [middle]})

    def post(action: str, **body: object) -> None:
        (reply := server.call("POST", f"/viewer/{study}/{action}", json=body)).raise_for_status()
        replies.append(reply.json())

    study = server.call("GET", "/dicomweb/studies").json()[0]["0020000D"]["Value"][0]
    yield "Browser: the prepared proposal", lambda: post("segment")
    shown = {"runs": replies[-1]["runs"], "started_from": replies[-1]["revision"]}
    yield "Browser: an add click", lambda: post("click", **shown, foreground=[beside])
    yield "Browser: submit", lambda: post("submit", **shown, checked_frames=[k], seconds=1, clicks=1)
    strokes = np.zeros(SHAPE, np.uint8)
    strokes[k, beside[1], i : i + 30] = 2
    write_volume(strokes, Geometry.of_frames(SHAPE, None), path := scratch / "strokes.nrrd")
    names = {"label_info": [{"name": "subpleural_lesion"}, {"name": "foreground_scribbles"}]}
    yield "Slicer: a scribble", lambda: client.infer("scribble", "long", names, str(path))


def long_clip(inputs: Inputs) -> None:
    (studies := inputs.scratch / "long").mkdir()
    _write_clip(studies / "long.mp4")
    lungseg("segment", inputs.frame, "--out", inputs.scratch / "out")
    rows = {"`segment`, with its overlay video": lungseg("segment", studies, "--out", inputs.scratch / "out")}
    with serving(studies) as server:
        wait_for(lambda: server.client.info()["datastore"]["label_tags"].get("original"), 600, "the proposal")
        process = Path("/proc", str(server.process.pid))
        for name, step in _steps(server, inputs.scratch):
            (process / "clear_refs").write_text("5")
            seconds = timed(step)
            [kilobytes] = re.findall(r"VmHWM:\s*(\d+)", (process / "status").read_text())
            rows[name] = seconds, int(kilobytes) / 1e6
    clip = np.prod(SHAPE) / 1e9
    cells = ([name, f"{s:.1f}", f"{peak:.1f}", f"{(peak - 1) / clip:.1f}"] for name, (s, peak) in rows.items())
    table(["Long clip", "Seconds", "Peak GB", "Times the clip, beyond 1 GB"], cells)
