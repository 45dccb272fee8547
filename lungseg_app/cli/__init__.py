"""The ``lungseg`` command. Each command imports what it needs when it runs, so that ``--help`` is instant."""

import atexit
import gc
import io
import os
import sys

import typer

from lungseg_app.cli import evaluate, importing, learn, results, simulate, study, team, use
from lungseg_app.errors import InputError, TrainingError
from lungseg_app.server.child_process import end_with_parent

app = typer.Typer(
    help="Pre-segment lung lesions in CT and ultrasound. A research tool, not a medical device.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (
    *(use.segment, use.serve, results.report, results.export, results.carry, evaluate.evaluate),
    *(learn.train, learn.models, learn.prepare, team.labels),
    *(study.study, study.agreement, study.follow_up, study.phantoms),
):
    app.command()(command)
app.add_typer(simulate.app, name="simulate")
app.add_typer(importing.app, name="import")
app.add_typer(team.users, name="users")


def _before_exit() -> None:
    """Collecting torch's objects takes half a second. Triton, which training loads, lists any of its own as leaks."""
    gc.unfreeze() if "triton" in sys.modules else gc.freeze()


def main() -> None:
    end_with_parent()
    # NumPy's own threads would only take turns from the networks'.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    atexit.register(_before_exit)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="lungseg")
    except (InputError, TrainingError, OSError) as error:
        sys.exit(f"lungseg: {error}")
