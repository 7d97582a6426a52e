"""`retrain`, and what `sort` shares with it."""

import signal
import sys
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

import click

from milter.cli.output import print_table, warn
from milter.config import Sources

if TYPE_CHECKING:
    from milter.imap.retrainer import MailboxResult

COLUMNS = {"moved": "Moved to spam", "spam": "Learnt spam", "ham": "Learnt ham", "relabelled": "Relabelled"}

watch_option = click.option("--watch", is_flag=True, help="Keep running, and follow each change.")
dry_run_option = click.option("--dry-run", is_flag=True, help="Show the table, but change nothing.")
force_option = click.option(
    "--force",
    is_flag=True,
    help="Share the labels even if they make the model worse, with those held back before.",
)
user_option = click.option(
    "--user", "users", multiple=True, metavar="ADDRESS", help="Only this user's mailbox."
)


@click.command(epilog="Example: nbmilter retrain --dry-run")
@watch_option
@dry_run_option
@force_option
@user_option
@click.pass_obj
def retrain(sources: Sources, watch: bool, dry_run: bool, force: bool, users: Sequence[str]) -> None:
    """Learn from the IMAP folders in the config.

    It downloads only what is new, and changes nothing in a mailbox.
    """
    go_through(sources, users, sorts=False, watches=watch, dry_run=dry_run, force=force)


def go_through(
    sources: Sources, users: Sequence[str], sorts: bool, watches: bool, dry_run: bool, force: bool
) -> None:
    if watches and dry_run:
        raise click.UsageError("--dry-run cannot be used with --watch.")
    if watches:
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
        signal.signal(signal.SIGHUP, lambda *_: None)  # until there is a watch to reload

    from milter.imap.retrainer import Retrainer, failures
    from milter.imap.roster import Roster
    from milter.imap.watch import Watch

    settings, roster = sources.load(), Roster(users, warn)
    mailboxes = roster.read_first(settings)
    retrainer = Retrainer(settings, warn, sorts, dry_run)
    results = retrainer.once(mailboxes, force)
    _print_table([result for result in results if not result.error or result.tally.total()], sorts)
    if dry_run:
        click.echo("This was a dry run: nothing was changed.", err=True)
    if watches and any(not result.error or result.error.transient for result in results):
        watch = Watch(
            retrainer, roster, sources.load, report=_print_line, announce=partial(click.echo, err=True)
        )
        signal.signal(signal.SIGHUP, lambda *_: watch.reload())
        signal.signal(signal.SIGTERM, lambda *_: watch.finish())
        watch.run(mailboxes)
    elif roster.problems or failures(results):
        raise click.exceptions.Exit(1)


def _print_table(results: Sequence["MailboxResult"], sorts: bool) -> None:
    shown = [key for key in COLUMNS if sorts or key != "moved"]
    rows = []
    for mailbox, tally, _ in results:
        skipped = [(why, count) for why, count in tally.most_common() if why not in COLUMNS]
        reasons = "; ".join(f"{count:,} {why}" for why, count in skipped)
        rows.append([mailbox.address, *(tally[key] for key in shown), sum(n for _, n in skipped), reasons])
    if rows:
        print_table(["Mailbox", *(COLUMNS[key] for key in shown), "Skipped", "Why"], rows)


def _print_line(result: "MailboxResult") -> None:
    mailbox, tally, _ = result
    if done := [f"{title.lower()} {tally[key]:,}" for key, title in COLUMNS.items() if tally[key]]:
        click.echo(f"{mailbox}: {', '.join(done)}")
