"""``lungseg segment`` and ``lungseg serve``."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from lungseg_app.cli.common import Sensitivity, Studies, Weights


def segment(
    inputs: Annotated[
        list[Path], Argument(metavar="INPUT...", help="Image files, DICOM folders, or folders of either.")
    ],
    out: Annotated[Path, Option(help="Where masks, overlay pictures and lesions.csv go.")],
    model: Annotated[str, Option(help="auto, brn or wi_unetpp.")] = "auto",
    sensitivity: Sensitivity = 0.5,
    weights: Weights = None,
) -> None:
    """Mark the lesions in CT scans and ultrasound frames."""
    from lungseg_app.batch import segment_all

    failed = False
    for line, is_problem in segment_all(inputs, out, model, sensitivity, weights):
        print(f"lungseg: {line}" if is_problem else line, file=sys.stderr if is_problem else sys.stdout, flush=True)
        failed |= is_problem
    raise Exit(int(failed))


def serve(
    studies: Studies,
    host: Annotated[str, Option(help="Other machines are served only once there are users.")] = "127.0.0.1",
    port: Annotated[int, Option(min=1, max=65535)] = 8000,
    tls: Annotated[
        Path | None,
        Option(exists=True, dir_okay=False, help="Serve HTTPS, with the certificate and key in this PEM file."),
    ] = None,
) -> None:
    """Serve a folder to 3D Slicer's MONAI Label plugin, and to a browser with OHIF."""
    from lungseg_app.server import launch
    from lungseg_app.store.database import Database
    from lungseg_app.store.table import read_table
    from lungseg_app.store.users import LOCAL, Users

    # What would stop the app is said here, in one line.
    database = Database(studies)
    read_table(studies)
    address = f"{'https' if tls else 'http'}://{host}:{port}"
    if Users(database).holding("") is LOCAL:
        print(
            f"3D Slicer: enter {address} as the server in the MONAI Label module\nOHIF:      {address}/ohif/",
            flush=True,
        )
    else:
        print(f"Serving {address}. Each user enters their personal address, in Slicer or a browser.", flush=True)
    launch.serve(studies, host, port, tls)
