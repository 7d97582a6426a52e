"""`init`: its options and questions."""

import os
import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from milter.config import SYSTEM_CONFIG, Sources, user_config
from milter.errors import NbmilterError, printable
from milter.setup.setups import SETUPS

if TYPE_CHECKING:
    from milter.setup.draft import Draft
    from milter.setup.steps import Step

File = click.Path(exists=True, dir_okay=False, resolve_path=True, path_type=Path)
SetupName = click.Choice(list(SETUPS), case_sensitive=False)
say = partial(click.echo, err=True)


@click.command(
    epilog="\b\nExamples:\n  nbmilter init\n  nbmilter init --master-login --apply\n"
    "  nbmilter init --setup postfix --host mail.example.org --user alice --password-file secret"
)
@click.option("--setup", type=SetupName, help="How mail gets to nbmilter.")
@click.option("--apply", is_flag=True, help="Apply the steps and check them. A config that is there is kept.")
@click.option("--undo", is_flag=True, help="Take back what --apply did. The config and database stay.")
@click.option("--trial", is_flag=True, help="Only add X-Nbmilter headers, beside the filter that you have.")
@click.option("--master-login", is_flag=True, help="Learn from every user of this host's Dovecot.")
@click.option("--host", default="", help="The IMAP server to learn from.")
@click.option("--port", type=click.IntRange(1, 65535), help="Its port. Default: 993; 143 means STARTTLS.")
@click.option("--ca-file", type=File, help="Its certificate, if that is a private one.")
@click.option("--user", default="", help="The IMAP login.")
@click.option(
    "--for", "users", multiple=True, metavar="ADDRESS", help="With a master login: whose mail. Repeatable."
)
@click.option("--password-file", type=File, help="A file with the password, in place of typing it.")
@click.option("--spam", multiple=True, metavar="FOLDER", help="A folder of spam. Repeatable.")
@click.option("--ham", multiple=True, metavar="FOLDER", help="A folder of good mail. Repeatable.")
@click.option("--force", is_flag=True, help="Replace a config that is there.")
@click.pass_obj
def init(
    sources: Sources, /, setup: str | None, apply: bool, undo: bool, force: bool, **options: Any
) -> None:
    """Write a config, and set up the mail server.

    It reads this host's Postfix and Dovecot, and prints the steps that fit them. With --apply, or if you
    agree when asked, it takes those steps itself. It changes nothing unless every check passes, and keeps
    copies in /var/backups/nbmilter. With no options it asks for what it needs.
    """
    from milter.setup import applying
    from milter.setup.draft import HISTORY_STORES
    from milter.setup.plan import plan_for_config, plan_for_draft

    given = {name: value for name, value in options.items() if value}
    if undo:
        if setup or apply or force or given:
            raise click.UsageError("--undo takes no other option.")
        say("Took back every step." if applying.undo(say) else "`init` has applied nothing.")
        return

    file = sources.config or (SYSTEM_CONFIG if os.geteuid() == 0 else user_config())
    asking = not (setup or apply or given.keys() & {"host", "master_login"})
    if force or not file.exists():
        draft = _draft(file, sources.database, setup, given, asking)
        steps = plan_for_draft(draft)
        say(HISTORY_STORES)
    elif apply and not given:
        draft, steps = None, plan_for_config(file, setup)
    else:
        raise NbmilterError(
            f"{file} exists: edit it and run `nbmilter init --apply`, or use --force to replace it"
        )

    obstacles = applying.obstacles(file, steps)
    if apply and obstacles:
        raise NbmilterError(f"nothing was changed: {'; '.join(obstacles)}")
    if not apply:
        _print(steps)
        if obstacles and file == SYSTEM_CONFIG:
            say(printable(f"\n`init` cannot take these steps itself: {'; '.join(obstacles)}."))
        apply = asking and not obstacles and _agrees("\nTake these steps now?", default=False)
    if apply:
        applying.apply(draft.files() if draft else [], steps, say)
        say("`nbmilter init --undo` takes these steps back. What is left:")
        _print([step for step in steps if step.by_hand])
    elif draft:
        draft.write()
        say(f"\nWrote {file}.")
        if not obstacles:
            say("`nbmilter init --apply` takes the steps for you.")


def _draft(
    file: Path, database: str | None, setup: str | None, given: dict[str, Any], asking: bool
) -> "Draft":
    from milter.setup import addresses, authserv, master_login
    from milter.setup.draft import Draft

    draft = Draft(file, _ask_setup() if asking else setup or "postfix", database)
    draft.trial, draft.password_file = given.pop("trial", False), given.pop("password_file", None)
    on_server = bool(SETUPS[draft.setup].listeners)
    may_be_master = on_server and file == SYSTEM_CONFIG and "user" not in given and not draft.password_file
    wants_master = given.pop("master_login", False)
    if wants_master and not may_be_master:
        raise click.UsageError(
            f"--master-login makes its own login and password, for a mail server's {SYSTEM_CONFIG}."
        )
    if asking and may_be_master and master_login.is_possible():
        wants_master = _agrees(
            "Learn from every user's folders, with a master login in Dovecot?", default=True
        )

    if wants_master:
        draft.account, draft.password = master_login.new_account(given), master_login.password()
    else:
        if "host" not in given and not on_server:
            given["host"] = click.prompt("IMAP server", err=True)
        elif asking:
            question = "IMAP server to learn from (empty for none)"
            given["host"] = click.prompt(question, "", show_default=False, err=True)
        if given.get("host"):
            _add_account(draft, given, asking)
        elif draft.password_file or any(given.values()):
            raise click.UsageError("The options of an IMAP account need --host or --master-login.")
    if asking and on_server and not draft.trial:
        draft.trial = _agrees(
            "Start with a trial, which adds X-Nbmilter headers and files nothing?", default=False
        )
    if on_server:
        draft.addresses = addresses.find()
    draft.authserv_id = authserv.find(draft)
    if draft.authserv_id:
        say(printable(f"Believing the Authentication-Results of {', '.join(draft.authserv_id)}."))
    return draft


def _ask_setup() -> str:
    say("How does mail get to nbmilter?")
    for name, setup in SETUPS.items():
        say(f"  {name:22}{setup.summary}")
    default = "postfix" if os.geteuid() == 0 else "mailbox"
    return str(click.prompt("Set-up", default, type=SetupName, show_choices=False, err=True))


def _agrees(question: str, default: bool) -> bool:
    """Only a person at a terminal can agree. Answers from a pipe are meant for the other questions."""
    return sys.stdin.isatty() and click.confirm(question, default, err=True)


def _add_account(draft: "Draft", table: dict[str, Any], asking: bool) -> None:
    from milter.imap.folders import survey
    from milter.setup import accounts

    def ask_folders(label: str, proposed: list[str]) -> list[str] | None:
        offer = printable(", ".join(proposed))
        answer = click.prompt(f"Folders of {label}", offer or None, err=True) if asking else offer
        return None if answer == offer else [name.strip() for name in answer.split(",")]

    table["user"] = table.get("user") or click.prompt("IMAP login", err=True)
    if draft.password_file:
        draft.password = accounts.password_in(draft.password_file, table)
    else:
        draft.password = click.prompt("IMAP password", hide_input=True, err=True)
    found = survey(accounts.account_of(table), draft.password)
    say(printable(f"Logged in. Folders: {', '.join(found.every)}"))
    draft.account = accounts.settle_folders(table, draft.password, found, ask_folders)


def _print(steps: Sequence["Step"]) -> None:
    for number, step in enumerate(steps, 1):
        click.secho(f"\n{number}. {step.title}:\n", bold=True)
        click.echo(step.lines())
