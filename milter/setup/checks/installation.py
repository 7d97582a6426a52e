"""Checks of nbmilter itself: its database, files and listeners."""

import os
import pwd
import re
import stat
from collections.abc import Iterator
from pathlib import Path

from milter.config import SYSTEM_CONFIG, Address, ProxySettings, Settings
from milter.errors import NbmilterError
from milter.servers.probe import greet
from milter.setup.checks.finding import Finding
from milter.store.database import Database
from milter.training.status import read_status

SERVICE_USER = "nbmilter"


def check_database(settings: Settings) -> Iterator[Finding]:
    try:
        database = Database(settings.database, lock_seconds=10)
        database.check_integrity()
        with database.writing():
            pass
        status = read_status(database, settings)
    except NbmilterError as error:
        advice = "" if ";" in str(error) else "; check `database` in the config, and this user's access to it"
        yield Finding("FAIL", "database", f"{error}{advice}")
        return
    spam, ham = status.messages["spam"], status.messages["ham"]
    yield Finding("ok", "database", f"{status.database}: {spam:,} spam and {ham:,} ham")
    for problem in status.problems:
        yield Finding("note", "model", problem)


def check_permissions(settings: Settings, config: Path | None) -> Iterator[Finding]:
    database = Path(settings.database)  # a URL names no file, and so is passed over
    secrets = [account.password_file for account in settings.imap if account.password_file]
    for file in filter(os.path.isfile, (database, *secrets)):
        if is_public(file):
            yield Finding("note", "permissions", f"anyone can read {file}: run `chmod o= {file}`")
    if config and holds_password(settings.database) and is_public(config):
        mend = f"chgrp {SERVICE_USER} {config}; chmod 640 {config}"
        if settings.database in config.read_text(errors="replace"):
            yield Finding("FAIL", "permissions", f"anyone can read the database's password: run `{mend}`")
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


def holds_password(database: str) -> bool:
    return bool(re.search(r"://[^/:]*:.+@|://.*[?&]\w*password=", database))


def is_public(file: Path) -> bool:
    reachable = all(folder.stat().st_mode & stat.S_IXOTH for folder in file.resolve().parents)
    return reachable and bool(file.stat().st_mode & stat.S_IROTH)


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


def check_listeners(settings: Settings) -> Iterator[Finding]:
    mend = "start the daemon (`systemctl enable --now nbmilter`), or see why not: `journalctl -u nbmilter`"
    for name, listener in settings.listeners.items():
        yield check_greeting(name, name, listener.listen, mend)


def check_next_hops(settings: Settings) -> Iterator[Finding]:
    for name, listener in settings.listeners.items():
        if isinstance(listener, ProxySettings):
            mend = f"have the mail server take {name.upper()} there, or change `{name}.relay`"
            yield check_greeting("next hop", name, listener.relay, mend)


def check_greeting(subject: str, protocol: str, address: Address, mend: str) -> Finding:
    try:
        banner = greet(protocol, address)
    except (OSError, UnicodeError) as error:
        return Finding("FAIL", subject, f"{address}: {getattr(error, 'strerror', None) or error}; {mend}")
    if banner and subject == protocol and not banner.endswith("MTP nbmilter"):
        return Finding(
            "FAIL", subject, f"{address} is another program's ({banner}); change `{protocol}.listen`"
        )
    return Finding("ok", subject, f"{address} answers")
