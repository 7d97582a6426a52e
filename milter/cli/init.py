"""`init`."""

import os
import re
import shlex
from pathlib import Path
from typing import Any

import click
import msgspec

from milter.cli.setups import SETUPS, Setup
from milter.config import SYSTEM_CONFIG, SYSTEM_CREDENTIALS, ImapAccount, Sources, user_config
from milter.errors import NbmilterError, printable

File = click.Path(exists=True, dir_okay=False, resolve_path=True, path_type=Path)


@click.command(
    epilog="\b\nExamples:\n  nbmilter init\n"
    "  nbmilter init --setup postfix --host mail.example.org --user alice --password-file secret"
)
@click.option(
    "--setup", type=click.Choice(list(SETUPS), case_sensitive=False), help="How mail gets to nbmilter."
)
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
def init(sources: Sources, /, setup: str | None, force: bool, **given: Any) -> None:
    """Write a config, and print the lines for the mail server.

    With no options it asks for what it needs. It writes nothing unless the IMAP login works.
    """
    import tomlkit

    file = sources.config or (SYSTEM_CONFIG if os.geteuid() == 0 else user_config())
    if file.exists() and not force:
        raise NbmilterError(f"{file} exists: edit it, or use --force to replace it")
    asking = not (setup or given["host"])
    chosen = SETUPS[_ask_setup() if asking else setup or "postfix"]
    if not given["host"] and not chosen.listeners:
        given["host"] = click.prompt("IMAP server", err=True)
    elif asking:
        given["host"] = click.prompt(
            "IMAP server to learn from (empty for none)", "", show_default=False, err=True
        )

    config: dict[str, Any] = dict(chosen.listeners)
    if sources.database:
        config["database"] = Sources(Path(os.devnull), sources.database).load().database
    if given["host"]:
        account, password = _try_account(given, asking)
        config["imap"] = [account | _keep_password(file, account, password, given["password_file"])]
    text = "# Every key is explained in config.example.toml.\n\n" + tomlkit.dumps(config)
    # The service must be able to read the system's config, which holds no secret unless a URL does.
    _write(file, text, public=file == SYSTEM_CONFIG)
    click.echo(f"Wrote {file}.", err=True)
    _print_steps(chosen, file, bool(given["host"]))


def _ask_setup() -> str:
    click.echo("How does mail get to nbmilter?", err=True)
    for name, setup in SETUPS.items():
        click.echo(f"  {name:22}{setup.summary}", err=True)
    choice = click.Choice(list(SETUPS), case_sensitive=False)
    default = "postfix" if os.geteuid() == 0 else "mailbox"
    return str(click.prompt("Set-up", default, type=choice, show_choices=False, err=True))


def _try_account(given: dict[str, Any], asking: bool) -> tuple[dict[str, Any], str]:
    """Log in and settle the folders. Returns the account's table, and its password."""
    from milter.imap.connection import read_password
    from milter.imap.folders import survey

    given["user"] = given["user"] or click.prompt("IMAP login", err=True)
    table = {key: value for key, value in given.items() if value and key != "password_file"}

    def account() -> ImapAccount:
        try:
            return ImapAccount(**table, password_file=given["password_file"] or Path(os.devnull))
        except ValueError as error:
            raise NbmilterError(str(error)) from None

    typed = not given["password_file"]
    password = click.prompt("IMAP password", hide_input=True, err=True) if typed else read_password(account())
    folders = survey(account(), password)
    click.echo(printable(f"Logged in. Folders: {', '.join(folders.every)}"), err=True)
    for label, proposed in (("spam", folders.spam), ("ham", folders.ham)):
        offer = printable(", ".join(proposed))
        if not proposed and len(folders.every) == 1:
            raise NbmilterError(f"this account has only {folders.every[0]}: create a folder named Junk first")
        if asking and (answer := click.prompt(f"Folders of {label}", offer or None, err=True)) != offer:
            table[label] = [name.strip() for name in answer.split(",")]
        elif not proposed:
            raise NbmilterError(f"found no folder of {label}: name one with --{label}")
        elif not given["users"]:  # with a master login, each user's own are found by special use
            table[label] = proposed
    survey(account(), password)  # checks names that were typed
    return msgspec.to_builtins(table, enc_hook=str), password


def _keep_password(config: Path, account: dict[str, Any], password: str, file: Path | None) -> dict[str, str]:
    """The key that tells where the password is. The service can read only its own credentials."""
    name = re.sub(r"[^\w.@-]", "_", account["user"], flags=re.ASCII).lstrip(".")
    if config == SYSTEM_CONFIG:
        _write(SYSTEM_CREDENTIALS / name, password + "\n")
        return {"password_credential": f"imap_{name}"}
    if not file:
        _write(file := config.absolute().with_name(f"{name}.secret"), password + "\n")
    return {"password_file": str(file)}


def _write(file: Path, text: str, public: bool = False) -> None:
    if file.is_relative_to(SYSTEM_CONFIG.parent) and not SYSTEM_CONFIG.parent.exists():
        SYSTEM_CONFIG.parent.mkdir()
        SYSTEM_CONFIG.parent.chmod(0o755)  # whatever root's umask is
    file.parent.mkdir(0o700, parents=True, exist_ok=True)
    file.touch(0o600)
    file.chmod(0o644 if public else 0o600)
    file.write_text(text, encoding="utf-8")


def _print_steps(setup: Setup, file: Path, has_imap: bool) -> None:
    from milter.snippets import snippet

    run = (
        "nbmilter"
        if file in (SYSTEM_CONFIG, user_config())
        else f"nbmilter --config {shlex.quote(str(file))}"
    )
    learn = f"{run} retrain" if has_imap else f"{run} learn spam PATH\n{run} learn ham PATH"
    steps = [("Learn from the mail that is sorted already", learn)]
    if not setup.listeners:
        steps.append(
            ("Move new spam to Junk as it comes, and learn from your own moves", f"{run} sort --watch")
        )
    elif file == SYSTEM_CONFIG:
        steps.append(("Start it", "systemctl enable --now nbmilter" + " nbmilter-watch" * has_imap))
    else:
        steps.append(("Start it", f"{run} serve"))
    steps += [(place, snippet(name)) for name, place in setup.snippets.items()]
    steps.append(("Check it all", f"{run} doctor"))
    for number, (what, lines) in enumerate(steps, 1):
        click.secho(f"\n{number}. {what}:\n", bold=True)
        click.echo(lines.rstrip())  # not indented: in master.cf, leading space continues a line
