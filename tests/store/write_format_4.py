"""Has Lungseg 0.5.0 write a store, and say how each case stands in it.

    PYTHONPATH=CHECKOUT python write_format_4.py OUT.tar.gz

CHECKOUT is 27a418c.
"""

import json
import random
import shutil
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from lungseg_app.errors import InputError
from lungseg_app.imaging import Mask
from lungseg_app.imaging.files import write_image
from lungseg_app.labelling.history import history
from lungseg_app.labelling.results import result_of
from lungseg_app.store.revisions import Act
from tests.support.images import awkward_grid, noise_ct
from tests.support.labels import opened, submit

CASES = 40


def described(workspace, case):
    lesions = result_of(workspace, case).lesions if workspace.label(case) else []
    found = history(workspace, case) | {"lesions": [(each.number, each.i, each.j, each.k) for each in lesions]}
    return json.loads(json.dumps(found))


def main(out):
    folder, rng = Path(tempfile.mkdtemp()), random.Random(1)
    for number in range(CASES):
        write_image(noise_ct(awkward_grid(), number), folder / f"{number}.nrrd")
    workspace = opened(folder)
    for case in workspace.cases.all():
        readings = [None]
        for _ in range(rng.randrange(7)):
            if (last := rng.choice(readings)) and rng.random() < 0.7:
                act = rng.choice([Act.APPROVE, Act.FLAG, Act.LIFT, Act.RESTORE, Act.WITHDRAW])
                with suppress(InputError):
                    workspace.decide(case, act, last, "rev", "why")
            else:
                mask = Mask.empty(awkward_grid())
                mask.voxels[1, 1 : rng.randint(2, 6), 1:3] = mask.voxels[5, 7 : rng.randint(7, 12), 5:8] = True
                readings.append(submit(workspace, case.id, mask, rng.choice(["ann", "bob"]), started_from=last).number)
    expected = {case.id: described(workspace, case) for case in workspace.cases.all()}
    (folder / "expected.json").write_text(json.dumps(expected))
    workspace.database.run("PRAGMA wal_checkpoint(TRUNCATE)")
    shutil.make_archive(out.removesuffix(".tar.gz"), "gztar", folder)


if __name__ == "__main__":
    main(sys.argv[1])
