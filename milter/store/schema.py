"""The tables. They are the same on SQLite and PostgreSQL, and use no sequences, so rows copy as they are."""

from sqlalchemy import BigInteger, Boolean, Column, Double, LargeBinary, MetaData, Table, Text

FORMAT = 1

metadata = MetaData()

# One row. Every writer locks it first, so revisions are committed in order.
state = Table(
    "nbmilter",
    metadata,
    Column("format", BigInteger, nullable=False),
    Column("revision", BigInteger, nullable=False),  # goes up with each change to the ledger
    Column("erased_at", BigInteger, nullable=False),  # the revision that last deleted messages
)

messages = Table(
    "messages",
    metadata,
    Column("identity", LargeBinary, primary_key=True),
    Column("received", Double, nullable=False),
    Column("extract", LargeBinary, nullable=False),
)

runs = Table(
    "runs",
    metadata,
    Column("id", BigInteger, primary_key=True, autoincrement=False),
    Column("command", Text, nullable=False),
    Column("started", Double, nullable=False),
)

# The first columns are the fields of `labels.Event`.
events = Table(
    "events",
    metadata,
    Column("id", BigInteger, primary_key=True, autoincrement=False),
    Column("identity", LargeBinary, nullable=False, index=True),
    Column("user", Text, nullable=False),
    Column("label", Text),
    Column("kind", Text, nullable=False),
    Column("correction", Boolean, nullable=False),
    Column("scope", Text, nullable=False),
    Column("source", Text, nullable=False),
    Column("run", BigInteger, nullable=False),
    Column("revision", BigInteger, nullable=False, index=True),  # of its last change
)

# For each key, a snapshot at position 0 and the changes since. A cache of the ledger.
model_parts = Table(
    "model_parts",
    metadata,
    Column("key", Text, primary_key=True),
    Column("position", BigInteger, primary_key=True, autoincrement=False),
    Column("token", Text, nullable=False),  # random: a reader that finds its token need only read on
    Column("revision", BigInteger, nullable=False),  # the ledger is in the model up to here
    Column("drift", Double, nullable=False),  # the share of it that has changed since the last rebuild
    Column("written", Double, nullable=False),
    Column("counts", LargeBinary, nullable=False),
    Column("lessons", LargeBinary, nullable=False),
)
