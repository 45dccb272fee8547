"""``lungseg import``."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from lungseg_app.cli.common import finish

app = typer.Typer(help="Turn a public data set into a studies folder.", no_args_is_help=True, rich_markup_mode=None)


@app.command()
def pu2756(
    folder: Annotated[Path, Argument(metavar="FOLDER", help="The unzipped set, with images/ and masks/.")],
    out: Annotated[Path | None, Option(help="A new folder.  [default: FOLDER-studies]")] = None,
) -> None:
    """Ultrasound frames of subpleural lesions (doi:10.6084/m9.figshare.32672274)."""
    from lungseg_app.commands.importing import import_pu2756

    out = out or folder.resolve().with_name(f"{folder.resolve().name}-studies")
    count, problems = import_pu2756(folder, out)
    finish(f"Wrote {count} cases to {out}", problems)
