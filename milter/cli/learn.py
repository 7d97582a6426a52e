"""`learn`, `forget` and `rebuild`."""

import json
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, get_args

import click

from milter.cli import options
from milter.cli.history import ids_option, optional_paths, require_one_source
from milter.cli.output import Complaints, warn
from milter.config import Settings, Sources
from milter.labels.label import ClassName
from milter.labels.standing import Outcome
from milter.wording import plural

if TYPE_CHECKING:
    from milter.training.teaching import Erased, Message, Taught


@click.command(epilog="\b\nExamples:\n  nbmilter learn spam ~/Maildir/.Junk\n  nbmilter learn ham --id 1042")
@click.argument("label", type=click.Choice(get_args(ClassName), case_sensitive=False))
@optional_paths
@ids_option
@click.option(
    "--user", default="", metavar="ADDRESS", help="Whose label this is. Default: the admin's, for everyone."
)
@click.option("--attached", is_flag=True, help="Learn the messages attached to each report, not the report.")
@click.option(
    "--force", is_flag=True, help="Learn them for everyone, even if the other mail contradicts them."
)
@options.as_json
@click.pass_obj
def learn(
    sources: Sources,
    label: ClassName,
    paths: Sequence[str],
    ids: Sequence[int],
    user: str,
    attached: bool,
    force: bool,
    as_json: bool,
) -> None:
    """Learn or relabel messages.

    A PATH is a message file, an mbox, a Maildir, a folder of such files, or - for standard input.
    """
    from milter.store.database import Database
    from milter.training.corrections import as_messages
    from milter.training.history import History
    from milter.training.listing import count_doubtful
    from milter.training.teaching import teach

    require_one_source(paths, ids)
    if ids and attached:
        raise click.UsageError("--attached needs files: the history keeps no attachments.")
    settings, complain = sources.load(), Complaints()
    if ids:
        found: Iterable[Message] = as_messages(History(settings).entries(ids))
    else:
        found = _read(settings, paths, complain, label=label, attached=attached)
    database = Database(settings.database)
    taught = teach(
        database,
        settings,
        found,
        spam=label == "spam",
        user=user,
        force=force,
        before_relabelling=_ask_first,
    )
    _report(label, taught, as_json)
    if taught.run and (doubtful := count_doubtful(database, settings, taught.run)):
        warn(f"{doubtful:,} of them are doubtful, and so teach nothing: see `nbmilter labels --doubtful`")
    complain.finish()


@click.command(
    epilog="\b\nExamples:\n  nbmilter forget message.eml\n  nbmilter forget --user alice@example.org"
)
@optional_paths
@click.option(
    "--user",
    default="",
    metavar="ADDRESS",
    help="Only this user's labels; with no PATH, erase all their mail.",
)
@click.option("--erase", is_flag=True, help="Delete the messages' text too. That cannot be undone.")
@click.option("--run", type=options.ROW_NUMBER, help="With --erase: the messages of this run.")
@options.as_json
@click.pass_obj
def forget(
    sources: Sources, paths: Sequence[str], user: str, erase: bool, run: int | None, as_json: bool
) -> None:
    """Take back messages, or erase them or a user."""
    from milter.store.database import Database
    from milter.training import teaching

    if run and (paths or user or not erase):
        raise click.UsageError("--run goes with --erase, and nothing else.")
    if paths and user and erase:
        raise click.UsageError("--erase deletes a message for everyone, so it takes no --user.")
    settings, complain = sources.load(), Complaints()
    database = Database(settings.database)
    if run:
        _report_erased(teaching.erase_run(database, settings, run), as_json)
    elif paths and erase:
        identities = {message.stored.identity for message in _read(settings, paths, complain)}
        _report_erased(teaching.erase_messages(database, settings, identities), as_json)
    elif paths:
        taught = teaching.teach(database, settings, _read(settings, paths, complain), spam=None, user=user)
        _report("forget", taught, as_json)
        if taught.run and not as_json:
            click.echo("Their text is kept, so that this can be undone; --erase deletes it.", err=True)
    elif settings.user(user):
        _report_erased(teaching.erase_user(database, settings, user), as_json)
    else:
        raise click.UsageError("Give a PATH to forget, or --user and an address to erase a user.")
    complain.finish()


@click.command(epilog="Example: nbmilter rebuild")
@click.pass_obj
def rebuild(sources: Sources) -> None:
    """Train a new model from the ledger."""
    from milter.store.database import Database
    from milter.training.trainer import Trainer

    settings = sources.load()
    for held in Trainer(Database(settings.database), settings).update(rebuild=True):
        warn(str(held))
    click.echo("Rebuilt the model.", err=True)


def _read(
    settings: Settings,
    paths: Sequence[str],
    complain: Complaints,
    label: ClassName | None = None,
    attached: bool = False,
) -> Iterator["Message"]:
    from milter.training.files import describe_skipped, messages, no_messages
    from milter.training.teaching import read_messages

    skipped: Counter[str] = Counter()
    message = None
    for message in read_messages(
        messages(paths, complain, label=label, attached=attached, skipped=skipped), settings
    ):
        yield message
    if skipped:
        click.echo(describe_skipped(skipped), err=True)
    elif not message:
        complain.finish()
        raise no_messages(paths)


def _ask_first(warning: str) -> None:
    warn(warning)
    if sys.stdin and sys.stdin.isatty():
        click.confirm("Go on?", abort=True, err=True)


def _report(what: str, taught: "Taught", as_json: bool) -> None:
    outcomes, run, held_back = taught
    for held in held_back:
        warn(str(held))
    if as_json:
        click.echo(json.dumps({outcome: outcomes[outcome] for outcome in get_args(Outcome)}))
    elif outcomes:
        summary = ", ".join(f"{count:,} {outcome}" for outcome, count in outcomes.most_common())
        if run and set(outcomes) == {"unchanged"}:
            summary += "; the label now counts for more"
        click.echo(f"{what}: {summary}" + (f" (run {run})" if run else ""), err=True)


def _report_erased(erased: "Erased", as_json: bool) -> None:
    count = erased.messages
    click.echo(
        json.dumps({"erased": count}) if as_json else f"Erased {plural(count, 'message')}.", err=not as_json
    )
    if erased.from_history:
        click.echo(f"Erased {erased.from_history:,} from the history.", err=True)
    for copy in erased.copies_left:
        warn(f"{copy} may still hold them, as may backups: delete it")
