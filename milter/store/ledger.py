"""The ledger: which messages were given which labels, by whom and in which run. It is the truth;
the model is computed from it.
"""

import time
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple, cast

import sqlalchemy as sa

from milter.errors import NbmilterError, printable
from milter.labels.correspondents import digest
from milter.labels.label import ADMIN, MAX_SINGLE_ACTS, Label, State, Strength
from milter.labels.standing import Outcome, standing, weigh
from milter.store.database import Database
from milter.store.message import StoredMessage
from milter.store.rows import chunks, insert_rows, rows_where
from milter.store.schema import erased, labels, messages, newer_extracts, runs, state

LABELS = sa.select(*labels.c[Label._fields]).order_by(labels.c.id)  # its rows make Labels, from the oldest

EXTRACTS_AT_ONCE = 128  # the features of more would take fresh pages of memory each time, which are slow

LabelsByMessage = dict[bytes, list[Label]]
Offer = tuple[Label, StoredMessage]


class PersonsVerdict(NamedTuple):
    identity: bytes
    user: str
    spam: bool
    time: float


class Run:
    """One `learn`, `forget` or `retrain`, which can be undone as a whole."""

    def __init__(self, database: Database, command: str, force: bool = False, dry_run: bool = False) -> None:
        self.id: int | None = None  # none until it has changed something
        self.force, self.dry_run = force, dry_run
        self._database, self._command = database, command
        self._restored_at: int | None = None
        self._acts: Counter[str] = Counter()  # by user

    def record(self, offers: Sequence[Offer]) -> list[Outcome]:
        """Enter what is new in the labels, in one transaction. Entering them again changes nothing."""
        if not offers:
            return []
        acts = Counter(label.user for label, _ in offers if label.strength == Strength.ACT)
        in_bulk = {user for user in acts if self._acts[user] + acts[user] > MAX_SINGLE_ACTS}
        with self._transaction() as connection:
            known = labels_by_message(connection, {label.identity for label, _ in offers})
            seen_again = [message for _, message in offers if message.identity in known]
            barred = _erased(connection, [label for label, _ in offers if label.folder], known)
            outcomes: list[Outcome] = []
            new_messages, new_labels = [], []
            for offered, message in offers:
                earlier = known.setdefault(offered.identity, [])
                label = self._as_entered(offered, earlier, in_bulk=offered.user in in_bulk)
                if offered in barred:
                    outcomes.append("unchanged")
                    continue
                outcome, is_news = weigh(label, earlier)
                outcomes.append(outcome)
                if is_news:
                    new_messages += [] if earlier else [message]
                    earlier.append(label)
                    new_labels.append(label)
            if not self.dry_run:
                _keep_newer_extracts(connection, seen_again)
                insert_rows(connection, messages, new_messages)
                self._insert(connection, new_labels)
                self._weaken_earlier_acts(connection, in_bulk)
        self._acts.update(acts)
        return outcomes

    def release(self, names: Collection[str]) -> int:
        """Share what was held back under any of one user's names. Returns how many labels that is."""
        if self.dry_run:
            return 0
        with self._transaction() as connection:
            held = connection.execute(LABELS.where(labels.c.user.in_(names), still_held())).all()
            self._insert(connection, [Label._make(row)._replace(state="forced") for row in held])
        return len(held)

    @contextmanager
    def _transaction(self) -> Iterator[sa.Connection]:
        with self._database.reading() if self.dry_run else self._database.writing() as connection:
            restored_at = connection.scalar(sa.select(state.c.restored_at))
            if self._restored_at not in (None, restored_at):
                raise NbmilterError(
                    "a backup was restored during this run, which is lost with it; run it again"
                )
            self._restored_at = restored_at
            yield connection

    def _as_entered(self, label: Label, earlier: Sequence[Label], in_bulk: bool) -> Label:
        if label.is_act and earlier and label.spam is not None:
            before = standing(earlier)
            replaced = before.values() if label.user == ADMIN else filter(None, [before.get(label.user)])
            if any(each.spam == (not label.spam) for each in replaced):
                label = label._replace(taken_for_spam=not label.spam)
        needs_no_vetting = label.spam is None or (label.user == ADMIN and (in_bulk or not label.is_act))
        return label._replace(
            strength=min(label.strength, Strength.BULK) if in_bulk else label.strength,
            folder=printable(label.folder),
            state="forced" if self.force else "shared" if needs_no_vetting else label.state,
        )

    def _insert(self, connection: sa.Connection, new: Sequence[Label]) -> None:
        if not new:
            return
        self.id = self.id or start_run(connection, self._command)
        first_id, revision = next_id(connection, labels), next_revision(connection)
        rows = [  # psycopg would write the strength's name
            (*label._replace(run=self.id, id=number, strength=cast(Strength, int(label.strength))), revision)
            for number, label in enumerate(new, first_id)
        ]
        insert_rows(connection, labels, rows)

    def _weaken_earlier_acts(self, connection: sa.Connection, in_bulk: Iterable[str]) -> None:
        """Those that seemed single while the run was still short."""
        for user in in_bulk:
            if 0 < self._acts[user] <= MAX_SINGLE_ACTS:
                theirs = (labels.c.run == self.id, labels.c.user == user, labels.c.strength == Strength.ACT)
                change_labels(connection, *theirs, strength=int(Strength.BULK))


def _erased(connection: sa.Connection, offered: Sequence[Label], known: LabelsByMessage) -> set[Label]:
    """The labels that would bring back an erased message, or an erased user's name on someone else's."""
    if not offered or connection.scalar(sa.select(erased.c.digest).limit(1)) is None:
        return set()
    digests = {digest(label.identity, label.user): label for label in offered}
    digests |= {digest(label.identity): label for label in offered if label.identity not in known}
    return {digests[found] for (found,) in rows_where(connection, erased.select(), erased.c.digest, digests)}


def _keep_newer_extracts(connection: sa.Connection, seen: Sequence[StoredMessage]) -> None:
    query = sa.select(messages.c.identity, messages.c.version)
    versions = dict(rows_where(connection, query, messages.c.identity, (each.identity for each in seen)))
    newer = [(each.identity, each.extract) for each in seen if each.version > versions[each.identity]]
    insert_rows(connection, newer_extracts, newer, replace=True)


def start_run(connection: sa.Connection, command: str, undoes: int | None = None) -> int:
    run = next_id(connection, runs)
    connection.execute(runs.insert().values(id=run, command=command, started=time.time(), undoes=undoes))
    return run


def next_id(connection: sa.Connection, table: sa.Table) -> int:
    return (connection.scalar(sa.select(sa.func.max(table.c.id))) or 0) + 1


def revision(connection: sa.Connection) -> int:
    return int(connection.execute(sa.select(state.c.revision)).scalar_one())


def next_revision(connection: sa.Connection) -> int:
    connection.execute(state.update().values(revision=state.c.revision + 1))
    return revision(connection)


def change_labels(connection: sa.Connection, *which: sa.ColumnElement[bool], **values: object) -> int:
    """Change labels so that trainers will see it. Returns how many there were."""
    change = labels.update().where(*which).values(**values, revision=revision(connection) + 1)
    changed = connection.execute(change).rowcount
    if changed:
        next_revision(connection)
    return changed


def settle(connection: sa.Connection, vetted: Iterable[Label]) -> None:
    """Store what vetting made of these labels, unless another trainer has."""
    ids: dict[tuple[State, Strength, bool | None], list[int]] = defaultdict(list)
    for label in vetted:
        ids[label.state, label.strength, label.taken_for_spam].append(label.id)
    for (given, strength, taken_for_spam), theirs in ids.items():
        for chunk in chunks(theirs):
            unsettled = (labels.c.id.in_(chunk), labels.c.state.in_(("new", "held")), labels.c.state != given)
            change_labels(
                connection, *unsettled, state=given, strength=int(strength), taken_for_spam=taken_for_spam
            )


def still_held() -> sa.ColumnElement[bool]:
    """The held labels that their user has not replaced since. The others stay held, in case of an undo."""
    later = labels.alias("later")
    replaced = sa.exists().where(
        later.c.identity == labels.c.identity,
        later.c.id > labels.c.id,
        later.c.user + "" == labels.c.user,  # as an expression, so that SQLite searches by the identity
        ~later.c.undone,
    )
    return (labels.c.state == "held") & ~labels.c.undone & ~replaced


def unvetted(connection: sa.Connection, retry_held: bool) -> dict[str, list[Label]]:
    """By user, their new labels together with those that are still held, from the oldest.

    Users who have only held labels are left out, unless those are to be tried again.
    """
    is_new = (labels.c.state == "new") & ~labels.c.undone
    due = is_new | still_held() if retry_held else is_new
    users = connection.scalars(sa.select(labels.c.user).where(due).distinct()).all()
    found = defaultdict(list)
    for row in rows_where(connection, LABELS.where(is_new | still_held()), labels.c.user, users):
        found[row.user].append(Label._make(row))
    return dict(found)


def latest_acts(connection: sa.Connection, user: str, count: int) -> list[Label]:
    """Those that have been vetted, from the newest."""
    vetted = (
        labels.c.state.in_(("shared", "personal")),
        ~labels.c.undone,
        labels.c.strength >= Strength.BULK,
    )
    query = LABELS.where(labels.c.user == user, *vetted).order_by(None).order_by(labels.c.id.desc())
    return list(map(Label._make, connection.execute(query.limit(count))))


def users(connection: sa.Connection) -> set[str]:
    """Everyone who has labelled mail, the admin included."""
    return set(connection.scalars(sa.select(labels.c.user).distinct()))


def labels_by_message(
    connection: sa.Connection, identities: Collection[bytes] | None = None
) -> LabelsByMessage:
    """The labels of these messages, or of all, from the oldest."""
    if identities is None:
        rows: Iterable[Sequence[object]] = connection.execute(LABELS).all()
    else:
        rows = rows_where(connection, LABELS, labels.c.identity, identities)
    found = defaultdict(list)
    for label in map(Label._make, rows):
        found[label.identity].append(label)
    return dict(found)


def label_patterns(connection: sa.Connection) -> list[tuple[list[Label], int]]:
    """The labels of every message, for counting: each list comes with the number of messages that have it.

    Most messages have one label, and those that are alike in all that `standing` reads are given once.
    """
    several = sa.select(labels.c.identity).group_by(labels.c.identity).having(sa.func.count() > 1)
    patterns = [
        (each, 1) for each in labels_by_message(connection, connection.scalars(several).all()).values()
    ]
    alike = labels.c["user", "spam", "strength", "state", "undone"]
    alone = sa.select(*alike, sa.func.count()).where(labels.c.identity.not_in(several)).group_by(*alike)
    for *values, count in connection.execute(alone):
        patterns.append(([Label(identity=b"", **dict(zip(alike.keys(), values, strict=True)))], count))
    return patterns


def labels_of_run(connection: sa.Connection, run: int, newest: int | None) -> list[Label]:
    query = LABELS.where(labels.c.run == run).order_by(None).order_by(labels.c.id.desc()).limit(newest)
    return list(map(Label._make, connection.execute(query)))[::-1]


def acted_on(connection: sa.Connection, since: float, after_revision: int) -> set[bytes]:
    """The messages with an act that is new or changed, in a run that started from that time on."""
    recent = labels.c.run.in_(sa.select(runs.c.id).where(runs.c.started >= since))
    changed = sa.select(labels.c.identity, recent).where(labels.c.revision > after_revision)
    acts = changed.where(labels.c.strength >= Strength.BULK)
    return {identity for identity, is_recent in connection.execute(acts) if is_recent}


def verdicts_of_people(connection: sa.Connection, identities: Collection[bytes]) -> list[PersonsVerdict]:
    """The acts that stand on these messages, from the oldest."""
    known = labels_by_message(connection, identities).values()
    acts = [
        each for found in known for each in standing(found).values() if each.is_act and each.spam is not None
    ]
    times = sa.select(runs.c.id, runs.c.started)
    started = dict(rows_where(connection, times, runs.c.id, {act.run for act in acts}))
    return [
        PersonsVerdict(act.identity, act.user, bool(act.spam), started[act.run])
        for act in sorted(acts, key=lambda act: act.id)
    ]


def changed_since(connection: sa.Connection, since: int) -> set[bytes]:
    return set(connection.scalars(sa.select(labels.c.identity).where(labels.c.revision > since)))


def arrivals(connection: sa.Connection, identities: Iterable[bytes] | None = None) -> dict[bytes, float]:
    """When these messages came; or when all did, from the oldest."""
    query = sa.select(messages.c.identity, messages.c.received)
    if identities is not None:
        return dict(rows_where(connection, query, messages.c.identity, identities))
    return dict(sorted(connection.execute(query).all(), key=lambda row: (row[1], row[0])))


def extracts(connection: sa.Connection, identities: Iterable[bytes]) -> Iterator[list[bytes]]:
    """The packed extracts of these messages, in their order, a chunk at a time."""
    query = sa.select(messages.c.identity, messages.c.extract)
    for chunk in chunks(identities, EXTRACTS_AT_ONCE):
        found = dict(rows_where(connection, query, messages.c.identity, chunk))
        yield [found[identity] for identity in chunk]
