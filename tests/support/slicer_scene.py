"""A scene in Slicer's own logic. It has the methods of ``slicer_process.Scene``."""

import atexit
import subprocess
import sys
from functools import cache, partial
from itertools import count
from multiprocessing import Pipe
from pathlib import Path

from lungseg_app.imaging import Geometry, Mask
from tests.support.programs import missing

_numbers = count()


@cache
def _slicer():
    if not (python := Path(sys.prefix, "slicer/bin/python")).exists():
        missing("slicer-core is missing; `make test` installs it if there is a Python from 3.10 to 3.13")
    ours, theirs = Pipe()
    with theirs:
        command = [python, "-I", Path(__file__).with_name("slicer_process.py"), str(theirs.fileno())]
        process = subprocess.Popen(command, pass_fds=[theirs.fileno()])
    atexit.register(process.kill)
    return ours


class SlicerScene:
    def __init__(self, volume_file, labels):
        self._number = next(_numbers)
        self._call("open", volume_file, labels)

    def _call(self, method, *arguments):
        _slicer().send((self._number, method, [str(each) if isinstance(each, Path) else each for each in arguments]))
        failure, result = _slicer().recv()
        assert not failure, failure
        return result

    def __getattr__(self, method):
        return partial(self._call, method)

    def segment(self, label):
        """What the user sees: the segment's voxels, placed in space by Slicer's own matrix."""
        voxels, affine = self._call("segment", label)
        return Mask(voxels, Geometry(voxels.shape, affine))
