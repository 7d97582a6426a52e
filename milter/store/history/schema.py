"""The history's tables. A message is spread over three, so that searching and counting read little."""

from sqlalchemy import BigInteger, Boolean, Column, Double, Index, Integer, LargeBinary, MetaData, Table, Text

from milter.store.side_database import SideDatabase

metadata = MetaData()

# One row. Every writer locks it first, so no id is given out twice.
state = Table(
    "history_state",
    metadata,
    Column("format", BigInteger, nullable=False),
    Column("last_id", BigInteger, nullable=False, default=0),
    Column("bytes", BigInteger, nullable=False, default=0),  # estimated: no file shrinks as rows are deleted
    Column("dropped", BigInteger, nullable=False, default=0),  # verdicts that could not be kept
    Column("dropped_at", Double),
)

# Stored in the order of time, in which they are listed and expire.
entries = Table(
    "history_entries",
    metadata,
    Column("time", Double, primary_key=True),
    Column("id", BigInteger, primary_key=True, autoincrement=False),
    Column("verdict", Text, nullable=False),
    Column("other_verdict", Text, nullable=False),  # in a trial, the other filter's "spam" or "ham"; else ""
    Column("searchable", Text, nullable=False),  # see `searchable_text`
    Index("history_entries_by_verdict", "verdict", "other_verdict", "time"),
    sqlite_with_rowid=False,
)

details = Table(
    "history_details",
    metadata,
    Column("id", BigInteger().with_variant(Integer, "sqlite"), primary_key=True, autoincrement=False),
    Column("time", Double, nullable=False),
    Column("identity", LargeBinary, nullable=False, index=True),
    Column("record", LargeBinary, nullable=False),  # an encoded `Record`
    Column("extract", LargeBinary, nullable=False),
)

recipients = Table(
    "history_recipients",
    metadata,
    Column("user", Text, primary_key=True),
    Column("time", Double, primary_key=True),
    Column("id", BigInteger, primary_key=True, autoincrement=False),
    Column("flagged", Boolean, nullable=False),
    sqlite_with_rowid=False,
)


class HistoryDatabase(SideDatabase):
    suffix, state, format = "-history", state, 1
