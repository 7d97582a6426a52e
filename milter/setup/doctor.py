"""`doctor`: every check, in the order of the mail's path. One that cannot be made stops no other."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress

from milter.config import SYSTEM_CONFIG, Sources
from milter.errors import NbmilterError, describe
from milter.setup import gtube
from milter.setup.checks.finding import Finding, Grade
from milter.setup.checks.installation import check_database, check_listeners, check_permissions
from milter.setup.checks.mail_path import check_acl_plugin, check_filing, check_mail_server
from milter.setup.checks.mailboxes import check_mailboxes
from milter.setup.checks.senders import check_alias_files, check_verifiers
from milter.setup.postfix import usable_postfix


def examine(sources: Sources, test_user: str | None = None) -> Iterator[Finding]:
    try:
        settings, file = sources.load(), sources.config_file()
    except NbmilterError as error:
        yield Finding("FAIL", "config", f"{error}; config.example.toml explains each key")
        return
    yield (
        Finding("ok", "config", str(file)) if file else Finding("note", "config", "none: run `nbmilter init`")
    )
    yield from check_database(settings)
    faults = list(check_permissions(settings, file))
    yield from faults or [Finding("ok", "permissions", "private files are private")]
    yield from check_listeners(settings)
    if settings.listeners.keys() - {"metrics"}:
        # Only root is sure to be able to read the servers' configs.
        if_unreadable: Grade = "FAIL" if os.geteuid() == 0 else "note"
        yield from _attempt("mail server", lambda: check_mail_server(settings), if_unreadable)
        yield from _attempt("filing", lambda: check_filing(settings), if_unreadable)
    else:
        yield Finding("note", "listeners", "none, so only `sort` and `filter` can filter mail")
    yield from check_verifiers(settings, usable_postfix())
    yield from check_alias_files(settings)
    is_service = file == SYSTEM_CONFIG and bool(settings.listeners)
    yield from check_mailboxes(settings, is_service)
    with suppress(NbmilterError, OSError):  # a Dovecot that cannot be read here may not be the one in use
        yield from check_acl_plugin(settings)
    if test_user is not None:
        yield from _attempt(gtube.SUBJECT, lambda: [gtube.send_test(settings, test_user)], "FAIL")


def _attempt(subject: str, check: Callable[[], Iterable[Finding]], grade: Grade) -> Iterator[Finding]:
    try:
        yield from check()
    except (NbmilterError, OSError) as error:
        yield Finding(grade, subject, describe(error))
