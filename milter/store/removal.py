"""Deleting from the ledger for good: old mail past the cap, and all that belongs to one user.

What is deleted cannot be subtracted from the counts, so every model is rebuilt afterwards.
"""

from collections import Counter
from collections.abc import Iterable

import sqlalchemy as sa

from milter.store.database import Database
from milter.store.labels import ADMIN, shared_teaching
from milter.store.ledger import by_arrival, chunks, histories, next_revision
from milter.store.schema import events, messages, model_parts, runs, state


def prune(database: Database, max_messages: int) -> None:
    """Keep the newest of each of spam, ham, corrections and the rest, in shares as equal as they fill.

    Age alone would let a flood of one class push out the other, and the corrections with it.
    """
    with database.writing() as connection:
        if connection.execute(sa.select(sa.func.count()).select_from(messages)).scalar_one() <= max_messages:
            return
        known = histories(connection)
        newer: Counter[str | None] = Counter()
        place = {}
        for identity in reversed(by_arrival(connection)):
            taught = shared_teaching(known[identity])
            corrected = any(e.correction and e.scope in ("shared", "personal") for e in known[identity])
            group = "correction" if corrected else taught.label if taught else None
            newer[group] += 1
            place[identity] = newer[group]
        _delete(connection, sorted(place, key=place.__getitem__)[max_messages:])


def erase_user(database: Database, user: str) -> int:
    """Delete a user's events, and their messages but those that another user has too. Returns how many."""
    with database.writing() as connection:
        theirs = set(connection.scalars(sa.select(events.c.identity).where(events.c.user == user)))
        if theirs:
            connection.execute(events.delete().where(events.c.user == user))
            others = set(connection.scalars(sa.select(events.c.identity).where(events.c.user != ADMIN)))
            _delete(connection, theirs - others)
        return len(theirs)


def erase_traces(database: Database) -> None:
    """Drop the models that were made before the last deletion, and rewrite the files."""
    with database.writing() as connection:
        connection.execute(model_parts.delete().where(model_parts.c.revision < last_erasure(connection)))
    database.scrub()


def last_erasure(connection: sa.Connection) -> int:
    return int(connection.execute(sa.select(state.c.erased_at)).scalar_one())


def _delete(connection: sa.Connection, identities: Iterable[bytes]) -> None:
    for chunk in chunks(identities):
        connection.execute(events.delete().where(events.c.identity.in_(chunk)))
        connection.execute(messages.delete().where(messages.c.identity.in_(chunk)))
    # The newest run stays, even if empty, so that its number is not given out again.
    newest = sa.select(sa.func.max(runs.c.id)).scalar_subquery()
    connection.execute(runs.delete().where(runs.c.id.not_in(sa.select(events.c.run)), runs.c.id < newest))
    connection.execute(state.update().values(erased_at=next_revision(connection)))
