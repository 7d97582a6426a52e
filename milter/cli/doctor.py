"""`doctor`."""

import os
import pwd
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, NamedTuple

import click

from milter.config import SYSTEM_CONFIG, Address, ProxySettings, Settings, Sources
from milter.errors import NbmilterError, printable

SERVICE_USER = "nbmilter"
COLOURS = {"ok": "green", "note": "yellow", "FAIL": "red"}


class Finding(NamedTuple):
    grade: Literal["ok", "note", "FAIL"]
    subject: str
    text: str  # unless ok, it ends with what to do


@click.command(epilog="Example: nbmilter doctor")
@click.pass_obj
def doctor(sources: Sources) -> None:
    """Check the installation, and say how to mend it.

    It checks the config, permissions, database, listeners, next hop and IMAP accounts, and delivers
    no mail. The exit status is 1 if any check fails.
    """
    failed = False
    for grade, subject, text in _examine(sources):
        click.echo(f"{click.style(f'{grade:5}', fg=COLOURS[grade])}{subject:12}{printable(text)}")
        failed |= grade == "FAIL"
    raise click.exceptions.Exit(int(failed))


def _examine(sources: Sources) -> Iterator[Finding]:
    try:
        settings, file = sources.load(), sources.config_file()
    except NbmilterError as error:
        yield Finding("FAIL", "config", f"{error}; config.example.toml explains each key")
        return
    if file:
        yield Finding("ok", "config", str(file))
    else:
        yield Finding("note", "config", "none: run `nbmilter init`")
    yield from _database(settings)
    faults = list(_permissions(settings, file))
    yield from faults or [Finding("ok", "permissions", "private files are private")]
    yield from _servers(settings)
    yield from _mailboxes(settings)


def _database(settings: Settings) -> Iterator[Finding]:
    from milter.store.database import Database
    from milter.store.status import read_status

    try:
        database = Database(settings.database, patience=10)
        database.check_integrity()
        with database.writing():
            pass
        status = read_status(database, settings.model)
    except NbmilterError as error:
        advice = "" if ";" in str(error) else "; check `database` in the config, and this user's access to it"
        yield Finding("FAIL", "database", f"{error}{advice}")
        return
    spam, ham = status.messages["spam"], status.messages["ham"]
    yield Finding("ok", "database", f"{status.database}: {spam:,} spam and {ham:,} ham")
    for problem in status.problems:
        yield Finding("note", "model", problem)


def _permissions(settings: Settings, config: Path | None) -> Iterator[Finding]:
    database = Path(settings.database)  # a URL names no file, and so is passed over
    secrets = [account.password_file for account in settings.imap if account.password_file]
    for file in filter(os.path.isfile, (database, *secrets)):
        reachable = all(up.stat().st_mode & stat.S_IXOTH for up in file.parents)
        if reachable and file.stat().st_mode & stat.S_IROTH:
            yield Finding("note", "permissions", f"anyone can read {file}: run `chmod o= {file}`")
    if config != SYSTEM_CONFIG:
        return
    try:
        user = pwd.getpwnam(SERVICE_USER)
    except KeyError:
        if settings.listeners:
            yield Finding(
                "note", "permissions", f"the units need the user {SERVICE_USER}: see docs/service.md"
            )
        return
    readable = [config, *secrets, *(account.ca_file for account in settings.imap if account.ca_file)]
    needs = [(file, os.R_OK) for file in readable] + [(database, os.W_OK), (database.parent, os.W_OK)]
    for file, access in needs:
        if os.path.exists(file) and not _may(user, file, access):  # noqa: PTH110 (this one never raises)
            advice = f"run `chown {SERVICE_USER} {file}`, and check the folders above it"
            yield Finding("FAIL", "permissions", f"the service cannot use {file}: {advice}")


def _may(user: pwd.struct_passwd, file: Path, access: int) -> bool:
    """Asks the kernel in a child that has become the user, which only root can do."""
    if os.geteuid() != 0:
        return True
    if child := os.fork():
        return os.waitpid(child, 0)[1] == 0
    try:
        os.initgroups(user.pw_name, user.pw_gid)
        os.setgid(user.pw_gid)
        os.setuid(user.pw_uid)
        os._exit(not os.access(file, access))
    finally:
        os._exit(1)


def _servers(settings: Settings) -> Iterator[Finding]:
    for name, listener in settings.listeners.items():
        mend = (
            "start the daemon (`systemctl enable --now nbmilter`), or see why not: `journalctl -u nbmilter`"
        )
        yield _greet(name, name, listener.listen, mend)
        if isinstance(listener, ProxySettings):
            mend = f"have the mail server take {name.upper()} there, or change `{name}.relay`"
            yield _greet("next hop", name, listener.relay, mend)


def _greet(subject: str, protocol: str, address: Address, mend: str) -> Finding:
    from milter.servers.probe import greet

    try:
        banner = greet(protocol, address)
    except (OSError, UnicodeError) as error:
        return Finding("FAIL", subject, f"{address}: {getattr(error, 'strerror', None) or error}; {mend}")
    if banner and subject == protocol and not banner.endswith("MTP nbmilter"):
        return Finding(
            "FAIL", subject, f"{address} is another program's ({banner}); change `{protocol}.listen`"
        )
    return Finding("ok", subject, f"{address} answers")


def _mailboxes(settings: Settings) -> Iterator[Finding]:
    from milter.imap.connection import connect, mailboxes
    from milter.imap.folders import choose

    every = mailboxes(settings) if settings.imap else []
    users = {settings.user(mailbox.address) for mailbox in every}
    bare = {user for user in users if "@" not in user} - set(map(settings.user, settings.aliases))
    if settings.listeners and len(users) > 1 and bare:
        yield Finding(
            "note",
            "aliases",
            f"personal verdicts go by address, and these logins have none: {', '.join(sorted(bare))};"
            f' add lines such as "{min(bare)}@example.org" = "{min(bare)}" to [aliases]',
        )
    for mailbox in every:
        try:
            with connect(mailbox) as client:
                folders = choose(client, mailbox)
        except NbmilterError as error:
            yield Finding("FAIL", "imap", f"{error}; mend its [[imap]] table in the config")
            continue
        if folders.spam:
            yield Finding(
                "ok", "imap", f"{mailbox}: spam in {', '.join(folders.spam)}; ham in {', '.join(folders.ham)}"
            )
        else:
            yield Finding("FAIL", "imap", f"{mailbox} has no spam folder: create Junk, or name one in `spam`")
