"""Which folders hold spam and ham, and what is in them now. Folders are opened read-only (EXAMINE).

A folder that is named in the config but is not on the server raises `ImapError`.
"""

from typing import NamedTuple

from imapclient import IMAPClient

from milter.config import ImapAccount
from milter.imap.connection import ImapError, Mailbox, connect
from milter.imap.labels import ANSWERED, JUNK, NOT_JUNK, SEEN
from milter.store.sightings import digest

INBOX = "INBOX"
PAGE = 50_000  # messages in one SEARCH: imaplib refuses a line of over a megabyte
KEYWORDS = {JUNK: (b"$junk", b"junk"), NOT_JUNK: (b"$notjunk", b"notjunk", b"nonjunk", b"$nonjunk")}


class Folders(NamedTuple):
    every: list[str]
    spam: list[str]
    ham: list[str]


class Listing(NamedTuple):
    """A folder's contents at one moment."""

    name: str
    key: int
    is_spam: bool
    marks: dict[int, int]  # by UID; without the copies that are flagged \Deleted


def survey(account: ImapAccount, password: str | None = None) -> Folders:
    """Log in and find the folders. For a master login, they are those of its first user."""
    mailbox = Mailbox(account, (*account.users, account.user)[0])
    with connect(mailbox, password) as client:
        return choose(client, mailbox)


def choose(client: IMAPClient, mailbox: Mailbox) -> Folders:
    """The folders in the config; by default those with a special use (RFC 6154), else with the usual name."""
    uses: dict[str, set[bytes]] = {}
    top_level: dict[str, str] = {}
    for flags, separator, name in client.list_folders():
        if not (lowered := {flag.lower() for flag in flags}) & {b"\\noselect", b"\\nonexistent"}:
            uses[INBOX if name.upper() == INBOX else name] = lowered
            top_level[name.lower().removeprefix("inbox" + (separator or b"").decode())] = name

    def special(use: bytes, *usual: str) -> list[str]:
        marked = [name for name, flags in uses.items() if use in flags]
        return marked or [top_level[name] for name in usual if name in top_level]

    def named(wanted: str) -> str:
        for name in (wanted, *(name for name in uses if name.lower() == wanted.lower())):
            if name in uses:
                return name
        there = ", ".join(sorted(uses))[:300]
        raise ImapError(f'{mailbox}: no folder "{wanted}"; there are: {there}')

    account = mailbox.account
    spam, ham = [named(name) for name in account.spam or ()], [named(name) for name in account.ham or ()]
    if both := set(spam) & set(ham):
        raise ImapError(f'{mailbox}: folder "{min(both)}" is in both `spam` and `ham`')
    if account.spam is None:
        spam = [name for name in special(b"\\junk", "junk", "spam") if name not in ham]
    if account.ham is None:
        ham = [name for name in (INBOX, *special(b"\\archive", "archive")) if name not in spam]
    return Folders(sorted(uses), list(dict.fromkeys(spam)), list(dict.fromkeys(ham)))


def list_folder(client: IMAPClient, name: str, is_spam: bool) -> Listing:
    """A few searches, whose answers are far quicker to parse than a FETCH of every message's flags."""
    state = client.select_folder(name, readonly=True)
    count = state[b"EXISTS"]

    def search(*criteria: bytes) -> list[int]:
        pages = (b"%d:%d" % (start + 1, min(start + PAGE, count)) for start in range(0, count, PAGE))
        return [
            uid for page in (pages if count > PAGE else [b"ALL"]) for uid in client.search([page, *criteria])
        ]

    marks = dict.fromkeys(search(b"UNDELETED") if count else (), 0)
    if marks and not is_spam:  # in a spam folder, no flag makes a difference
        questions = [(SEEN, [b"SEEN"]), (ANSWERED, [b"ANSWERED"])]
        for mark, spellings in KEYWORDS.items():
            questions += [(mark, [b"KEYWORD", flag]) for flag in state[b"FLAGS"] if flag.lower() in spellings]
        for mark, criteria in questions:
            for uid in marks.keys() & search(*criteria):
                marks[uid] |= mark
    return Listing(name, digest(name, state[b"UIDVALIDITY"]), is_spam, marks)


def reopen(client: IMAPClient, mailbox: Mailbox, folder: Listing, readonly: bool = True) -> None:
    """Select a folder again, making sure that its UIDs still mean the same."""
    if digest(folder.name, client.select_folder(folder.name, readonly)[b"UIDVALIDITY"]) != folder.key:
        raise ImapError(
            f'{mailbox}: folder "{folder.name}" was replaced while it was being read', transient=True
        )
