"""`allow`, `block` and `rules`."""

import json
import os
import sys
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

import click

from milter.cli import options
from milter.cli.output import print_table, warn
from milter.config import Sources
from milter.errors import NbmilterError, printable

_senders = click.argument("senders", nargs=-1, required=True, metavar="SENDER...")
_owner = click.option(
    "--user", default="", metavar="ADDRESS", help="For this user only. Default: for the site."
)


@click.command(
    epilog="\b\nExamples:\n  nbmilter allow @supplier.example\n  nbmilter allow /etc/spamassassin/local.cf"
)
@_senders
@_owner
@click.pass_obj
def allow(sources: Sources, senders: Sequence[str], user: str) -> None:
    """Never flag a sender's mail, unless it fails DMARC.

    A SENDER is an address, or @domain with its subdomains. It may also be a file, or - for standard
    input, with one of those on each line or with SpamAssassin's welcomelist_from lines.
    """
    _add(sources, "allow", senders, user)


@click.command(epilog="Example: nbmilter block --user alice@example.org offers@shop.example")
@_senders
@_owner
@click.pass_obj
def block(sources: Sources, senders: Sequence[str], user: str) -> None:
    """Always flag a sender's mail.

    A SENDER is as for `allow`; in a SpamAssassin file, the blocklist_from lines are read.
    """
    _add(sources, "block", senders, user)


@click.command(epilog="\b\nExamples:\n  nbmilter rules\n  nbmilter rules --remove 12")
@click.option("--user", metavar="ADDRESS", help="Only this user's.")
@click.option("--copies", is_flag=True, help="Also those by which each corrected message keeps its verdict.")
@click.option("--remove", type=options.ROW_NUMBER, metavar="ID", help="Delete this rule.")
@options.as_json
@click.pass_obj
def rules(sources: Sources, user: str | None, copies: bool, remove: int | None, as_json: bool) -> None:
    """List the typed and the learnt rules, or remove one."""
    from milter.store.database import Database
    from milter.training.rules import list_rules, remove_rule

    if remove and user is not None:
        raise click.UsageError("--remove takes no --user: an ID names one rule.")
    settings = sources.load()
    database = Database(settings.database)
    if remove:
        rule = remove_rule(database, settings, remove)
        click.echo(
            printable(f"Removed: {rule.action} {rule.sender} for {rule.user or 'the site'}."), err=True
        )
        return
    listed = [
        {
            "id": each.id,
            "action": each.rule.action,
            "sender": each.rule.sender,
            "user": each.rule.user,
            "origin": "typed" if each.rule.typed else "learnt",
            "time": datetime.fromtimestamp(int(each.made), UTC).isoformat(),
        }
        for each in list_rules(database, settings, user, copies)
    ]
    if as_json:
        sys.stdout.writelines(json.dumps(each) + "\n" for each in listed)
        return
    rows = [
        (str(r["id"]), r["action"], r["sender"], r["user"] or "(site)", r["origin"], str(r["time"])[:10])
        for r in listed
    ]
    print_table(("ID", "Action", "Sender", "For", "Origin", "Since"), rows)


def _is_file(argument: str) -> bool:
    """A mailbox in the working folder may well be named after its address."""
    could_be_sender = "@" in argument and "/" not in argument
    return not could_be_sender and os.path.exists(argument)  # noqa: PTH110 (this one never raises)


def _add(sources: Sources, action: Literal["allow", "block"], arguments: Sequence[str], user: str) -> None:
    from milter.store.database import Database
    from milter.training.rules import add_rules, known_users, senders_in

    def senders() -> Iterator[str]:
        for argument in arguments:
            if argument == "-":
                yield from senders_in(sys.stdin.buffer.read(), "standard input", action, warn)
            elif _is_file(argument):
                yield from senders_in(Path(argument).read_bytes(), argument, action, warn)
            else:
                yield argument

    settings, named = sources.load(), list(senders())
    if not named:
        raise NbmilterError(f"no sender to {action} in {', '.join(arguments)}")
    database, owner = Database(settings.database), settings.user(user)
    known = known_users(database, settings) if owner else set()
    new = add_rules(database, settings, action, named, user)
    what = named[0] if len(named) == 1 else f"{len(named):,} senders ({new:,} new)"
    click.echo(printable(f"{action.title()}ed {what} for {owner or 'the site'}."), err=True)
    if known and owner not in known:
        warn(printable(f"nothing else is stored for {owner}; check the name against `nbmilter status`"))
