"""Checks of the IMAP accounts, and of the trainer that reads them."""

import time
from collections.abc import Iterator, Sequence
from contextlib import suppress

from milter.config import ImapAccount, Settings
from milter.errors import NbmilterError
from milter.imap.connection import ImapError, Mailbox, connect, mailboxes_of
from milter.imap.folders import INBOX, choose
from milter.imap.follower import RESCAN_SECONDS
from milter.setup.checks.finding import Finding, Grade
from milter.setup.programs import is_active, is_enabled, seconds_active
from milter.store.database import Database
from milter.store.imap_state import last_scans

TRAINERS = ("nbmilter-watch.service", "nbmilter-retrain.timer")
UNIT_SECONDS = 2 * RESCAN_SECONDS  # within which either of them reads even a mailbox that has not changed
BY_HAND_SECONDS = 2 * 24 * 3600  # enough for a nightly `retrain` from cron
MAX_NAMED = 5  # users in one finding
MAX_FAILURES = 10  # logins of one master login; a server slows down for each, and may lock us out


def check_mailboxes(settings: Settings, is_service: bool) -> Iterator[Finding]:
    """`is_service`: the config is that of the units, so a trainer should be at work by itself."""
    every: list[Mailbox] = []
    for account in settings.imap:
        try:
            listed = mailboxes_of(account)
        except ImapError as error:
            yield Finding("FAIL", "imap", f"{error}; the trainer's units keep that list, if they are running")
            continue
        every += listed
        yield from _check_account(account, listed)
    if users := {settings.user(mailbox.address) for mailbox in every}:
        yield from _check_aliases(settings, users)
        with suppress(NbmilterError):  # the check of the database has reported it
            yield _check_trainer(settings, sorted(users), is_service)


def _check_account(account: ImapAccount, mailboxes: Sequence[Mailbox]) -> Iterator[Finding]:
    readable, without_junk, failures = 0, [], 0
    for mailbox in mailboxes:
        try:
            with connect(mailbox) as client:
                folders = choose(client, mailbox)
                client.select_folder(INBOX, readonly=True)  # a server may list folders that it cannot open
        except ImapError as error:
            yield Finding("FAIL", "imap", f"{error}; mend that, or its [[imap]] table in the config")
            failures += 1
            if error.for_everyone or failures == MAX_FAILURES:
                return
            continue
        readable += 1
        if not folders.spam:
            without_junk.append(mailbox.address)
        elif not account.is_master:
            where = f"spam in {', '.join(folders.spam)}; ham in {', '.join(folders.ham)}"
            yield Finding("ok", "imap", f"{mailbox}: {where}")
    if account.is_master and readable:
        yield Finding("ok", "imap", f"{account.user} can read {readable:,} of {len(mailboxes):,} mailboxes")
    if without_junk:
        # Among many users, some have never had spam.
        grade: Grade = "note" if account.is_master else "FAIL"
        yield Finding(
            grade, "imap", f"{_some(without_junk)}: no spam folder; create Junk, or name one in `spam`"
        )


def _check_aliases(settings: Settings, users: set[str]) -> Iterator[Finding]:
    bare = {user for user in users if "@" not in user} - set(map(settings.user, settings.aliases))
    if settings.listeners and len(users) > 1 and bare and not settings.local_domains:
        yield Finding(
            "note",
            "aliases",
            f"personal verdicts go by address, and these logins have none: {_some(sorted(bare))};"
            " list their domains in `local_domains`",
        )


def _check_trainer(settings: Settings, users: Sequence[str], is_service: bool) -> Finding:
    scans = last_scans(Database(settings.database, lock_seconds=10), users)

    def unread_for(seconds: float) -> list[str]:
        return [user for user in users if scans.get(user, 0) < time.time() - seconds]

    unit = next((each for each in TRAINERS if is_service and (is_active(each) or is_enabled(each))), None)
    if unit and not is_active(unit):
        return Finding("FAIL", "trainer", f"{unit} is not running; see why: `journalctl -u {unit}`")
    if not (unread := unread_for(UNIT_SECONDS if unit else BY_HAND_SECONDS)):
        return Finding("ok", "trainer", f"it has read every mailbox lately ({len(users):,} in all)")
    problem = f"it has not lately read the mail of {_some(unread)}"
    if not unit:
        mend = "systemctl enable --now nbmilter-watch" if is_service else "nbmilter retrain"
        return Finding("FAIL" if is_service else "note", "trainer", f"{problem}; run `{mend}`")
    # A new user, or a trainer that has just started, is given time.
    if seconds_active(unit) < UNIT_SECONDS or (scans and not scans.keys() & unread):
        return Finding("note", "trainer", f"{problem}; if that lasts, see `journalctl -u 'nbmilter-*'`")
    return Finding("FAIL", "trainer", f"{problem}; see why: `journalctl -u 'nbmilter-*'`")


def _some(users: Sequence[str]) -> str:
    more = f" and {len(users) - MAX_NAMED:,} more" if len(users) > MAX_NAMED else ""
    return ", ".join(users[:MAX_NAMED]) + more
