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
    host: Annotated[
        str, Option(help="There is no login, so any other address opens the images to its network.")
    ] = "127.0.0.1",
    port: Annotated[int, Option(min=1, max=65535)] = 8000,
) -> None:
    """Serve a folder to 3D Slicer's MONAI Label plugin, and to a browser with OHIF."""
    from lungseg_app.server import launch
    from lungseg_app.store.database import Database
    from lungseg_app.store.table import read_table

    # What would stop the app is said here, in one line.
    read_table(Database(studies).studies)
    print(f"3D Slicer: enter http://{host}:{port} as the server in the MONAI Label module")
    print(f"OHIF:      http://{host}:{port}/ohif/", flush=True)
    launch.serve(studies, host, port)
