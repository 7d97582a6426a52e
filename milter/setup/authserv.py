"""Finding the id that the site's own servers write in Authentication-Results (RFC 8601).

A wrong id would have senders' own claims believed, so none is given without evidence that the site writes it.
"""

import re
import socket
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from email.parser import BytesHeaderParser
from email.utils import parseaddr
from pathlib import Path

from milter.config import Address, ImapAccount
from milter.imap.connection import ImapError, connect, mailboxes_of
from milter.message.comments import without_comments
from milter.setup import master_login
from milter.setup.accounts import account_of
from milter.setup.draft import Draft
from milter.setup.postfix import Postfix, names, usable_postfix
from milter.setup.setups import SETUPS

VERIFIERS = (Path("/etc/opendkim.conf"), Path("/etc/opendmarc.conf"))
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


def from_verifiers(postfix: Postfix, configs: Iterable[Path] = VERIFIERS) -> list[str]:
    """The ids of OpenDKIM and OpenDMARC, if Postfix has them verify mail from outside."""
    return list(dict.fromkeys(found for config in configs for found in _verifiers_ids(postfix, config)))


def _verifiers_ids(postfix: Postfix, config: Path) -> Iterator[str]:
    with suppress(OSError, ValueError):  # it is not installed, or has no socket
        lines = re.findall(r"(?m)^\s*(\w+)[ \t]+([^#\s]+)", config.read_text("utf-8-sig", "replace"))
        keys = {key.lower(): value for key, value in lines}
        if "v" not in keys.get("mode", "sv").lower():
            return
        address = _milter_address(keys.get("socket", ""))
        for entrance in postfix.entrances():
            if names(postfix.setting(entrance, "smtpd_milters"), address):
                own_id = keys.get("authservid") or postfix.setting(entrance, "myhostname")
                yield (socket.gethostname() if own_id == "HOSTNAME" else own_id).lower()


def _milter_address(socket_name: str) -> Address:
    """From libmilter's spelling: `inet:8891@localhost`, `local:/run/x.sock`, or a bare path."""
    if inet := re.fullmatch(r"inet6?:(\d+)(?:@\[?([^\]]+)\]?)?", socket_name):
        return Address(f"[{inet[2] or 'localhost'}]:{inet[1]}")
    return Address(f"unix:{socket_name.rpartition(':')[2]}")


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
