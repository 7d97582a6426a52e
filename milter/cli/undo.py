"""`undo` and `labels`."""

import json
import time
from typing import TYPE_CHECKING

import click

from milter.cli import options
from milter.cli.output import print_table, shortened, warn
from milter.config import Sources

if TYPE_CHECKING:
    from milter.training.listing import Listed

USERS_NAMED = 3


@click.command(epilog="\b\nExamples:\n  nbmilter undo\n  nbmilter undo last")
@click.argument("run", required=False)
@click.pass_obj
def undo(sources: Sources, run: str | None) -> None:
    """List the training runs, or take one back.

    RUN is a number from the list, or "last" for the latest that taught something. The labels from before
    that run stand again. An undo is listed as a run too, so it can be taken back by its number.
    """
    from milter.store.database import Database
    from milter.training import runs

    if run and not ((run.isdecimal() and len(run) < 19) or run.lower() == "last"):
        raise click.BadParameter('Give a number from the list, or "last".', param_hint="RUN")
    settings = sources.load()
    database = Database(settings.database)
    if not run:
        rows = [
            (str(r.id), _when(r.started), r.command, r.spam, r.ham, r.forgotten, _names(r.users), r.state)
            for r in runs.list_runs(database)
        ]
        print_table(("Run", "Started", "Command", "Spam", "Ham", "Forgotten", "Users", ""), rows)
        click.echo("To see one: nbmilter labels --run RUN. To take it back: nbmilter undo RUN", err=True)
        return
    undoing = runs.undo(database, settings, int(run) if run.isdecimal() else None)
    click.echo(str(undoing), err=True)
    for warning in undoing.warnings:
        warn(warning)


@click.command(epilog="Example: nbmilter labels --doubtful")
@click.option("--user", metavar="ADDRESS", help="Only this user's.")
@click.option("--run", type=options.ROW_NUMBER, help="Those of this run, even if replaced or undone since.")
@click.option(
    "--doubtful", is_flag=True, help="Those that are not learnt, as the other mail contradicts them."
)
@options.as_json
@click.pass_obj
def labels(sources: Sources, user: str | None, run: int | None, doubtful: bool, as_json: bool) -> None:
    """List who called which message spam or ham."""
    from milter.store.database import Database
    from milter.training.listing import list_labels

    settings = sources.load()
    found = map(
        _fields, list_labels(Database(settings.database), settings, user=user, run=run, doubtful=doubtful)
    )
    if as_json:
        for fields in found:
            click.echo(json.dumps(fields))
        return
    rows = [
        (
            str(each["time"])[:10],
            each["user"] or "(admin)",
            each["folder"] or "(by hand)",
            each["label"] or "forgotten",
            "" if each["state"] == "shared" else each["state"],
            shortened(str(each["from"]), 36),
            shortened(str(each["subject"]), 50),
        )
        for each in found
    ]
    print_table(("When", "User", "Folder", "Label", "", "From", "Subject"), rows)


def _fields(listed: "Listed") -> dict[str, object]:
    from milter.labels.label import Strength

    label, extract = listed.label, listed.extract
    return {
        "time": listed.time.isoformat(),
        "user": label.user,
        "folder": label.folder,
        "label": listed.name,
        "strength": Strength(label.strength).name.lower(),
        "state": listed.state,
        "doubtful": listed.doubtful,
        "run": label.run,
        "from": extract.origin.address or extract.sender,
        "subject": extract.subject.decode(),
    }


def _names(users: list[str]) -> str:
    more = f" and {len(users) - USERS_NAMED:,} more" if len(users) > USERS_NAMED else ""
    return ", ".join(user or "(admin)" for user in users[:USERS_NAMED]) + more


def _when(seconds: float) -> str:
    return time.strftime("%F %R", time.localtime(seconds))
