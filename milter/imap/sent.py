"""Reading whom a user has written to. Only a few headers are downloaded, and only digests are kept."""

import re
import time
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from imapclient import IMAPClient

from milter.config import Settings
from milter.imap.internals import search
from milter.labels.correspondents import digest, of_sent_mail
from milter.message.extract import extract
from milter.message.origin import recipients

MAX_MESSAGES = 5000  # the newest, of a folder that is read for the first time
BATCH = 500
_HEADERS = "BODY.PEEK[HEADER.FIELDS (MESSAGE-ID FROM TO CC BCC AUTO-SUBMITTED)]"
_AUTOMATIC_REPLY = re.compile(rb"^auto-submitted:\s*auto-replied", re.IGNORECASE | re.MULTILINE)


class SentNews(NamedTuple):
    folder: int
    last_uid: int
    digests: dict[int, float]  # each with when its message was written


def read_sent(
    client: IMAPClient, name: str, settings: Settings, user: str, last_uids: Mapping[int, int]
) -> SentNews | None:
    """What is new in a folder of sent mail, given the last UID that was read in each."""
    state = client.select_folder(name, readonly=True)
    folder, count = digest(name, state[b"UIDVALIDITY"]), state[b"EXISTS"]
    last = last_uids.get(folder, 0)
    if not count or state.get(b"UIDNEXT") == last + 1:
        return None
    newest = f"{max(count - MAX_MESSAGES + 1, 1)}:{count}"
    # A range that ends in * includes the last message, even if its UID is lower (RFC 3501, section 6.4.8).
    uids = sorted(uid for uid in search(client, [newest.encode(), b"UID %d:*" % (last + 1)]) if uid > last)
    digests: dict[int, float] = {}
    for start in range(0, len(uids), BATCH):
        for items in client.fetch(uids[start : start + BATCH], ["INTERNALDATE", _HEADERS]).values():
            headers = b"".join(value or b"" for key, value in items.items() if key.startswith(b"BODY["))
            written = date.timestamp() if (date := items.get(b"INTERNALDATE")) else time.time()
            digests |= dict.fromkeys(_digests(headers, settings, user), written)
    return SentNews(folder, uids[-1], digests) if uids else None


def _digests(headers: bytes, settings: Settings, user: str) -> Iterable[int]:
    if _AUTOMATIC_REPLY.search(headers):  # it goes to spammers too
        return ()
    origin = extract(headers).origin
    # Spam is often sent in its recipient's name, so a note to oneself makes no correspondent.
    oneself = {user, settings.user(origin.address)}
    others = [address for address in recipients(headers) if settings.user(address) not in oneself]
    return of_sent_mail(user, origin.message_id, others)
