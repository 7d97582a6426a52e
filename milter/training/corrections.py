"""Correcting a message without a copy of it: from the history, or from the ledger."""

from collections import defaultdict
from collections.abc import Sequence

from milter.config import Settings
from milter.errors import NbmilterError
from milter.labels.label import ADMIN
from milter.labels.rules import Action
from milter.message.verdicts import SAYS_SPAM
from milter.store import ledger
from milter.store.database import Database
from milter.store.history.entry import Entry
from milter.training.rules import add_rules, parse_sender
from milter.training.stored_mail import stored_extracts
from milter.training.teaching import Message, Taught, teach


def as_messages(entries: Sequence[Entry]) -> list[Message]:
    """Each has the identity of the copy in the mailbox, so teaching both counts once."""
    return [
        Message.of(each.identity, each.extract, SAYS_SPAM.get(each.record.verdict.kind), each.time)
        for each in entries
    ]


def rule_on_senders(
    database: Database, settings: Settings, entries: Sequence[Entry], action: Action, for_site: bool
) -> list[str]:
    """Allow or block their senders, for the site or for each one's recipients. All are, or none.

    Returns the senders.
    """
    senders: dict[str, list[str]] = defaultdict(list)
    for entry in entries:
        if not (address := entry.extract.origin.address):
            raise NbmilterError(f"message {entry.id} has no one sender to {action}")
        if not (for_site or entry.record.users):
            raise NbmilterError(
                f"message {entry.id} has no known recipient; {action} its sender for everyone"
            )
        # A forged From such as *@example.org must not become a rule on the whole domain.
        if parse_sender(address) != address:
            raise NbmilterError(f"the sender of message {entry.id} is not an ordinary address")
        for user in [ADMIN] if for_site else entry.record.users:
            senders[user].append(address)
    for user, theirs in senders.items():
        add_rules(database, settings, action, theirs, user)
    return list(dict.fromkeys(entry.extract.origin.address for entry in entries))


def settle_doubt(database: Database, settings: Settings, identity: bytes, spam: bool) -> Taught:
    """The admin's last word on a message in the ledger, which is then learnt whatever the other mail says."""
    with database.reading() as connection:
        if not (received := ledger.arrivals(connection, [identity])):
            raise NbmilterError("that message is no longer in the ledger")
        [extract] = stored_extracts(connection, [identity])
    message = Message.of(identity, extract, flagged=None, received=received[identity])
    return teach(database, settings, [message], spam, force=True)
