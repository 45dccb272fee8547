"""Turning a public data set into a studies folder."""

import shutil
from collections.abc import Iterator
from pathlib import Path

from lungseg_app.errors import InputError
from lungseg_app.formats.tables import write_table
from lungseg_app.imaging import Mask
from lungseg_app.imaging.files import blaming, read_image
from lungseg_app.imaging.labels import write_mask
from lungseg_app.imaging.pictures import read_still
from lungseg_app.store import table
from lungseg_app.store.folder import FINAL_LABELS, create_empty

PU2756_CREDIT = "PU2756: Jiang et al., Scientific Data 2026, doi:10.6084/m9.figshare.32672274"


def import_pu2756(folder: Path, out: Path) -> tuple[int, list[str]]:
    """``images/PATIENT/N.png`` and ``masks/PATIENT/*.png``, lesion above 127. Gives the count, and any problems."""
    roots = [root for root in (folder, *sorted(folder.glob("*"))) if (root / "images").is_dir()]
    frames = [path for root in roots[:1] for path in _pictures(root / "images", "*/*")]
    if not frames or not (roots[0] / "masks").is_dir():
        raise InputError(f"expected images/PATIENT/N.png and masks/PATIENT/*.png in {folder}")
    create_empty(out)
    (out / FINAL_LABELS).mkdir(parents=True)
    rows, problems = [], []
    for path in frames:
        patient = path.parent.name
        name, shown_as = f"{patient}-{path.stem}", f"images/{patient}/{path.name}"
        try:
            image = read_image(path, shown_as)
            mask = Mask.empty(image.geometry)
            for part in _masks_of(path, roots[0] / "masks" / patient, shown_as):
                with blaming(f"masks/{patient}/{part.name}"):
                    values = read_still(part).max(axis=-1)
                    if values.shape != mask.voxels.shape:
                        raise InputError(f"it is not the size of {shown_as}")
                    if values.any() and values.max() <= 127:
                        raise InputError(f"expected the lesion above 127, but its highest value is {values.max()}")
                    mask.voxels[values > 127] = True
        except InputError as error:
            problems.append(str(error))
            continue
        shutil.copyfile(path, out / f"{name}.png")
        write_mask(mask, out / FINAL_LABELS / f"{name}.png")
        rows.append({"id": name, "patient": f"pu2756-{patient}", "credit": PU2756_CREDIT})
    write_table(out / table.NAME, ("id", "patient", "credit"), rows)
    return len(rows), problems


def _pictures(folder: Path, pattern: str) -> Iterator[Path]:
    return (path for path in sorted(folder.glob(pattern)) if path.suffix.lower() == ".png" and path.name[0] != ".")


def _masks_of(frame: Path, folder: Path, shown_as: str) -> list[Path]:
    """All of a patient's masks belong to an only frame. Of several frames, each has those that begin with its name."""
    masks = list(_pictures(folder, "*"))
    if len(list(_pictures(frame.parent, "*"))) > 1:
        masks = [mask for mask in masks if f"{mask.stem}_".replace("-", "_").startswith(f"{frame.stem}_")]
    if not masks:
        raise InputError(f"{shown_as}: no mask in masks/{folder.name} can be matched to it")
    return masks
