"""A small picture of each case with its label, or else its proposal."""

from pathlib import Path

from lungseg_app.export.overlay import thumbnail
from lungseg_app.imaging import Mask
from lungseg_app.imaging.files import replacing
from lungseg_app.imaging.pictures import write_still
from lungseg_app.store.cases import Case
from lungseg_app.store.labels import PROPOSAL, authoritative
from lungseg_app.workspace import Workspace


def thumbnail_file(workspace: Workspace, case: Case) -> Path:
    current = workspace.labels.current(case)
    shown = authoritative(current) or current.get(PROPOSAL)
    path = workspace.database.folder / "cache" / "thumbnails" / case.digest[:24] / f"{shown and shown.mask}.jpg"
    if not path.exists():
        image = workspace.cases.image(case)
        mask = workspace.labels.mask(case, shown) if shown else Mask.empty(image.geometry)
        with replacing(path) as draft:
            write_still(thumbnail(image, mask), draft)
    return path
