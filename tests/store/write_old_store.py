"""Has a released Lungseg write a store, and say which label counts in it.

    PYTHONPATH=CHECKOUT python write_old_store.py OUT.tar.gz

CHECKOUT is dfa6465 for format 1, and 91022cf for format 2. The imports below are those of these releases.
"""

import json
import random
import shutil
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import numpy as np
from lungseg_app.workspace import Workspace

from lungseg_app.errors import InputError
from lungseg_app.imaging import Geometry, Image, Mask, Modality
from lungseg_app.imaging.files import write_image
from lungseg_app.imaging.labels import write_mask
from lungseg_app.store.labels import authoritative
from lungseg_app.store.users import Users

CASES, SHAPE = 60, (4, 6, 5)
STEPS = ("propose", "submit", "submit", "submit", "edit", "other", "note", "note", "restore", "withdraw", "file")


def image(number):
    noise = np.random.default_rng(number).integers(0, 250, SHAPE)
    if number % 3:
        return Image((4 * noise - 1000).astype(np.int16), Geometry.upright(SHAPE, (2, 0.7, 0.7)), Modality.CT)
    return Image(noise.astype(np.uint8), Geometry.of_frames(SHAPE, None), Modality.ULTRASOUND)


def act(workspace, case, step, rng):
    mask, labels = Mask.empty(workspace.cases.image(case).geometry), workspace.labels
    mask.voxels[rng.randrange(4), 1 : rng.randint(2, 4), 1:3] = True
    tags = [tag for tag in labels.current(case) if tag != "original"] or ["final"]
    if step == "propose":
        info = {"model": "brn", "version": 0, "weights": "old", "sensitivity": 0.5, "findings": [], "uncertainty": 0}
        labels.add(case, "original", mask, "brn", info)
    elif step == "submit":
        workspace.submit(case, mask, "final", rng.choice(["ann", "bob"]), {"note": "kept"})
    elif step in ("edit", "other"):
        info = {"segmentationMeta": {"status": rng.choice(["", "", "flagged"]), "comment": "edited"}}
        workspace.submit(case, mask, f"version_{rng.randint(1, 2)}" if step == "edit" else "draft", "rev", info)
    elif step == "note":
        notes = {"status": rng.choice(["approved", "flagged", ""]), "comment": "too wide"}
        labels.annotate(case, rng.choice(tags), {"segmentationMeta": notes}, "rev")
    elif step == "restore" and labels.history(case):
        workspace.restore(case, rng.choice(labels.history(case)).number, "rev")
    elif step == "withdraw":
        workspace.withdraw(case, rng.choice(tags), "rev")
    elif step == "file":
        write_mask(mask, workspace.database.studies / f"labels/final/{case.id}.nrrd")
        workspace.refresh()


def main():
    with tempfile.TemporaryDirectory() as scratch:
        folder, rng = Path(scratch), random.Random(0)
        (folder / "labels/final").mkdir(parents=True)
        for number in range(CASES):
            write_image(image(number), folder / f"{number}.nrrd")
        workspace = Workspace(folder)
        workspace.refresh()
        for name, role in (("ann", "annotator"), ("bob", "annotator"), ("rev", "reviewer")):
            Users(workspace.database).add(name, role)
        for _ in range(9 * CASES):
            with suppress(InputError):
                act(workspace, rng.choice(workspace.cases.all()), rng.choice(STEPS), rng)
        workspace.cases.note_download(workspace.cases.get("1"), "ann")
        workspace.cases.hand_out(workspace.cases.get("2"), skipped=True)
        write_image(image(CASES + 1), folder / "1.nrrd")

        trained = {case.id: case.read()[1] for case in workspace.dataset().cases}
        expected = {}
        for case in workspace.cases.all():
            label, mask = authoritative(workspace.labels.current(case)), trained.get(case.id)
            revisions = [r for r in workspace.labels.history(case) if r.mask and r.image_digest == case.digest]
            expected[case.id] = {
                "label": mask and [mask.digest()[:12], mask.frames, label.author],
                "flagged": bool(label and label.is_flagged),
                "masks": {r.number: workspace.labels.mask(case, r).digest()[:12] for r in revisions},
                "tags": sorted(workspace.labels.current(case)),
                "revisions": len(workspace.labels.history(case)),
            }
        (folder / "expected.json").write_text(json.dumps(expected))
        shutil.make_archive(sys.argv[1].removesuffix(".tar.gz"), "gztar", folder)


if __name__ == "__main__":
    main()
