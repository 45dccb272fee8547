"""Lungseg from Python: read, segment, measure, save."""

import warnings
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

from lungseg_app import measurements
from lungseg_app.errors import InputError
from lungseg_app.imaging import Image, Mask, Modality, volumes
from lungseg_app.imaging.files import replacing
from lungseg_app.imaging.labels import write_mask
from lungseg_app.labelling.live_models import LiveModels
from lungseg_app.measurements import Lesion
from lungseg_app.models.model import DEFAULT_SENSITIVITY
from lungseg_app.store.folder import discover

__all__ = ["Image", "InputError", "Lesion", "Mask", "Modality", "measure", "read", "save", "segment"]
_WRITABLE = (*volumes.ENDINGS, ".png")


@dataclass(frozen=True, eq=False)
class _Proposed(Mask):
    confidences: dict[tuple[int, ...], float] | None = None


def read(path: str | PathLike[str]) -> Image:
    """One file, or a folder that holds one DICOM series."""
    listing = discover(Path(path))
    if len(listing.sources) != 1:
        raise InputError(
            "; ".join([f"expected one image in {path}, found {len(listing.sources)}", *listing.problems[:1]])
        )
    return listing.sources[0].read()


def segment(image: Image, sensitivity: float = DEFAULT_SENSITIVITY, studies: str | PathLike[str] | None = None) -> Mask:
    """With the model that suits the image: the shipped one, or the live version of a ``studies`` folder.

    A picture that does not look like lung ultrasound gets a ``UserWarning``.
    """
    if studies is not None and not Path(studies).is_dir():
        raise InputError(f"{studies}: there is no such folder")
    models = LiveModels.for_command(None if studies is None else Path(studies))
    proposal = models.suited_to(image.modality).segmenter.segment(image, sensitivity)
    if proposal.warning:
        warnings.warn(proposal.warning, stacklevel=2)
    return _Proposed(proposal.mask.voxels, proposal.mask.geometry, confidences=proposal.confidences)


def measure(image: Image, mask: Mask) -> list[Lesion]:
    """Largest first. Those of a mask that ``segment`` gave have a confidence."""
    return measurements.measure(image, mask, mask.confidences if isinstance(mask, _Proposed) else None)


def save(mask: Mask, path: str | PathLike[str]) -> None:
    """On its image's grid, in the format of the file's ending."""
    path = Path(path)
    if not path.name.endswith(_WRITABLE) or (path.suffix == ".png" and len(mask.voxels) > 1):
        raise InputError(f"expected a name that ends in {', '.join(_WRITABLE)} (for one frame), got {path.name}")
    with replacing(path) as draft:
        write_mask(mask, draft)
