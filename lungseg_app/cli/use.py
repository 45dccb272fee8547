"""``lungseg segment`` and ``lungseg serve``."""

import os
import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from lungseg_app.cli.common import Sensitivity, Weights
from lungseg_app.errors import InputError


class Format(StrEnum):
    MASK = "mask"
    DICOM = "dicom"
    RTSTRUCT = "rtstruct"


def segment(
    inputs: Annotated[
        list[Path], Argument(metavar="INPUT...", help="Image files, DICOM folders, or folders of either.")
    ],
    out: Annotated[Path, Option(help="Where masks, overlays and the tables go.")],
    model: Annotated[str, Option(help="auto, brn or wi_unetpp.")] = "auto",
    sensitivity: Sensitivity = 0.5,
    weights: Weights = None,
    file_format: Annotated[
        Format,
        Option(
            "--format",
            help="dicom also writes a SEG and an SR. rtstruct does so for ultrasound, and an RTSTRUCT for CT.",
        ),
    ] = Format.MASK,
) -> None:
    """Mark the lesions in CT scans and ultrasound frames. Run it again to resume after an interruption."""
    from lungseg_app.commands.segment import Order, segment_all
    from lungseg_app.models import distributed

    failed = False
    with distributed.joined():
        for line, is_problem in segment_all(
            inputs,
            Order(out, model, sensitivity, weights, file_format is not Format.MASK, file_format is Format.RTSTRUCT),
        ):
            print(f"lungseg: {line}" if is_problem else line, file=sys.stderr if is_problem else sys.stdout, flush=True)
            failed |= is_problem
        distributed.gathered(None)
    raise Exit(int(failed))


def serve(
    studies: Annotated[str, Argument(metavar="STUDIES", help="A folder of images, or the DICOMweb address of a PACS.")],
    host: Annotated[str, Option(help="Other machines are served only once there are users.")] = "127.0.0.1",
    port: Annotated[int, Option(min=1, max=65535)] = 8000,
    tls: Annotated[
        Path | None,
        Option(exists=True, dir_okay=False, help="Serve HTTPS, with the certificate and key in this PEM file."),
    ] = None,
    folder: Annotated[
        Path | None, Option(help="For a PACS: the studies folder that holds its copies, labels and versions.")
    ] = None,
    send: Annotated[
        str | None,
        Option(metavar="STATES", help="For a PACS: store labels in it when they are approved, or read,approved."),
    ] = None,
) -> None:
    """Serve a folder or a PACS to 3D Slicer's MONAI Label plugin, and to a browser with OHIF."""
    from lungseg_app.pacs import address as pacs
    from lungseg_app.server import launch
    from lungseg_app.store.database import Database
    from lungseg_app.store.table import read_table
    from lungseg_app.store.users import LOCAL, Users

    if pacs.is_address(studies):
        os.environ.update({pacs.FOLDER: str(folder.resolve())} if folder else {})
        folder = pacs.folder_for(studies := pacs.without_credentials(studies))
        os.environ.update({pacs.SEND: send} if send is not None else {})
        states = " or ".join(sorted(pacs.states_to_send()))
        sending = f"Labels are sent to the PACS when {states}" if states else "Nothing is sent to the PACS; see --send"
        print(f"Studies folder: {folder}\n{sending}")
    elif folder or send:
        raise InputError("--folder and --send are for a PACS; a folder of images is its own studies folder")
    else:
        studies = str((folder := Path(studies)).resolve())
    # What would stop the app is said here, in one line.
    database = Database(folder)
    read_table(folder)
    address = f"{'https' if tls else 'http'}://{host}:{port}"
    if Users(database).holding("") is LOCAL:
        print(
            f"3D Slicer: enter {address} as the server in the MONAI Label module\n"
            f"OHIF:      {address}/ohif/\nDashboard: {address}/",
            flush=True,
        )
    else:
        print(f"Serving {address}. Each user enters their personal address, in Slicer or a browser.", flush=True)
    launch.serve(studies, host, port, tls)
