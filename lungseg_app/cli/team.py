"""``lungseg users`` and ``lungseg labels``."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from lungseg_app.cli.common import Studies
from lungseg_app.errors import InputError

if TYPE_CHECKING:
    from lungseg_app.store.users import Users

users = typer.Typer(
    help="Add, list and remove the people who may use a server.", no_args_is_help=True, rich_markup_mode=None
)
Folder = Annotated[Path | None, Option(help="The studies folder.  [default: this one, if it has been served]")]


def _users(studies: Path | None) -> Users:
    from lungseg_app.store.database import STATE, Database
    from lungseg_app.store.users import Users

    if studies is None and not Path(STATE).is_dir():
        raise InputError("this is no studies folder that has been served; name one with --studies")
    return Users(Database(studies or Path()))


@users.command()
def add(
    name: str,
    role: Annotated[str, Option(help="annotator, reviewer or admin.")] = "annotator",
    studies: Folder = None,
    url: Annotated[str, Option(help="The server's address, as this person reaches it.")] = "http://127.0.0.1:8000",
) -> None:
    """Print a new personal address, for Slicer and the browser alike. From now on the server needs one."""
    print(f"{url.rstrip('/')}/u/{_users(studies).add(name, role)}")


@users.command()
def remove(name: str, studies: Folder = None) -> None:
    """Revoke a person's address at once. Their labels stay."""
    _users(studies).remove(name)


@users.command("list")
def list_users(studies: Folder = None) -> None:
    """Names and roles."""
    for user in _users(studies).all():
        print(f"{user.role:<10} {user.name}")


def labels(
    studies: Studies,
    case: Annotated[str | None, Argument(metavar="[CASE]", help="List this case's revisions.")] = None,
    restore: Annotated[int | None, Option(metavar="REVISION", help="Make an earlier revision the label again.")] = None,
) -> None:
    """List the cases and the files that cannot be used, or one case's readings and decisions."""
    from lungseg_app.labelling.history import history
    from lungseg_app.labelling.notices import described
    from lungseg_app.labelling.workspace import Workspace
    from lungseg_app.store.revisions import Act

    workspace = Workspace(studies)
    workspace.refresh()
    if case is None:
        if restore is not None:
            raise InputError("name the case whose revision is to be restored")
        for each, record in workspace.labels.records():
            print(f"{each.id}: {each.modality}, {described(record.standing)}")
        for problem in workspace.problems():
            print(f"Left out: {problem}")
        return
    if restore is not None:
        workspace.decide(workspace.cases.get(case), Act.RESTORE, restore, "command line")
    found = history(workspace, workspace.cases.get(case))
    for row in found["revisions"]:
        print(f"{row['revision']:>6}  {row['time']}  {_step(row)}")
    for pair in found["agreement"]:
        print(f"{' and '.join(pair['readers'])} agree at Dice {pair['dice']:.3f}")


def _step(row: dict[str, Any]) -> str:
    if row["reading"] != row["revision"]:
        return f"{row['reading']} {row['act']} by {row['author']}" + (f": {row['comment']}" if row["comment"] else "")
    start = f", from revision {row['started_from']}" if row["started_from"] else ""
    frames = f", frames {row['checked']}" if row["checked"] else ""
    return f"{row['act']} by {row['author']}{start}{frames} ({row['state']})"
