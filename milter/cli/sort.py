"""`sort`."""

from collections.abc import Sequence

import click

from milter.cli.retrain import dry_run_option, force_option, go_through, user_option, watch_option
from milter.config import Sources


@click.command(epilog="Example: nbmilter sort --watch")
@watch_option
@dry_run_option
@force_option
@user_option
@click.pass_obj
def sort(sources: Sources, watch: bool, dry_run: bool, force: bool, users: Sequence[str]) -> None:
    """Move new spam out of an IMAP inbox, with no mail server.

    It first learns from the mailbox as `retrain` does. It moves only unread mail, deletes nothing,
    and never moves a message that you have moved back.
    """
    go_through(sources, users, sorts=True, watches=watch, dry_run=dry_run, force=force)
