"""``lungseg serve``: the same server as ``monailabel start_server``, without an app folder."""

import logging
import os
from pathlib import Path

import uvicorn


def serve(studies: Path, host: str, port: int) -> None:
    # MONAI Label reads its settings from the environment, in this process and in each training process.
    os.environ.update(MONAI_LABEL_APP_DIR=str(Path(__file__).parent), MONAI_LABEL_STUDIES=str(studies.resolve()))
    os.environ.setdefault("PYTHONPATH", "")
    logging.basicConfig(level=logging.WARNING, format="%(levelname)s: %(message)s")
    uvicorn.run("monailabel.app:app", host=host, port=port, access_log=False)
