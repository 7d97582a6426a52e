"""Which folders hold spam and ham, and what is in them now. Folders are opened read-only (EXAMINE).

A spam or ham folder that is named in the config but is not on the server raises `ImapError`.

Gmail has no archive folder. Its All Mail, marked \\All, shows archived mail together with the inbox, sent
mail and drafts. Such a folder is listed without the mail of those others, and so serves as the archive.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

from imapclient import IMAPClient

from milter.config import ImapAccount
from milter.imap.connection import ImapError, Mailbox, connect, mailboxes_of
from milter.imap.internals import search
from milter.labels.correspondents import digest
from milter.labels.mailbox import ANSWERED, JUNK, NOT_JUNK, SEEN

INBOX = "INBOX"
SPAM_NAMES = ("junk", "spam")
SENT_NAMES = ("sent", "sent items", "sent messages")
GMAIL = "X-GM-EXT-1"  # the capability
GMAIL_PREFIXES = ("[Gmail]", "[Google Mail]")
PAGE = 50_000  # messages in one SEARCH: imaplib refuses a line of over a megabyte
FINGERPRINTS = 500  # in one FETCH: RFC 7162, section 4, keeps a command under 8 KB
KEYWORDS = {JUNK: (b"$junk", b"junk"), NOT_JUNK: (b"$notjunk", b"notjunk", b"nonjunk", b"$nonjunk")}


class Folders(NamedTuple):
    every: list[str]
    spam: list[str]
    ham: list[str]
    sent: list[str]
    swapped: bool  # the config calls a folder spam that by its name or use holds good mail, or the reverse


class Listing(NamedTuple):
    """A folder's contents at one moment."""

    name: str
    key: int
    is_spam: bool
    marks: dict[int, int]  # by UID; without the copies that are flagged \Deleted
    last_uid: int  # that it has given out; 0 if the server does not say


def survey(account: ImapAccount, password: str | None = None) -> Folders:
    """Log in and find the folders. For a master login, they are those of its first user."""
    mailbox = mailboxes_of(account)[0]
    with connect(mailbox, password) as client:
        return choose(client, mailbox)


class _Tree:
    """The folders that a mailbox has, with their special uses (RFC 6154)."""

    def __init__(self, client: IMAPClient) -> None:
        self.uses: dict[str, set[bytes]] = {}
        self._top_level: dict[str, str] = {}
        for flags, separator, name in client.list_folders():
            if not (uses := {flag.lower() for flag in flags}) & {b"\\noselect", b"\\nonexistent"}:
                self.uses[INBOX if name.upper() == INBOX else name] = uses
                self._top_level[name.lower().removeprefix("inbox" + (separator or b"").decode())] = name

    def marked(self, use: bytes) -> list[str]:
        return [name for name, uses in self.uses.items() if use in uses]

    def called(self, *usual: str) -> list[str]:
        return [self._top_level[name] for name in usual if name in self._top_level]

    def find(self, wanted: str) -> str | None:
        """The server's spelling of a name in the config."""
        if wanted in self.uses:
            return wanted
        return next((name for name in self.uses if name.lower() == wanted.lower()), None)


def choose(client: IMAPClient, mailbox: Mailbox) -> Folders:
    """The folders in the config; by default those with a special use, else those with the usual name."""
    tree, account = _Tree(client), mailbox.account

    def required(wanted: str) -> str:
        if name := tree.find(wanted):
            return name
        raise ImapError(f'{mailbox}: no folder "{wanted}"; there are: {", ".join(sorted(tree.uses))[:300]}')

    spam, ham = list(map(required, account.spam or ())), list(map(required, account.ham or ()))
    if both := set(spam) & set(ham):
        raise ImapError(f'{mailbox}: folder "{min(both)}" is in both `spam` and `ham`')
    good = {INBOX, *tree.marked(b"\\archive"), *tree.marked(b"\\sent")}
    bad = {*tree.marked(b"\\junk"), *tree.called(*SPAM_NAMES)}
    swapped = bool(good.intersection(spam) or bad.intersection(ham))

    if account.spam is None:
        spam = [name for name in tree.marked(b"\\junk") or tree.called(*SPAM_NAMES) if name not in ham]
    if account.sent is None:
        sent = tree.marked(b"\\sent") or tree.called(*SENT_NAMES)
    else:  # someone who has never written has no such folder
        sent = [name for wanted in account.sent if (name := tree.find(wanted))]
    all_mail = tree.marked(b"\\all")
    if account.ham is None:
        archives = tree.marked(b"\\archive") or tree.called("archive")
        # Another server's \All may show any folder, and Gmail's shows a label that the config uses for spam.
        is_gmail = any(name.startswith(GMAIL_PREFIXES) for name in all_mail) or client.has_capability(GMAIL)
        if is_gmail and set(spam) <= set(tree.marked(b"\\junk")):
            archives += all_mail
        ham = [name for name in (INBOX, *archives) if name not in spam + sent]
    elif set(ham) & set(all_mail) and INBOX not in spam + ham:
        ham.insert(0, INBOX)  # as All Mail is listed without it
    spam, ham, sent = (list(dict.fromkeys(names)) for names in (spam, ham, sent))
    return Folders(every=sorted(tree.uses), spam=spam, ham=ham, sent=sent, swapped=swapped)


def list_folder(client: IMAPClient, name: str, is_spam: bool) -> Listing:
    """A few searches, whose answers are far quicker to parse than a FETCH of every message's flags."""
    wanted, elsewhere = [b"UNDELETED"], set[int]()
    if not is_spam and name != INBOX and name in (tree := _Tree(client)).marked(b"\\all"):
        if client.has_capability(GMAIL):
            wanted.append(b'X-GM-RAW "-in:inbox -in:sent -in:drafts -in:chats"')
        else:
            elsewhere = _shown_elsewhere(client, tree)

    state = client.select_folder(name, readonly=True)
    uids = _search(client, state, *wanted)
    if elsewhere:
        uids = [uid for uid, fingerprint in _fingerprints(client, uids) if fingerprint not in elsewhere]
    marks = dict.fromkeys(uids, 0)
    if marks and not is_spam:  # in a spam folder, no flag makes a difference
        questions = [(SEEN, [b"SEEN"]), (ANSWERED, [b"ANSWERED"])]
        for mark, spellings in KEYWORDS.items():
            questions += [(mark, [b"KEYWORD", flag]) for flag in state[b"FLAGS"] if flag.lower() in spellings]
        for mark, criteria in questions:
            for uid in marks.keys() & _search(client, state, *criteria):
                marks[uid] |= mark
    return Listing(name, digest(name, state[b"UIDVALIDITY"]), is_spam, marks, state.get(b"UIDNEXT", 1) - 1)


def _search(client: IMAPClient, state: dict[bytes, Any], *criteria: bytes) -> list[int]:
    """In the selected folder, of which `state` is what the server said on selecting it."""
    count = state[b"EXISTS"]
    if count <= PAGE:
        return search(client, criteria) if count else []
    pages = (b"%d:%d" % (start + 1, min(start + PAGE, count)) for start in range(0, count, PAGE))
    return [uid for page in pages for uid in search(client, [page, *criteria])]


def _shown_elsewhere(client: IMAPClient, tree: _Tree) -> set[int]:
    """Fingerprints of the mail that is not archived, for a server that cannot be asked which that is."""
    others = [INBOX, *tree.called(*SPAM_NAMES, *SENT_NAMES, "drafts", "trash")]
    others += [name for use in (b"\\junk", b"\\sent", b"\\drafts", b"\\trash") for name in tree.marked(use)]
    found: set[int] = set()
    for name in dict.fromkeys(others):
        uids = _search(client, client.select_folder(name, readonly=True), b"ALL")
        found.update(fingerprint for _, fingerprint in _fingerprints(client, uids))
    return found


def _fingerprints(client: IMAPClient, uids: list[int]) -> Iterator[tuple[int, int]]:
    """Each UID with a digest of its size and Message-ID, which are the same in every folder that shows it."""
    for start in range(0, len(uids), FINGERPRINTS):
        wanted = ["RFC822.SIZE", "BODY.PEEK[HEADER.FIELDS (MESSAGE-ID)]"]
        for uid, items in client.fetch(uids[start : start + FINGERPRINTS], wanted).items():
            headers = [value for key, value in items.items() if key.startswith(b"BODY[")]
            yield uid, digest(items.get(b"RFC822.SIZE"), headers)


def reopen(client: IMAPClient, mailbox: Mailbox, folder: Listing, readonly: bool = True) -> None:
    """Select a folder again, making sure that its UIDs still mean the same."""
    if digest(folder.name, client.select_folder(folder.name, readonly)[b"UIDVALIDITY"]) != folder.key:
        raise ImapError(
            f'{mailbox}: folder "{folder.name}" was replaced while it was being read', transient=True
        )
