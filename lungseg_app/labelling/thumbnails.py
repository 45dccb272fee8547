"""A small picture of each case with its label, or else its proposal."""

from contextlib import suppress

from lungseg_app.formats.overlay import thumbnail
from lungseg_app.imaging import Mask
from lungseg_app.imaging.files import replacing
from lungseg_app.imaging.pictures import write_still
from lungseg_app.labelling.workspace import Workspace
from lungseg_app.store.cases import Case
from lungseg_app.store.folder import file_stem


def thumbnail_of(workspace: Workspace, case: Case) -> bytes:
    """As JPEG. The latest of each case is kept."""
    record = workspace.labels.record(case)
    shown = record.standing.opens_with or record.proposal
    path = (
        workspace.database.folder
        / "cache"
        / "thumbnails"
        / file_stem(case.id)
        / f"{case.digest[:16]}-{shown and shown.mask}.jpg"
    )
    with suppress(FileNotFoundError):
        return path.read_bytes()
    image = workspace.cases.image(case)
    mask = workspace.labels.mask(case, shown) if shown else Mask.empty(image.geometry)
    for outdated in path.parent.glob("*.jpg"):
        outdated.unlink(missing_ok=True)
    with replacing(path) as draft:
        write_still(thumbnail(image, mask), draft)
        return draft.read_bytes()
