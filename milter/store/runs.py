"""Listing the ledger's runs, and taking one back."""

from typing import NamedTuple

import sqlalchemy as sa

from milter.store.database import Database
from milter.store.ledger import set_scope, still_held
from milter.store.schema import events, runs


class RunSummary(NamedTuple):
    id: int
    command: str
    started: float
    spam: int
    ham: int
    forgotten: int
    held: int
    undone: int

    @property
    def state(self) -> str:
        return "undone" if self.undone else f"{self.held:,} held back" if self.held else ""


def list_runs(database: Database) -> list[RunSummary]:
    """From the oldest."""
    label, scope = events.c.label, events.c.scope
    kinds = (label == "spam", label == "ham", label.is_(None), scope == "held", scope == "undone")
    query = sa.select(*runs.c, *(sa.func.count().filter(kind) for kind in kinds))
    query = query.join_from(runs, events, events.c.run == runs.c.id).group_by(*runs.c).order_by(runs.c.id)
    with database.reading() as connection:
        return [RunSummary._make(row) for row in connection.execute(query)]


def undo_run(database: Database, run: int) -> int:
    """Void a run's events, so that earlier labels stand again. Returns how many there were."""
    with database.writing() as connection:
        held = sa.select(events.c.user).where(events.c.scope == "held", events.c.run == run)
        users = connection.scalars(held.distinct()).all()
        voided = set_scope(connection, "undone", events.c.run == run)
        # A user's held labels were judged together, so what is left of them is judged again.
        set_scope(connection, "new", still_held(), events.c.user.in_(users))
        return voided
