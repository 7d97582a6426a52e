"""`learn`, `forget` and `rebuild`."""

import json
from collections.abc import Sequence
from typing import TYPE_CHECKING, get_args

import click

from milter.cli import options
from milter.cli.output import Complaints, warn
from milter.config import Settings, Sources
from milter.store.labels import Label

if TYPE_CHECKING:
    from milter.store.database import Database


@click.command(epilog="Example: nbmilter learn spam ~/Maildir/.Junk")
@click.argument("label", type=click.Choice(get_args(Label), case_sensitive=False))
@options.paths
@click.option(
    "--user", default="", metavar="ADDRESS", help="Whose label this is. Default: the admin's, for everyone."
)
@click.option("--force", is_flag=True, help="Share a user's labels even if they make the model worse.")
@options.as_json
@click.pass_obj
def learn(
    sources: Sources, label: Label, paths: Sequence[str], user: str, force: bool, as_json: bool
) -> None:
    """Learn or relabel messages.

    A PATH is a message file, an mbox, a Maildir, a folder of such files, or - for standard input.
    """
    _tell(sources.load(), label, paths, user, force, as_json)


@click.command(
    epilog="\b\nExamples:\n  nbmilter forget message.eml\n  nbmilter forget --user alice@example.org"
)
@click.argument("paths", nargs=-1, type=click.Path(readable=False), metavar="[PATH]...")
@click.option(
    "--user",
    default="",
    metavar="ADDRESS",
    help="Only this user's labels; with no PATH, erase all their mail.",
)
@options.as_json
@click.pass_obj
def forget(sources: Sources, paths: Sequence[str], user: str, as_json: bool) -> None:
    """Take back messages, or erase a user."""
    if paths:
        _tell(sources.load(), None, paths, user, False, as_json)
    elif user:
        _erase(sources.load(), user, as_json)
    else:
        raise click.UsageError("Give a PATH to forget, or --user to erase a user.")


@click.command(epilog="Example: nbmilter rebuild")
@click.pass_obj
def rebuild(sources: Sources) -> None:
    """Train a new model from the ledger."""
    from milter.store.database import Database

    settings = sources.load()
    update_model(Database(settings.database), settings, rebuild=True)
    click.echo("Rebuilt the model.", err=True)


def update_model(database: "Database", settings: Settings, rebuild: bool = False) -> None:
    from milter.training.trainer import Trainer

    for held in Trainer(database, settings).update(rebuild):
        warn(str(held))


def _tell(
    settings: Settings, label: Label | None, paths: Sequence[str], user: str, force: bool, as_json: bool
) -> None:
    from milter.store.database import Database
    from milter.store.ledger import Outcome, Run
    from milter.training.by_hand import tell
    from milter.training.files import messages, no_messages

    complain = Complaints()
    found = messages(paths, complain)
    database, user = Database(settings.database), settings.user(user)
    run = Run(database, f"learn {label}" if label else "forget", force)
    outcomes = tell(run, found, label, user, settings.subject_tag, complain)
    if not outcomes and not complain.any:
        raise no_messages(paths)
    if force:
        run.release(user)
    update_model(database, settings)
    if as_json:
        click.echo(json.dumps({outcome: outcomes[outcome] for outcome in get_args(Outcome)}))
    elif outcomes:
        summary = ", ".join(f"{count:,} {outcome}" for outcome, count in outcomes.most_common())
        click.echo(f"{label or 'forget'}: {summary}" + (f" (run {run.id})" if run.id else ""), err=True)
    complain.finish()


def _erase(settings: Settings, address: str, as_json: bool) -> None:
    from milter.store.database import Database
    from milter.store.removal import erase_traces, erase_user

    if not (user := settings.user(address)):
        raise click.UsageError("--user needs an address.")
    database = Database(settings.database)
    erased = erase_user(database, user)
    update_model(database, settings)
    erase_traces(database)
    click.echo(json.dumps({"erased": erased}) if as_json else f"Erased {erased:,} messages.", err=not as_json)
