"""``lungseg train``, ``models`` and ``prepare``."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from lungseg_app.cli.common import Seed, Studies, Where, command_line
from lungseg_app.errors import InputError


def train(
    studies: Annotated[
        list[Path], Argument(metavar="STUDIES...", help="Labelled folders. The first gets the new version.")
    ],
    model: Annotated[str, Option(help="brn or wi_unetpp.")],
    minutes: Annotated[float | None, Option(help="Train for this long, not for a set number of steps.")] = None,
    steps: Annotated[int | None, Option(help="Train each network for this many steps.")] = None,
    overnight: Annotated[bool, Option("--overnight", help="Take many more steps, and judge on more cases.")] = False,
    from_scratch: Annotated[bool, Option("--from-scratch", help="Start anew, not from the current version.")] = False,
    variant: Annotated[
        str | None, Option(help="From scratch: resnet18 or vgg16 for brn, 3d or 2d for wi_unetpp.")
    ] = None,
    only: Annotated[str | None, Option(help="Train one network: global, local, finder or outliner.")] = None,
    weights: Annotated[Path | None, Option(help="Start from the model in this folder.")] = None,
    out: Annotated[Path | None, Option(help="Train on every case and write the model here, not as a version.")] = None,
    shares: Annotated[str | None, Option(help="How often each folder is drawn from, such as 3,1.")] = None,
    where: Where = None,
    rate: Annotated[float | None, Option(help="The peak learning rate.")] = None,
    seed: Seed = 0,
) -> None:
    """Retrain a model. Run the same command again to resume after an interruption."""
    from lungseg_app.labelling.datasets import read_dataset
    from lungseg_app.labelling.workspace import Workspace
    from lungseg_app.models import distributed
    from lungseg_app.models.weights import SHIPPED
    from lungseg_app.retraining.rehearsal import rehearsal
    from lungseg_app.retraining.run import retrain
    from lungseg_app.store.database import Database
    from lungseg_app.training import trainer
    from lungseg_app.training.preparing import unused
    from lungseg_app.training.recipe import Recipe

    recipe = Recipe(model, minutes, steps, from_scratch, variant, only, rate, seed, command_line(), overnight)
    weighted = zip(studies, _shares(shares, len(studies)), strict=True)
    if not out:
        # The first folder gets a store, so that its labels are read as revisions.
        Database(studies[0])
    datasets = [replace(read_dataset(folder).where(where), share=share) for folder, share in weighted]
    if from_scratch and only and not out:
        raise InputError("a version needs both networks trained; give --out to train only one from scratch")
    with distributed.joined(), _progress_bar(silent=distributed.rank() > 0) as report:
        if out:
            datasets += rehearsal(recipe, datasets)
            card = trainer.train(recipe, datasets, weights or SHIPPED / model, out, out / ".training", report)
            outcome = f"Wrote {model} to {out}{unused(card.data)}"
        else:
            outcome = retrain(Workspace(studies[0]), recipe, report, datasets, weights)
        leads = not distributed.rank()
    if leads:
        print(outcome)


def models(
    studies: Studies,
    promote: Annotated[tuple[str, int] | None, Option(metavar="MODEL VERSION", help="Make a version live.")] = None,
    roll_back: Annotated[
        str | None, Option(metavar="MODEL", help="Go back to the version that was live before.")
    ] = None,
    automatic: Annotated[
        int | None, Option(min=0, max=1_000_000, metavar="N", help="A server retrains after N new labels; 0 is never.")
    ] = None,
) -> None:
    """List a folder's model versions, promote one, or roll back. A running server follows at once."""
    from lungseg_app.labelling.new_labels import AUTOMATIC
    from lungseg_app.models import catalogue
    from lungseg_app.store import training_status
    from lungseg_app.store.database import Database
    from lungseg_app.store.versions import Versions

    versions = Versions(database := Database(studies))
    if automatic is not None:
        database.set_setting(AUTOMATIC, automatic)
    if promote:
        versions.promote(catalogue.kind_named(promote[0]).name, promote[1])
    if roll_back:
        versions.roll_back(catalogue.kind_named(roll_back).name)
    for name in catalogue.MODELS:
        for version in versions.all(name):
            parent = "" if version.parent is None else f"from v{version.parent}: "
            print(f"{name:<10} v{version.number:<3} {version.state:<10}{parent}{version.verdict}")
    if after := database.setting(AUTOMATIC, 0):
        print(f"A server retrains a model after {after} new labels")
    if status := training_status.latest(database):
        print(f"Latest run: {status.outcome or f'{status.model} is {status.done:.0%} done'}")


def prepare(
    studies: Studies,
    linger: Annotated[float, Option(min=0, help="Wait this many seconds for more work before ending.")] = 0,
) -> None:
    """Make the proposals and scores that readers will need. A running server does this by itself."""
    from lungseg_app.labelling.presegmenting import Presegmenter
    from lungseg_app.labelling.workspace import Workspace

    count = Presegmenter(Workspace(studies)).finish(linger)
    print(f"Prepared {count} case{'s' * (count != 1)}")


def _shares(text: str | None, count: int) -> list[float | None]:
    if text is None:
        return [None] * count
    try:
        shares = [float(word) for word in text.split(",")]
    except ValueError:
        shares = []
    if len(shares) != count or not all(0 < share < 1e9 for share in shares):
        raise InputError(f"expected --shares as {count} numbers above 0, one for each folder, got {text!r}")
    return list(shares)


@contextmanager
def _progress_bar(silent: bool) -> Iterator[Callable[[str, float, float], None]]:
    import sys

    from lungseg_app.progress import progress

    layout = "{percentage:3.0f}% |{bar:30}| {elapsed} {desc}"
    # A log gets a line now and then, and a terminal a moving bar.
    with progress(
        total=1.0,
        bar_format=layout,
        miniters=0,
        mininterval=0.2 if sys.stderr.isatty() else 30,
        delay=1,
        disable=silent,
        leave=True,
    ) as bar:

        def report(doing: str, done: float, loss: float) -> None:
            bar.set_description_str(f"{doing}, loss {loss:.3f}" if loss else doing, refresh=False)
            bar.update(min(done, 1.0) - bar.n)

        yield report
