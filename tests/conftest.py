import os
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path

import pytest

# Test files run side by side, each with the servers that it starts, so none may count on a second core.
os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")

SHARED = Path(__file__).parents[2] / "shared" / "data"
SLOWEST_FOLDERS = ("retraining", "server", "pacs", "training")


def pytest_collection_modifyitems(items):
    """Slow files go first, so that neither core waits long for the other at the end."""
    items.sort(key=lambda item: item.path.parent.name not in SLOWEST_FOLDERS)


@pytest.fixture(scope="session")
def real(tmp_path_factory):
    """Gives the folder of a pack of real data."""
    if not (SHARED / "unpack.py").is_file():
        pytest.skip("real scans are not part of the repository, and ../shared/data is absent")
    folder = tmp_path_factory.mktemp("real")

    @cache
    def unpacked(pack):
        subprocess.run([sys.executable, SHARED / "unpack.py", folder, pack], check=True, capture_output=True)
        return folder / pack

    return unpacked


@pytest.fixture
def studies(tmp_path):
    """A working copy of the sample data."""
    return shutil.copytree(Path(__file__).parents[1] / "sample_data", tmp_path / "studies")


@pytest.fixture
def lungseg(capsys, monkeypatch):
    """Runs a command as the shell would, and gives its exit status, output and error output."""
    from lungseg_app.cli import main

    def run(*words):
        monkeypatch.setattr(sys, "argv", ["lungseg", *map(str, words)])
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            main()
        out, err = capsys.readouterr()
        code = stop.value.code
        return (1, out, f"{err}{code}\n") if isinstance(code, str) else (code or 0, out, err)

    return run
