"""The tables. They are the same on SQLite and PostgreSQL, and use no sequences, so rows copy as they are.

Any change here needs a new FORMAT and a step in `migrations.py`.
"""

from typing import Any

from sqlalchemy import BigInteger, Boolean, Column, Double, Integer, LargeBinary, MetaData, Table, Text
from sqlalchemy.types import TypeEngine

FORMAT = 2

metadata = MetaData()


def _number(name: str) -> Column[int]:
    return Column(name, BigInteger, primary_key=True, autoincrement=False)


# One row. Every writer locks it first, so revisions are committed in order.
state = Table(
    "nbmilter",
    metadata,
    Column("format", BigInteger, nullable=False),
    Column("revision", BigInteger, nullable=False, default=0),  # goes up with each change to be trained on
    # The revisions that last deleted or replaced messages, changed typed rules or sent mail, and restored
    Column("erased_at", BigInteger, nullable=False, default=0),
    Column("rules_at", BigInteger, nullable=False, default=0),
    Column("restored_at", BigInteger, nullable=False, default=0),
    Column("last_rule", BigInteger, nullable=False, default=0),  # so that no rule's id is given out twice
)

# The columns are the fields of `message.StoredMessage`.
messages = Table(
    "messages",
    metadata,
    Column("identity", LargeBinary, primary_key=True),
    Column("address", Text, nullable=False, index=True),
    Column("list_id", Text, nullable=False, index=True),
    Column("route", Text, nullable=False),
    Column("authenticated", Boolean),
    Column("received", Double, nullable=False),
    Column("version", Integer, nullable=False),
    Column("extract", LargeBinary, nullable=False),
)

# Better extracts of those messages. They wait for a rebuild, as the model has counted the old ones.
newer_extracts = Table(
    "newer_extracts",
    metadata,
    Column("identity", LargeBinary, primary_key=True),
    Column("extract", LargeBinary, nullable=False),
)

runs = Table(
    "runs",
    metadata,
    _number("id"),
    Column("command", Text, nullable=False),
    Column("started", Double, nullable=False),
    Column("undoes", BigInteger),  # the run that this one took back
    Column("undone", Boolean, nullable=False, default=False),
)

# The first columns are the fields of `labels.label.Label`.
labels = Table(
    "labels",
    metadata,
    Column("identity", LargeBinary, nullable=False, index=True),
    Column("user", Text, nullable=False, index=True),
    Column("spam", Boolean),
    Column("strength", Integer, nullable=False),
    Column("taken_for_spam", Boolean),
    Column("folder", Text, nullable=False),
    Column("state", Text, nullable=False),
    Column("undone", Boolean, nullable=False),
    Column("run", BigInteger, nullable=False, index=True),
    _number("id"),
    Column("revision", BigInteger, nullable=False, index=True),  # of its last change
)

rules = Table(
    "rules",
    metadata,
    _number("id"),
    Column("user", Text, nullable=False),
    Column("sender", Text, nullable=False, index=True),
    Column("typed", Boolean, nullable=False),
    Column("made", Double, nullable=False),
    Column("removed", Boolean, nullable=False),  # a learnt rule's row stays, or it would be learnt again
    Column("rule", LargeBinary, nullable=False),  # a packed `labels.rules.Rule`
)

# See `labels.correspondents`.
sent = Table(
    "sent",
    metadata,
    _number("digest"),
    Column("user", Text, nullable=False),
    Column("written", Double, nullable=False),
)

# Digests of what has been erased, so that no scan brings it back.
erased = Table("erased", metadata, _number("digest"))

# For each key, a snapshot at position 0 and the changes since. A cache of all the above.
models = Table(
    "models",
    metadata,
    Column("key", Text, primary_key=True),
    _number("position"),
    Column("token", Text, nullable=False),  # random: a reader that finds its token need only read on
    Column("revision", BigInteger, nullable=False),  # the ledger is in the model up to here
    Column("drift", Double, nullable=False),  # the share of it that has changed since the last rebuild
    Column("written", Double, nullable=False),
    Column("counts", LargeBinary, nullable=False),
    Column("lessons", LargeBinary, nullable=False),
)

rulebooks = Table(
    "rulebooks",
    metadata,
    Column("token", Text, primary_key=True),  # there is one row, which is replaced when a rule changes
    Column("revision", BigInteger, nullable=False),
    Column("rulebook", LargeBinary, nullable=False),
)


def _by_mailbox(name: str, keys: int, **columns: type[TypeEngine[Any]]) -> Table:
    """A table of `imap_state`, whose primary key is the mailbox and the first `keys` columns."""
    columns = {"mailbox": BigInteger, **columns}
    key = list(columns)[: 1 + keys]
    made = (
        Column[Any](each, kind, primary_key=each in key, autoincrement=False)
        for each, kind in columns.items()
    )
    return Table(name, metadata, *made, sqlite_with_rowid=False)


imap_mailboxes = _by_mailbox("imap_mailboxes", 0, scanned=Double, sorted=Double, owner=BigInteger)
imap_last_uids = _by_mailbox("imap_last_uids", 1, folder=BigInteger, uid=BigInteger)
# After the mailbox, the columns of the next three are the fields of the records in `labels.mailbox`.
imap_copies = _by_mailbox(
    "imap_copies",
    2,
    folder=BigInteger,
    uid=BigInteger,
    identity=LargeBinary,
    in_spam=Boolean,
    marks=Integer,
    tagged=Boolean,
    received=Double,
    placed=Boolean,
    noticed=Double,
)
imap_trails = _by_mailbox(
    "imap_histories",
    1,
    identity=LargeBinary,
    was_spam=Boolean,
    was_filed=Boolean,
    rescued=Double,
    taught=Boolean,
    moved=Boolean,
    gone=Double,
)
imap_judged = _by_mailbox(
    "imap_judged", 1, identity=LargeBinary, trained=Boolean, filed=Double, folder=BigInteger, uid=BigInteger
)
