"""Reader studies and follow-up on real scans, through the command line, HTTP and the browser."""

from functools import partial
from pathlib import Path

import numpy as np
from playwright.sync_api import expect

from benchmarks.common import table
from benchmarks.speed.commands import lungseg
from benchmarks.speed.inputs import Inputs, timed
from lungseg_app.imaging import Image, Mask
from lungseg_app.imaging.files import read_image, write_image
from lungseg_app.imaging.labels import read_mask
from lungseg_app.measurements import measure, voxels_of
from lungseg_app.simulators.ct.rescan import rescan
from tests.support.browser import Viewer, chromium, loaded
from tests.support.images import labelled_folder
from tests.support.labels import opened, submit
from tests.support.server import serving

READERS = ("first", "second", "third")


def _follow_up(folder: Path, image: Image, label: Mask) -> dict[str, float]:
    parts = voxels_of(measure(image, label), label)
    later = rescan(image, parts, [2] * len(parts), image.geometry.spacing[0], np.random.default_rng(0)).image
    write_image(later, labelled_folder(folder, {"a": (image, label)}) / "b.nrrd")
    (folder / "cases.csv").write_text("id,patient,date\na,P,2025-01-01\nb,P,2025-07-01\n")
    rows = {
        "`segment` the later scan, for comparison": lungseg("segment", folder / "b.nrrd", "--out", f"{folder}-out")[0],
        "`follow-up` on two scans": lungseg("follow-up", folder, "--out", f"{folder}.csv")[0],
    }
    lungseg("prepare", folder)
    with serving(folder) as server, chromium() as browser:
        rows["The follow-up page"] = timed(server.call, "GET", "/follow-up")
        viewer = Viewer(browser, server)
        rows["OHIF: opening the first scan"] = timed(viewer.open, "a")
        rows["OHIF: opening the later scan"] = timed(viewer.open, "b")

        def rate() -> None:
            viewer.page.keyboard.press("Shift+Digit2")
            expect(viewer.page.get_by_label("Margin")).to_have_value("smooth")

        rows["OHIF: rating a lesion"] = timed(rate)
    return rows


def _reader_study(folder: Path, image: Image, label: Mask) -> dict[str, float]:
    folder.mkdir()
    write_image(image, folder / "a.nrrd")
    (workspace := opened(folder)).blind_reading.configure("admin", readers=len(READERS))
    masks = (Mask(np.roll(label.voxels, 6 * n, axis=2), label.geometry) for n in range(len(READERS)))
    seconds = [timed(submit, workspace, "a", mask, reader) for reader, mask in zip(READERS, masks, strict=True)]
    rows = {"Storing a blind reading": seconds[0], "Storing the last, and comparing all three": seconds[-1]}
    rows["`agreement` on the case"], rows["The same again"] = (lungseg("agreement", folder)[0] for _ in range(2))
    with serving(folder) as server, chromium() as browser:
        rows["The agreement page"] = timed(server.call, "GET", "/agreement")
        (page := Viewer(browser, server).page).goto(server.url)
        (settle := page.get_by_role("button", name="Settle")).wait_for()
        rows["Opening the adjudication"] = timed(lambda: (settle.click(), loaded(page.locator("#readings .sides img"))))
        path = f"/review/{workspace.cases.get('a').study_uid}"
        found = server.call("GET", f"{path}/lesions").json()
        query = {"position": 0, "section": found["lesions"][0]["section"], "choice": -1}
        rows["One of its pictures"] = timed(partial(server.call, "GET", f"{path}/outlines", params=query))
        body = {"choices": [0] * len(found["lesions"]), "seen": found["seen"]}
        rows["Approving the choices"] = timed(
            lambda: server.call("POST", f"{path}/settle", json=body).raise_for_status()
        )
    for layout in ("dicom", "rtstruct"):
        rows[f"`export --format {layout}`, with three readers"] = lungseg(
            "export", folder, "--out", f"{folder}-{layout}", "--format", layout
        )[0]
    return rows


def studies(inputs: Inputs) -> None:
    columns = {}
    for path in (inputs.scan, inputs.thin_scan):
        label = read_mask(path.parent / "labels/final" / path.name, image := read_image(path))
        name = f"{len(image.voxels)} slices"
        columns[name] = _follow_up(inputs.scratch / f"patient, {name}", image, label)
        columns[name] |= _reader_study(inputs.scratch / f"study, {name}", image, label)
    table(["Seconds", *columns], ([row, *(f"{own[row]:.2f}" for own in columns.values())] for row in columns[name]))
