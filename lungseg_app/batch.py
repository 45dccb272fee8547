"""Segmenting files into a folder of masks, overlay pictures and a table."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, fields
from pathlib import Path

from lungseg_app.datasets import Models
from lungseg_app.errors import InputError, naming
from lungseg_app.export.overlay import overlay
from lungseg_app.export.tables import write_table
from lungseg_app.imaging.files import replacing
from lungseg_app.imaging.labels import mask_ending, write_mask
from lungseg_app.imaging.pictures import write_still
from lungseg_app.lesions import Lesion, measure
from lungseg_app.models import catalogue
from lungseg_app.store.folder import RESULTS_MARKER, Source, discover, file_stem, make_unique


def segment_all(
    inputs: Sequence[Path], out: Path, model: str, sensitivity: float, weights: Path | None
) -> Iterator[tuple[str, bool]]:
    """Gives a line for each case, and whether it tells of a problem. One bad file does not stop the rest."""
    if model != catalogue.AUTO:
        catalogue.kind_named(model)
    if not (out / RESULTS_MARKER).exists() and any(
        (out / name).exists() for name in ("masks", "overlays", "lesions.csv")
    ):
        raise InputError(
            f"{out} holds masks, overlays or a lesions.csv that Lungseg did not make; choose another --out"
        )
    sources: list[Source] = []
    models: list[Models] = []
    for path in inputs:
        listing = discover(path)
        yield from ((problem, True) for problem in listing.problems)
        if not (listing.sources or listing.problems):
            yield f"{path}: there is no image in it", True
        sources += listing.sources
        models += [Models(path if path.is_dir() else path.parent, weights)] * len(listing.sources)

    rows = None
    for source, available in zip(make_unique(sources), models, strict=True):
        try:
            lesions = _segment(source, available, model, sensitivity, out)
        except InputError as error:
            yield str(error), True
            continue
        rows = [*(rows or ()), *({"id": source.id, **asdict(lesion)} for lesion in lesions)]
        yield f"{source.id}: {len(lesions) or 'no'} lesion{'s' * (len(lesions) > 1)}", False
    if rows is not None:
        write_table(out / "lesions.csv", ["id", *(field.name for field in fields(Lesion))], rows)


def _segment(source: Source, models: Models, model: str, sensitivity: float, out: Path) -> list[Lesion]:
    image = source.read()
    segmenter = models.suited_to(image.modality) if model == catalogue.AUTO else models.named(model)
    with naming(source.id if source.series else source.files[0].name):
        proposal = segmenter.segment(image, sensitivity)
    lesions = measure(proposal.mask, image.modality, proposal.confidences)
    stem = file_stem(source.id)
    out.mkdir(parents=True, exist_ok=True)
    (out / RESULTS_MARKER).touch()
    with replacing(out / "masks" / f"{stem}{mask_ending(source.files[0].name, image)}") as draft:
        write_mask(proposal.mask, draft)
    with replacing(out / "overlays" / f"{stem}.png") as draft:
        write_still(overlay(image, proposal.mask, lesions), draft)
    return lesions
