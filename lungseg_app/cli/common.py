"""Options and output that several commands share."""

import shlex
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

Studies = Annotated[Path, Argument(metavar="STUDIES", help="A folder of images, with any masks in labels/final.")]
Seed = Annotated[int, Option(min=0, help="The same seed gives the same draws.")]
Weights = Annotated[Path | None, Option(help="A model's folder, to use in place of the current version.")]
Where = Annotated[str | None, Option(help="Only cases that meet a condition on cases.csv, such as 'readers>=3'.")]
Sensitivity = Annotated[float, Option(min=0, max=1, help="Higher marks more lesions, and more that are false.")]


def finish(line: str, problems: Sequence[str]) -> None:
    """The exit status is 1 if anything was left out."""
    for problem in problems:
        print(f"lungseg: {problem}", file=sys.stderr)
    print(line)
    raise Exit(int(bool(problems)))


def command_line() -> str:
    """The running command, with paths cut to their last part so that it can be published."""
    return shlex.join(["lungseg", *(Path(word).name or word for word in sys.argv[1:])])
