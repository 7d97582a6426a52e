"""Finding the id that the site's own servers write in Authentication-Results (RFC 8601).

A wrong id would have senders' own claims believed, so none is given without evidence that the site writes it.
"""

import re
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from email.parser import BytesHeaderParser
from email.utils import parseaddr

from milter.config import ImapAccount
from milter.imap.connection import ImapError, connect, mailboxes_of
from milter.message.comments import without_comments
from milter.setup import master_login
from milter.setup.accounts import account_of
from milter.setup.draft import Draft
from milter.setup.postfix import usable_postfix
from milter.setup.setups import SETUPS
from milter.setup.verifiers import from_verifiers

SAMPLE = 50  # the newest messages in the inbox
MIN_SHARE = 0.8  # of those; mail between local users may have no such header
MIN_DOMAINS = 3  # one sender alone could have written the header in all of its mail


def find(draft: Draft) -> list[str]:
    """From this host's milters if they verify mail, and otherwise from the mail in the account."""
    postfix = usable_postfix() if SETUPS[draft.setup].listeners else None
    if postfix and (ids := from_verifiers(postfix)):
        return ids
    if not draft.account or draft.account["user"] == master_login.NAME:  # that login is yet to be made
        return []
    with suppress(ImapError):  # the account works without it, and `doctor` says what is missing
        return from_mailbox(account_of(draft.account), draft.password)
    return []


def from_mailbox(account: ImapAccount, password: str) -> list[str]:
    with connect(mailboxes_of(account)[0], password) as client:
        count = client.select_folder("INBOX", readonly=True)[b"EXISTS"]
        newest = client.search([f"{max(count - SAMPLE, 0) + 1}:*"]) if count else []
        fetched = client.fetch(newest, ["BODY.PEEK[HEADER]"]).values()
    return from_headers([message.get(b"BODY[HEADER]") or b"" for message in fetched])


def from_headers(headers: Iterable[bytes]) -> list[str]:
    """The id that is topmost in nearly all of this mail, whoever sent it."""
    tops, domains = Counter[str](), set()
    for header in map(BytesHeaderParser().parsebytes, headers):
        results = without_comments(str(header["Authentication-Results"])) or ""
        found = re.match(r"\s*([\w.-]+)(/\w+)?(\s+\d+)?\s*;", results, re.ASCII)
        top = found[1].lower() if found else ""
        tops[top] += 1
        domains.add((top, parseaddr(str(header["From"]))[1].rpartition("@")[2].lower()))
    senders = Counter(top for top, _ in domains)
    return [
        top
        for top, count in tops.items()
        if top and count >= MIN_SHARE * tops.total() and senders[top] >= MIN_DOMAINS
    ]
