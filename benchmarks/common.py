"""What the accuracy benchmarks share: their command line, and Markdown tables."""

import argparse
from collections.abc import Callable, Iterable
from pathlib import Path

from lungseg_app.models import catalogue
from lungseg_app.models.model import Segmenter
from lungseg_app.models.weights import SHIPPED

Section = Callable[[Segmenter, Path], None]


def run(model: str, sections: Iterable[Section]) -> None:
    named = {section.__name__: section for section in sections}
    parser = argparse.ArgumentParser()
    parser.add_argument("data", type=Path, help="the folder that holds the unpacked data sets")
    parser.add_argument("--only", nargs="+", choices=list(named), default=list(named))
    parser.add_argument("--weights", type=Path, default=SHIPPED / model)
    arguments = parser.parse_args()
    segmenter = catalogue.load(arguments.weights)
    for name in arguments.only:
        print(f"\n## {name}\n")
        named[name](segmenter, arguments.data)


def table(header: Iterable[str], rows: Iterable[Iterable[object]]) -> None:
    header = list(header)
    for row in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(f"{cell:.3f}" if isinstance(cell, float) else str(cell) for cell in row) + " |")
    print(flush=True)
