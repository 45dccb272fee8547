"""Segmenting files into a folder of masks, overlays and tables."""

import json
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lungseg_app import __version__
from lungseg_app.errors import InputError, naming
from lungseg_app.formats.overlay import overlay, overlay_frames
from lungseg_app.formats.result import AREA_COLUMNS, COLUMNS, POSSIBLE_COLUMNS, Result
from lungseg_app.formats.tables import write_table
from lungseg_app.imaging.files import replacing
from lungseg_app.imaging.image import NOMINAL_FRAME_MS
from lungseg_app.imaging.labels import mask_ending, write_mask
from lungseg_app.imaging.pictures import write_still
from lungseg_app.imaging.videos import write_video
from lungseg_app.labelling.live_models import LiveModels
from lungseg_app.measurements import measure, possible_lesions
from lungseg_app.models import catalogue, distributed
from lungseg_app.store.folder import DICOM_MARKER, RESULTS_MARKER, Source, discover, file_stem, make_unique, signature

_PROGRESS = ".progress"
_LESIONS, _POSSIBLE, _AREAS, _WARNINGS = "lesions.csv", "possible_lesions.csv", "areas.csv", "warnings.csv"
_TABLES = {_LESIONS: COLUMNS, _POSSIBLE: POSSIBLE_COLUMNS, _AREAS: AREA_COLUMNS, _WARNINGS: ("id", "warning")}


@dataclass(frozen=True)
class Order:
    out: Path
    model: str
    sensitivity: float
    weights: Path | None
    dicom: bool
    as_structures: bool = False


def segment_all(inputs: Sequence[Path], order: Order) -> Iterator[tuple[str, bool]]:
    """Gives a line for each case, and whether it tells of a problem. One bad file does not stop the rest.

    Under torchrun each process takes its share. The same order goes on where an interrupted one stopped.
    """
    if order.model != catalogue.AUTO:
        catalogue.kind_named(order.model)
    distributed.by_leader(lambda: _check_folder(order))
    sources: list[Source] = []
    models: list[LiveModels] = []
    for path in inputs:
        listing = discover(path)
        problems = listing.problems or ([] if listing.sources else [f"{path}: there is no image in it"])
        yield from ((problem, True) for problem in problems if not distributed.rank())
        sources += listing.sources
        models += [LiveModels.for_command(path if path.is_dir() else path.parent, order.weights)] * len(listing.sources)

    done = {}
    for position in range(distributed.rank(), len(sources := make_unique(sources)), distributed.size()):
        source = sources[position]
        try:
            done[position] = tables = _resumed(source, models[position], order)
        except InputError as error:
            yield str(error), True
            continue
        count, possible = len(tables[_LESIONS]), len(tables[_POSSIBLE])
        line = f"{source.id}: {count or 'no'} lesion{'s' * (count > 1)}{f', {possible} possible' * bool(possible)}"
        yield ". Warning: ".join([line, *(row["warning"] for row in tables[_WARNINGS])]), False
    done = {position: tables for share in distributed.gathered(done) for position, tables in share.items()}
    if done and not distributed.rank():
        for name, columns in _TABLES.items():
            write_table(order.out / name, columns, (row for position in sorted(done) for row in done[position][name]))
        shutil.rmtree(order.out / _PROGRESS, ignore_errors=True)


def _check_folder(order: Order) -> None:
    out = order.out
    taken = [] if (out / RESULTS_MARKER).exists() else ["masks", "overlays", *_TABLES]
    taken += ["dicom"] if order.dicom and not (out / "dicom" / DICOM_MARKER).exists() else []
    for name in (name for name in taken if (out / name).exists()):
        raise InputError(f"{out} holds a {name} that Lungseg did not make; choose another --out")


def _resumed(source: Source, models: LiveModels, order: Order) -> dict[str, list[dict[str, Any]]]:
    note = order.out / _PROGRESS / f"{file_stem(source.id)}.json"
    key = repr(
        (__version__, source, signature(source.files), [models.named(name).title for name in catalogue.MODELS], order)
    )
    if note.exists() and (noted := json.loads(note.read_text("utf-8")))["key"] == key:
        return noted["tables"]
    result = _segment(source, models, order)
    tables = {_LESIONS: result.rows(), _POSSIBLE: result.possible_rows(), _AREAS: result.area_rows()}
    tables[_WARNINGS] = [{"id": source.id, "warning": result.warning}] if result.warning else []
    with replacing(note) as draft:
        draft.write_text(json.dumps({"key": key, "tables": tables}), "utf-8")
    return tables


def _segment(source: Source, models: LiveModels, order: Order) -> Result:
    image, out, stem = source.read(), order.out, file_stem(source.id)
    live = models.suited_to(image.modality, order.model)
    with naming(source.id if source.series else source.files[0].name):
        proposal = live.segmenter.segment(image, order.sensitivity)
        lesions = measure(image, proposal.mask, proposal.confidences)
        possible = possible_lesions(image, proposal.mask, proposal.near_misses)
        result = Result(source, image, proposal.mask, lesions, live.title, possible=possible, warning=proposal.warning)
        out.mkdir(parents=True, exist_ok=True)
        (out / RESULTS_MARKER).touch()
        if order.dicom:
            # highdicom takes half a second to import.
            from lungseg_app.formats.dicom import write_dicom

            (out / "dicom").mkdir(exist_ok=True)
            (out / "dicom" / DICOM_MARKER).touch()
            write_dicom(result, out / "dicom" / stem, order.as_structures)
    with replacing(out / "masks" / f"{stem}{mask_ending(source.files[0].name, image)}") as draft:
        write_mask(proposal.mask, draft)
    with replacing(out / "overlays" / f"{stem}.png") as draft:
        write_still(overlay(image, proposal.mask, lesions, proposal.warning), draft)
    if image.is_clip:
        with replacing(out / "overlays" / f"{stem}.mp4") as draft:
            frames = overlay_frames(image, proposal.mask, lesions, proposal.warning)
            write_video(frames, image.frame_ms or NOMINAL_FRAME_MS, draft)
    return result
