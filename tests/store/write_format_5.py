"""Has Lungseg 0.6.0 write a store of labelled videos.

    PYTHONPATH=CHECKOUT:../support python write_format_5.py OUT.tar.gz

CHECKOUT is 5bd56e0.
"""

import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np

from lungseg_app.imaging import Mask
from tests.support.labels import opened, submit

# Stored with their rows along the screen's columns.
STORED = np.random.default_rng(0).integers(256, size=(4, 3, 37, 26), dtype=np.uint8)
STORED[:, :, :8] = 0


def label(geometry):
    mask = Mask.empty(geometry)
    mask.voxels[1, :8, 2:9] = True
    return mask


def main(out):
    from videos import save_video, set_display_matrix

    folder = Path(tempfile.mkdtemp())
    save_video(STORED[0], folder / "plain.avi", "mpeg4")
    for name, frames in zip(("turned", "renamed", "unread"), STORED[1:], strict=True):
        set_display_matrix(save_video(frames, folder / f"{name}.mp4", "mpeg4"), 0, 1, -1, 0)
    workspace = opened(folder)
    for name in ("plain", "turned", "renamed"):
        submit(workspace, name, label(workspace.cases.image(workspace.cases.get(name)).geometry))
    workspace.database.run("PRAGMA wal_checkpoint(TRUNCATE)")
    shutil.make_archive(out.removesuffix(".tar.gz"), "gztar", folder)


if __name__ == "__main__":
    main(sys.argv[1])
