"""``lungseg serve``: the same server as ``monailabel start_server``, without an app folder."""

import logging
import os
from contextlib import redirect_stdout
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import uvicorn
from fastapi import FastAPI

from lungseg_app.errors import InputError


def prepare(studies: str) -> FastAPI:
    if not find_spec("monailabel"):
        raise InputError(
            "the server needs MONAI Label; in a clone, run 'make install' or 'pip install -r requirements.txt'"
        )
    # MONAI Label reads its settings from the environment.
    os.environ.update(MONAI_LABEL_APP_DIR=str(Path(__file__).parent), MONAI_LABEL_STUDIES=studies)
    logging.basicConfig(level=logging.WARNING, format="%(levelname)s: %(message)s")
    # On import it announces that it allows every origin, which is untrue once our app has started.
    with redirect_stdout(None):
        return import_module("monailabel.app").app


def serve(studies: str, host: str, port: int, tls: Path | None) -> None:
    uvicorn.run(prepare(studies), host=host, port=port, access_log=False, ssl_certfile=tls)
