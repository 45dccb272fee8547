"""``python -m benchmarks.learning DATA``. Its times need an idle machine."""

import argparse
import tempfile
from pathlib import Path

from benchmarks.learning.false_marks import false_marks
from benchmarks.learning.runs import Options
from benchmarks.learning.ultrasound import known_kind, new_kind


def main() -> None:
    named = {section.__name__: section for section in (new_kind, known_kind, false_marks)}
    parser = argparse.ArgumentParser()
    parser.add_argument("data", type=Path, help="the folder that holds the unpacked data sets")
    parser.add_argument("--only", nargs="+", choices=list(named), default=list(named))
    parser.add_argument("--seeds", type=int, default=5)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for name in arguments.only:
            print(f"\n## {name}\n", flush=True)
            named[name](Options(arguments.data, Path(folder), arguments.seeds))


if __name__ == "__main__":
    main()
