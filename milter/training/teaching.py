"""Teaching by hand: labelling messages, taking labels back, and erasing mail for good."""

import time
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from milter.config import Settings
from milter.errors import NbmilterError
from milter.labels.label import ADMIN, Label, Strength, class_name
from milter.labels.standing import Outcome
from milter.message.extract import Extract, read_many
from milter.progress import progress
from milter.store import removal
from milter.store.database import Database
from milter.store.history import changes, search
from milter.store.history.schema import HistoryDatabase
from milter.store.ledger import Offer, Run, arrivals
from milter.store.message import StoredMessage
from milter.training import files
from milter.training.batch_test import HeldBack
from milter.training.parallel import parallel_map
from milter.training.trainer import Trainer

MESSAGES_A_TRANSACTION = 2000
# If a run relabels this many messages and this share of them, the files may not be what the admin thinks.
MANY_RELABELLED, LARGE_SHARE = 5, 0.1


class Message(NamedTuple):
    """A message that has been read, ready to be taught."""

    stored: StoredMessage
    flagged: bool | None  # what our verdict on it was, if that is known

    @staticmethod
    def of(
        identity: bytes, extract: Extract, flagged: bool | None, received: float | None = None
    ) -> "Message":
        return Message(StoredMessage.of(identity, extract, received or time.time()), flagged)


class Taught(NamedTuple):
    outcomes: Counter[Outcome]
    run: int | None  # none if nothing changed
    held_back: list[HeldBack]


class Erased(NamedTuple):
    messages: int
    from_history: int
    copies_left: list[Path]  # of damaged databases, which may still hold them


def read_messages(found: Iterable[files.NamedMessage], settings: Settings) -> Iterator[Message]:
    now = time.time()

    def read_batch(batch: list[files.NamedMessage]) -> list[Message]:
        readings = read_many([raw for _, raw in batch], settings.subject_tag, settings.authserv_id)
        return [Message.of(each.identity, each.extract, each.tagged, now) for each in readings]

    with progress("Reading") as advance:
        for messages in parallel_map(read_batch, files.batches(found)):
            advance(len(messages))
            yield from messages


def teach(
    database: Database,
    settings: Settings,
    messages: Iterable[Message],
    spam: bool | None,
    *,
    user: str = ADMIN,
    force: bool = False,
    before_relabelling: Callable[[str], None] | None = None,
) -> Taught:
    """Label the messages in one run, or with None take their labels back, and publish the model.

    `before_relabelling` is told once, and may raise, if a large share of them have the other label.
    """
    user, unread = settings.user(user), iter(messages)
    command = "forget" if spam is None else f"learn {class_name(spam)}"
    run = Run(database, command, force=force)
    outcomes: Counter[Outcome] = Counter()
    while batch := list(islice(unread, MESSAGES_A_TRANSACTION)):
        offers = [
            (Label(stored.identity, user, spam, strength=Strength.ACT, taken_for_spam=flagged), stored)
            for stored, flagged in batch
        ]
        if before_relabelling and spam is not None and (warning := _relabelling(database, offers, spam)):
            before_relabelling(warning)
            before_relabelling = None
        outcomes.update(run.record(offers))
    if force:
        run.release(settings.names_of(user, removal.stored_users(database)))
    return Taught(outcomes, run.id, Trainer(database, settings).update())


def erase_user(database: Database, settings: Settings, address: str) -> Erased:
    user = settings.user(address)
    count = removal.erase_user(database, *settings.names_of(address, removal.stored_users(database)))
    with closing(HistoryDatabase(settings.database)) as history:  # even if it has since been turned off
        from_history = changes.erase_user(history, *settings.names_of(address, search.stored_users(history)))
    erased = _finish_erasing(database, settings, count or 0, from_history)  # also if one was cut short
    if count is None and not from_history:
        raise NbmilterError(f"nothing is stored for {user}; `nbmilter status` lists the users")
    return erased


def erase_messages(database: Database, settings: Settings, identities: Collection[bytes]) -> Erased:
    with closing(HistoryDatabase(settings.database)) as history:
        from_history = changes.erase_messages(history, identities)
    return _finish_erasing(database, settings, removal.erase_messages(database, identities), from_history)


def erase_run(database: Database, settings: Settings, run: int) -> Erased:
    if not (identities := removal.messages_of_run(database, run)):
        raise NbmilterError(f"there is no run {run} with messages; `nbmilter undo` lists the runs")
    return erase_messages(database, settings, identities)


def _finish_erasing(database: Database, settings: Settings, count: int, from_history: int) -> Erased:
    Trainer(database, settings).update()
    removal.erase_traces(database)
    copies = [copy for file in database.files() if (copy := Path(f"{file}.damaged")).exists()]
    return Erased(count, from_history, copies)


def _relabelling(database: Database, offers: list[Offer], spam: bool) -> str:
    with database.reading() as connection:
        known = arrivals(connection, (label.identity for label, _ in offers))
    seen_before = [offer for offer in offers if offer[0].identity in known]
    count = Run(database, "", dry_run=True).record(seen_before).count("relabelled")
    if count < max(MANY_RELABELLED, LARGE_SHARE * len(offers)):
        return ""
    return (
        f"{count:,} of {len(offers):,} messages were learnt as {class_name(not spam)}, and will be"
        f" relabelled; if these files hold both kinds, `nbmilter undo last` takes that back"
    )
