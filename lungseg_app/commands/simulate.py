"""Writing simulated cases as a labelled studies folder."""

import logging
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from lungseg_app.errors import InputError, naming
from lungseg_app.formats.tables import write_table
from lungseg_app.imaging import Image, Mask, Modality
from lungseg_app.imaging.dicom_writer import write_series
from lungseg_app.imaging.files import write_image
from lungseg_app.imaging.labels import mask_ending, write_mask
from lungseg_app.imaging.pictures import write_still
from lungseg_app.imaging.volumes import write_volume
from lungseg_app.labelling.datasets import ORIGIN, read_dataset
from lungseg_app.models.nodule.anatomy import axial_scan, shipped_anatomy
from lungseg_app.progress import progress
from lungseg_app.simulators.ct import scanner
from lungseg_app.simulators.ct.chest import Chest, Design
from lungseg_app.simulators.ct.implant import DIAMETERS_MM, implant
from lungseg_app.simulators.ct.nodule import Nodule
from lungseg_app.simulators.ultrasound.implant import cut_textures
from lungseg_app.simulators.ultrasound.simulator import Simulator
from lungseg_app.store import table
from lungseg_app.store.folder import FINAL_LABELS, create_empty

_NODULE_COLUMNS = ("id", "nodule", "type", "i", "j", "k", "diameter_mm", "volume_mm3", "hounsfield")
log = logging.getLogger(__name__)


class _Folder:
    def __init__(self, path: Path, origin: str) -> None:
        create_empty(path)
        self.path, self._origin = path, origin
        self._cases: list[dict[str, object]] = []
        self._nodules: list[dict[str, object]] = []

    def file(self, relative: Path | str) -> Path:
        (self.path / relative).parent.mkdir(parents=True, exist_ok=True)
        return self.path / relative

    def add(
        self, name: str, ending: str, image: Image, mask: Mask, nodules: Sequence[Nodule] = (), **row: object
    ) -> None:
        write_mask(mask, self.file(FINAL_LABELS / f"{name}{mask_ending(name + ending, image)}"))
        self._cases.append({"id": name, **row})
        for number, nodule in enumerate(nodules, 1):
            k, j, i = (nodule.centre_mm / image.geometry.spacing).tolist()
            cells = (name, number, nodule.type, i, j, k, nodule.diameter_mm, nodule.volume_mm3, nodule.hounsfield)
            self._nodules.append(dict(zip(_NODULE_COLUMNS, cells, strict=True)))

    def close(self) -> int:
        write_table(self.path / table.NAME, list(self._cases[0]), self._cases)
        if self._nodules:
            write_table(self.path / "nodules.csv", _NODULE_COLUMNS, self._nodules)
        (self.path / ORIGIN).write_text(f"{self._origin}\n", "utf-8")
        return len(self._cases)


def _real(folder: Path | None, modality: Modality) -> Iterator[tuple[str, Image, Mask]]:
    found = folder is None
    for case in read_dataset(folder).cases if folder else ():
        image, mask = case.read()
        if image.modality is modality:
            found = True
            yield case.patient, image, mask
    if not found:
        raise InputError(f"{folder} holds no labelled {modality} case")


def simulate_ultrasound(
    out: Path,
    origin: str,
    seed: int,
    count: int,
    frames: int,
    size: int,
    textures: Path | None,
    backgrounds: Path | None,
) -> int:
    folder = _Folder(out, origin)
    cut = cut_textures((image.voxels[0], mask.voxels[0]) for _, image, mask in _real(textures, Modality.ULTRASOUND))
    healthy = [image.voxels[0] for _, image, mask in _real(backgrounds, Modality.ULTRASOUND) if not mask.voxels.any()]
    simulator = Simulator(size, cut, healthy)
    for number in progress(range(count), unit="case"):
        clip, name = simulator.clip((seed, number), frames), f"us-{seed}-{number:05}"
        image, mask = clip.labelled()
        ending = ".png" if frames == 1 else ".nrrd"
        if frames == 1:
            write_still(clip.frames[0], folder.file(name + ending))
        else:
            write_image(image, folder.file(name + ending))
        folder.add(name, ending, image, mask, patient=name, pixel_mm=clip.pixel_mm, probe=clip.probe)
    return folder.close()


def simulate_phantoms(
    out: Path,
    origin: str,
    seed: int,
    count: int,
    design: Design,
    scans: int,
    kv: int | None,
    noise_index: float | None,
    dicom: bool,
) -> int:
    """Settings that are not given are drawn from the paper's 64, none twice before all have been used."""
    folder = _Folder(out, origin)
    protocols = [
        scanner.Protocol(kv or voltage, noise if noise_index is None else noise_index)
        for voltage in scanner.VOLTAGES
        for noise in scanner.NOISE_INDICES
    ]
    for layout in progress(range(count), unit="phantom"):
        rng = np.random.default_rng((seed, layout))
        chest, patient = Chest(design, rng), f"phantom-{seed}-{layout:03}"
        for number, choice in enumerate(np.resize(rng.permutation(len(protocols)), scans)):
            protocol, name = protocols[choice], patient + (f"-scan{number + 1:02}" if scans > 1 else "")
            image, mask = chest.scanned(protocol, rng)
            ending = ".dcm" if dicom else ".nii.gz"
            if dicom:
                write_series(image, out / name, patient, protocol.kv)
            else:
                write_image(image, folder.file(name + ending))
            shares = np.rint(255 * chest.fractions).astype(np.uint8)
            write_volume(shares, image.geometry, folder.file(f"labels/fraction/{name}.nrrd"))
            folder.add(name, ending, image, mask, chest.nodules, patient=patient, phantom=patient, **vars(protocol))
    return folder.close()


def simulate_implants(
    out: Path, origin: str, seed: int, count: int, diameters_mm: tuple[float, float], backgrounds: Path
) -> int:
    """``count`` blocks from each labelled scan, less those that it has no room for. A block keeps its patient."""
    if not all(DIAMETERS_MM[0] <= diameter <= DIAMETERS_MM[1] for diameter in diameters_mm):
        raise InputError("expected the diameters from {} to {}, got {} to {}".format(*DIAMETERS_MM, *diameters_mm))
    folder, rng, made = _Folder(out, origin), np.random.default_rng(seed), 0
    for scan, (patient, image, mask) in enumerate(progress(_real(backgrounds, Modality.CT), unit="scan")):
        with naming(patient):
            axial, raster = axial_scan(image)
            sites, turned = shipped_anatomy().survey(raster).sites, axial.turn_image(image)
        known = Mask(axial.turn(mask.voxels), turned.geometry)
        for number in range(count):
            try:
                block = implant(
                    turned, known, sites, np.exp(rng.uniform(*np.log(diameters_mm))), rng, int(rng.integers(3))
                )
            except InputError as error:
                log.warning("Left out a block of %s: %s", patient, error)
                continue
            name, made = f"implant-{seed}-{scan:03}-{number:03}", made + 1
            write_image(block.image, folder.file(f"{name}.nii.gz"))
            row = {"patient": patient, "kind": block.kind, "distractors": " ".join(block.distractors)}
            folder.add(name, ".nii.gz", block.image, block.mask, [block.nodule], **row)
    if not made:
        raise InputError(f"no scan of {backgrounds} has free lung for such nodules")
    return folder.close()
