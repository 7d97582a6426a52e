"""Deleting from the ledger for good: old mail past the cap, and what is erased on request.

What is deleted or replaced cannot be subtracted from the counts, so every model is rebuilt afterwards.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence

import sqlalchemy as sa

from milter.labels.correspondents import digest
from milter.labels.label import ADMIN, Label, class_name
from milter.labels.standing import shared_label
from milter.message.extract import Extract
from milter.store.database import Database
from milter.store.ledger import arrivals, labels_by_message, next_revision
from milter.store.message import StoredMessage
from milter.store.rows import delete_where, insert_rows, rows_where
from milter.store.schema import erased, labels, messages, models, newer_extracts, rules, runs, sent, state

_BY_USER = (labels, rules, sent)


def prune(database: Database, max_messages: int) -> None:
    """Keep the newest of each of spam, ham and corrections, in shares as equal as they fill.

    Age alone would let a flood of one class push out the other, and the corrections with it. Mail
    that teaches nothing, such as a held batch, has a cap of its own, so that it pushes out none that does.
    """
    with database.writing() as connection:
        if connection.execute(sa.select(sa.func.count()).select_from(messages)).scalar_one() <= max_messages:
            return
        known = labels_by_message(connection)
        newer: Counter[str] = Counter()
        place, unused = {}, []
        for identity in reversed(arrivals(connection)):
            if group := _group(known[identity]):
                newer[group] += 1
                place[identity] = newer[group]
            else:
                unused.append(identity)
        if surplus := sorted(place, key=place.__getitem__)[max_messages:] + unused[max_messages:]:
            _delete(connection, surplus)


def take_newer_extracts(database: Database) -> None:
    with database.writing() as connection:
        query = sa.select(newer_extracts.c.identity, newer_extracts.c.extract, messages.c.received)
        found = connection.execute(query.where(newer_extracts.c.identity == messages.c.identity)).all()
        if found:
            newer = [StoredMessage.of(identity, Extract.unpack(blob), time) for identity, blob, time in found]
            insert_rows(connection, messages, newer, replace=True)
            connection.execute(newer_extracts.delete())
            connection.execute(state.update().values(erased_at=next_revision(connection)))


def stored_users(database: Database) -> set[str]:
    with database.reading() as connection:
        return set(connection.scalars(sa.union(*(sa.select(table.c.user) for table in _BY_USER))))


def erase_user(database: Database, *names: str) -> int | None:
    """Delete all that is under one user's names, but the messages that another user has too.

    Returns how many messages they had labelled, or None if nothing of theirs was there.
    """
    with database.writing() as connection:
        theirs = set(connection.scalars(sa.select(labels.c.identity).where(labels.c.user.in_(names))))
        their_sent = connection.scalars(sa.select(sent.c.digest).where(sent.c.user.in_(names))).all()
        rows = (connection.execute(table.delete().where(table.c.user.in_(names))) for table in _BY_USER)
        if not sum([deleted.rowcount for deleted in rows]):
            return None
        others = set(connection.scalars(sa.select(labels.c.identity).where(labels.c.user != ADMIN)))
        _bar(connection, [*their_sent, *(digest(identity, name) for identity in theirs for name in names)])
        _erase(connection, theirs - others)
        return len(theirs)


def erase_messages(database: Database, identities: Collection[bytes]) -> int:
    """Delete messages with all their labels. Returns how many were there."""
    with database.writing() as connection:
        known = arrivals(connection, identities)
        if known:
            _erase(connection, known)
        return len(known)


def messages_of_run(database: Database, run: int) -> set[bytes]:
    with database.reading() as connection:
        return set(connection.scalars(sa.select(labels.c.identity).where(labels.c.run == run)))


def erase_traces(database: Database) -> None:
    """Drop the models that were made before the last deletion, and rewrite the files."""
    with database.writing() as connection:
        connection.execute(models.delete().where(models.c.revision < last_erasure(connection)))
    database.scrub()


def last_erasure(connection: sa.Connection) -> int:
    return int(connection.execute(sa.select(state.c.erased_at)).scalar_one())


def not_erased(connection: sa.Connection, digests: Collection[int]) -> set[int]:
    return set(digests) - {
        found for (found,) in rows_where(connection, erased.select(), erased.c.digest, digests)
    }


def _group(given: Sequence[Label]) -> str | None:
    if any(label.is_correction and not label.undone and label.state != "held" for label in given):
        return "correction"
    return class_name(bool(shared.spam)) if (shared := shared_label(given)) else None


def _erase(connection: sa.Connection, identities: Collection[bytes]) -> None:
    _bar(connection, map(digest, identities))
    _delete(connection, identities)
    connection.execute(state.update().values(rules_at=state.c.revision))


def _bar(connection: sa.Connection, digests: Iterable[int]) -> None:
    insert_rows(connection, erased, [(each,) for each in digests], replace=True)


def _delete(connection: sa.Connection, identities: Collection[bytes]) -> None:
    for table in (labels, messages, newer_extracts):
        delete_where(connection, table.c.identity, identities)
    # The newest run stays, even if empty, so that its number is not given out again.
    newest = sa.select(sa.func.max(runs.c.id)).scalar_subquery()
    empty = sa.func.coalesce(runs.c.undoes, runs.c.id).not_in(sa.select(labels.c.run))
    connection.execute(runs.delete().where(empty, runs.c.id < newest))
    connection.execute(state.update().values(erased_at=next_revision(connection)))
