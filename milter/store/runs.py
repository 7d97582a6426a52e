"""Listing the ledger's runs, and taking one back."""

from collections import Counter, defaultdict
from typing import NamedTuple

import sqlalchemy as sa

from milter.errors import NbmilterError
from milter.store.database import Database
from milter.store.ledger import change_labels, start_run
from milter.store.schema import labels, runs


class RunSummary(NamedTuple):
    id: int
    command: str
    started: float
    undoes: int | None  # the run that this one took back
    undone: bool
    users: list[str]  # whose labels it holds; "" is the admin
    spam: int
    ham: int
    forgotten: int
    held: int

    @property
    def state(self) -> str:
        return "undone" if self.undone else f"{self.held:,} held back" if self.held else ""


class Undone(NamedTuple):
    run: int  # whose labels were taken back, or put back
    labels: int
    by: int | None  # the run that records the undoing; None if an undoing was itself undone


def list_runs(database: Database) -> list[RunSummary]:
    """From the oldest."""
    kinds = (labels.c.run, labels.c.user, labels.c.spam, labels.c.state)
    users: dict[int, set[str]] = defaultdict(set)
    counts: dict[int, Counter[bool | str | None]] = defaultdict(Counter)
    with database.reading() as connection:
        for run, user, spam, state, count in connection.execute(
            sa.select(*kinds, sa.func.count()).group_by(*kinds)
        ):
            users[run].add(user)
            counts[run].update({spam: count, state: count})
        return [
            RunSummary(
                **row._asdict(),
                users=sorted(users[row.id]),
                spam=counts[row.id][True],
                ham=counts[row.id][False],
                forgotten=counts[row.id][None],
                held=counts[row.id]["held"],
            )
            for row in connection.execute(runs.select().order_by(runs.c.id))
            if row.id in users or row.undoes in users
        ]


def undo_run(database: Database, run: int | None) -> Undone:
    """Take back a run, or else the latest that taught something, so that earlier labels stand again."""
    has_labels = sa.exists().where(labels.c.run == sa.func.coalesce(runs.c.undoes, runs.c.id))
    wanted = runs.c.undoes.is_(None) if run is None else runs.c.id == run
    with database.writing() as connection:
        query = runs.select().where(wanted, ~runs.c.undone, has_labels).order_by(runs.c.id.desc())
        if not (chosen := connection.execute(query.limit(1)).first()):
            if connection.scalar(sa.select(runs.c.undone).where(runs.c.id == run)):
                raise NbmilterError(f"run {run} is undone already; `nbmilter undo` lists the runs")
            name = "last" if run is None else run
            raise NbmilterError(f"there is no such run to undo: {name}; `nbmilter undo` lists the runs")
        connection.execute(runs.update().where(runs.c.id == chosen.id).values(undone=True))
        if chosen.undoes:
            connection.execute(runs.update().where(runs.c.id == chosen.undoes).values(undone=False))
            return Undone(
                chosen.undoes, change_labels(connection, labels.c.run == chosen.undoes, undone=False), None
            )
        voided = change_labels(connection, labels.c.run == chosen.id, undone=True)
        return Undone(chosen.id, voided, start_run(connection, f"undo {chosen.id}", undoes=chosen.id))
