"""The ledger: which messages were given which labels, by whom and in which run. It is the truth;
the model is computed from it.
"""

import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any, Literal, NamedTuple

import sqlalchemy as sa

from milter.errors import printable
from milter.store.database import Database
from milter.store.labels import ADMIN, FIRMNESS, Event, Kind, Label, Scope, standing
from milter.store.rows import insert_rows
from milter.store.schema import events, messages, runs, state

CHUNK = 500  # identities in one query
_CHUNK: sa.BindParameter[bytes] = sa.bindparam("chunk", expanding=True)
EVENTS = sa.select(*events.c[Event._fields]).order_by(events.c.id)  # its rows make Events, from the oldest

Outcome = Literal["learnt", "relabelled", "unchanged", "forgotten", "unknown"]
Histories = dict[bytes, list[Event]]


class Act(NamedTuple):
    """A label that is offered to the ledger. It becomes an event if it says something new."""

    identity: bytes
    extract: bytes  # packed
    label: Label | None
    user: str
    kind: Kind
    source: str
    received: float
    correction: bool


class Run:
    """One `learn`, `forget` or `retrain`, which can be undone as a whole."""

    def __init__(self, database: Database, command: str, force: bool = False, dry_run: bool = False) -> None:
        self.id: int | None = None  # none until it has changed something
        self._database, self._command, self._force, self._dry_run = database, command, force, dry_run

    def record(self, acts: Sequence[Act]) -> list[Outcome]:
        """Enter the acts in one transaction. Entering them again changes nothing."""
        if not acts:
            return []
        with self._database.reading() if self._dry_run else self._database.writing() as connection:
            known = histories(connection, {act.identity for act in acts})
            next_id = _next_id(connection, events)
            outcomes: list[Outcome] = []
            new_messages, new_events = [], []
            for act in acts:
                history = known.setdefault(act.identity, [])
                outcome, is_news = _weigh(act, history)
                outcomes.append(outcome)
                if not is_news:
                    continue
                if not history:
                    new_messages.append((act.identity, act.received, act.extract))
                scope: Scope = "shared" if self._force or act.user == ADMIN or not act.label else "new"
                correction = act.correction or (outcome, act.kind) == ("relabelled", "told")
                event = Event(next_id, act.identity, act.user, act.label, act.kind, correction, scope)
                next_id += 1
                history.append(event)
                new_events.append((*event, printable(act.source)))
            if new_events and not self._dry_run:
                run_and_revision = (self._begin(connection), next_revision(connection))
                insert_rows(connection, messages, new_messages)
                insert_rows(connection, events, [event + run_and_revision for event in new_events])
        return outcomes

    def release(self, user: str) -> None:
        """Let what was held back from this user into the shared model."""
        if not self._dry_run:
            with self._database.writing() as connection:
                set_scope(connection, "shared", events.c.user == user, still_held())

    def _begin(self, connection: sa.Connection) -> int:
        if self.id is None:
            self.id = _next_id(connection, runs)
            connection.execute(runs.insert().values(id=self.id, command=self._command, started=time.time()))
        return self.id


def _weigh(act: Act, history: list[Event]) -> tuple[Outcome, bool]:
    """What the act comes to, and whether it needs an event."""
    if not history:
        return ("learnt", True) if act.label else ("unknown", False)
    current = standing(history)
    own = current.get(act.user)
    if act.kind in ("found", "assumed"):
        last = next((event for event in reversed(history) if event.user == act.user), None)
        if (last and last.label == act.label) or (own and own.is_deliberate):
            return "unchanged", False  # seeing it again where it was is no act
        if ADMIN in current:
            return "unchanged", True  # overruled, but it counts if the admin's run is undone
    replaced = list(current.values()) if act.user == ADMIN else [own] if own else []
    before = {event.label for event in replaced} - {None}
    if not act.label:
        return ("forgotten", True) if before else ("unknown", False)
    if before != {act.label}:
        return "relabelled" if before else "learnt", True
    return "unchanged", not own or FIRMNESS[act.kind] > FIRMNESS[own.kind]


def _next_id(connection: sa.Connection, table: sa.Table) -> int:
    return (connection.scalar(sa.select(sa.func.max(table.c.id))) or 0) + 1


def revision(connection: sa.Connection) -> int:
    return int(connection.execute(sa.select(state.c.revision)).scalar_one())


def next_revision(connection: sa.Connection) -> int:
    connection.execute(state.update().values(revision=state.c.revision + 1))
    return revision(connection)


def set_scope(connection: sa.Connection, scope: Scope, *which: sa.ColumnElement[bool]) -> int:
    """Move events to another scope, as a change that trainers will see. Returns how many moved."""
    change = events.update().where(*which, events.c.scope != scope)
    moved = connection.execute(change.values(scope=scope, revision=revision(connection) + 1)).rowcount
    if moved:
        next_revision(connection)
    return moved


def still_held() -> sa.ColumnElement[bool]:
    """The held events that their user has not replaced since. The others stay held, in case of an undo."""
    later = events.alias("later")
    replaced = sa.exists().where(
        later.c.identity == events.c.identity,
        later.c.user == events.c.user,
        later.c.id > events.c.id,
        later.c.scope != "undone",
    )
    return (events.c.scope == "held") & ~replaced


def chunks(items: Iterable[bytes]) -> Iterator[list[bytes]]:
    listed = list(items)
    return (listed[start : start + CHUNK] for start in range(0, len(listed), CHUNK))


def histories(connection: sa.Connection, identities: Collection[bytes] | None = None) -> Histories:
    """The events of these messages, or of all, from the oldest."""
    if identities is None:
        results: Iterable[sa.Result[Any]] = [connection.execute(EVENTS)]
    else:
        query = EVENTS.where(events.c.identity.in_(_CHUNK))
        results = (connection.execute(query, {"chunk": chunk}) for chunk in chunks(identities))
    found = defaultdict(list)
    for result in results:
        for row in result.all():
            event = Event._make(row)
            found[event.identity].append(event)
    return dict(found)


def changed_since(connection: sa.Connection, since: int) -> set[bytes]:
    return set(connection.scalars(sa.select(events.c.identity).where(events.c.revision > since)))


def by_arrival(connection: sa.Connection) -> list[bytes]:
    """Every message, from the oldest."""
    query = sa.select(messages.c.identity).order_by(messages.c.received, messages.c.identity)
    return list(connection.scalars(query))


def extracts(connection: sa.Connection, identities: Iterable[bytes]) -> Iterator[list[bytes]]:
    """The packed extracts of these messages, in their order, a chunk at a time."""
    query = sa.select(messages.c.identity, messages.c.extract).where(messages.c.identity.in_(_CHUNK))
    for chunk in chunks(identities):
        found = dict(connection.execute(query, {"chunk": chunk}).all())
        yield [found[identity] for identity in chunk]
