"""Each command from a cold start."""

import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

from benchmarks.common import table
from benchmarks.speed.inputs import CLIP_FRAMES, Inputs
from tests.support.server import serving

# A child's peak memory starts from its parent's size, so a small process stands between.
_MEASURING = """import os, subprocess, sys, time
began = time.perf_counter()
_, status, usage = os.wait4(subprocess.Popen(sys.argv[1:], stdout=subprocess.DEVNULL).pid, 0)
print(time.perf_counter() - began, usage.ru_maxrss / 1e6)
sys.exit(bool(status))"""


def lungseg(*words: object, **environment: str) -> tuple[float, float]:
    """Seconds, and peak gigabytes."""
    command = [sys.executable, "-c", _MEASURING, Path(sys.executable).with_name("lungseg"), *map(str, words)]
    seconds, peak = subprocess.check_output(command, env=os.environ | environment).split()
    return float(seconds), float(peak)


def commands(inputs: Inputs) -> None:
    scratch, out, scans = inputs.scratch, ("--out", inputs.scratch / "out"), inputs.data / "chest_scans_val"
    labelled = shutil.copytree(scans, scratch / "labelled")
    rows = {
        "`--help`": lungseg("--help"),
        "`segment` a frame, the first time ever": lungseg(
            "segment", inputs.frame, *out, XDG_CACHE_HOME=str(scratch / "cache")
        ),
    }
    for path in (inputs.frame, inputs.scan):
        lungseg("segment", path, *out)
    for name, words in {
        "`segment` a frame": ("segment", inputs.frame, *out),
        f"`segment` a clip of {CLIP_FRAMES} frames": ("segment", inputs.clip, *out),
        "`segment` a CT of 133 slices": ("segment", inputs.scan, *out),
        "The same as a DICOM folder": ("segment", inputs.series, *out),
        "The same, to SEG and SR": ("segment", inputs.series, *out, "--format", "dicom"),
        "`segment` a CT of 304 slices": ("segment", inputs.thin_scan, *out),
        "`segment` a CT of 750 slices": ("segment", inputs.long_scan, *out),
        "`evaluate` 3 scans": ("evaluate", labelled),
        "`report` on 3 scans": ("report", labelled, "--out", scratch / "report.html"),
        "`export` 3 scans as DICOM": ("export", labelled, "--out", scratch / "as-dicom"),
        "`export` 3 scans for nnU-Net": ("export", labelled, "--out", scratch / "as-nnunet", "--format", "nnunet"),
    }.items():
        rows[name] = lungseg(*words)
    began = time.perf_counter()
    with serving(labelled):
        ready = time.perf_counter() - began
    cells = ([name, f"{seconds:.2f}", f"{peak:.1f}"] for name, (seconds, peak) in rows.items())
    table(["Command", "Seconds", "Peak GB"], [*cells, ["`serve`, until it answers", f"{ready:.2f}", ""]])
