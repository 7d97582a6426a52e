"""Checks of the IMAP accounts, and of the trainer that reads them."""

from collections.abc import Iterator, Sequence

from milter.config import ImapAccount, Settings
from milter.imap.connection import ImapError, Mailbox, connect, mailboxes_of
from milter.imap.folders import choose
from milter.setup.checks.finding import Finding, Grade

MAX_NAMED = 5  # users in one finding
MAX_FAILURES = 10  # logins of one master login; a server slows down for each, and may lock us out


def check_mailboxes(settings: Settings) -> Iterator[Finding]:
    every: list[Mailbox] = []
    for account in settings.imap:
        try:
            listed = mailboxes_of(account)
        except ImapError as error:
            yield Finding("FAIL", "imap", f"{error}; the trainer's units keep that list, if they are running")
            continue
        every += listed
        yield from _check_account(account, listed)
    yield from _check_aliases(settings, {settings.user(mailbox.address) for mailbox in every})


def _check_account(account: ImapAccount, mailboxes: Sequence[Mailbox]) -> Iterator[Finding]:
    readable, without_junk, failures = 0, [], 0
    for mailbox in mailboxes:
        try:
            with connect(mailbox) as client:
                folders = choose(client, mailbox)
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
    if settings.listeners and len(users) > 1 and bare:
        yield Finding(
            "note",
            "aliases",
            f"personal verdicts go by address, and these logins have none: {_some(sorted(bare))};"
            f' add lines such as "{min(bare)}@example.org" = "{min(bare)}" to [aliases]',
        )


def _some(users: Sequence[str]) -> str:
    more = f" and {len(users) - MAX_NAMED:,} more" if len(users) > MAX_NAMED else ""
    return ", ".join(users[:MAX_NAMED]) + more
