"""``python -m benchmarks.speed DATA``, on an idle machine. Needs benchmarks/requirements.txt."""

import argparse
import tempfile
from pathlib import Path

from benchmarks.speed import augmentations, clips, commands, learning, runtimes, serving, studies
from benchmarks.speed.inputs import Inputs

SECTIONS = (
    commands.commands,
    serving.proposals,
    serving.readers,
    clips.long_clip,
    studies.studies,
    learning.throughput,
    learning.retraining,
    augmentations.augmentations,
    runtimes.runtimes,
)


def main() -> None:
    named = {section.__name__: section for section in SECTIONS}
    parser = argparse.ArgumentParser()
    parser.add_argument("data", type=Path, help="the folder that holds the unpacked data sets")
    parser.add_argument("--only", nargs="+", choices=list(named), default=list(named))
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        inputs = Inputs(options.data, Path(folder))
        for name in options.only:
            print(f"\n## {name}\n", flush=True)
            named[name](inputs)


if __name__ == "__main__":
    main()
