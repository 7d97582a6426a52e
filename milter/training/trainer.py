"""Bringing the stored model up to date with the ledger.

Models are built outside the write lock and published in one transaction. A trainer that is killed
has therefore changed nothing, and one that another overtakes starts again from the other's model.
"""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress

import msgspec
import sqlalchemy as sa

from milter.config import Settings
from milter.errors import NbmilterError
from milter.message.features import Features
from milter.progress import progress
from milter.scoring.lesson import Lesson
from milter.scoring.model import Model
from milter.scoring.replay import Example, train
from milter.store import ledger
from milter.store.database import Database
from milter.store.labels import ADMIN, Key, Teaching, teachings
from milter.store.models import StoredModel
from milter.store.removal import last_erasure, prune
from milter.training.examples import stored_features
from milter.training.vetting import HeldBack, vet

# What a message teaches depends on those before it, and people train all their spam and then all
# their ham. So once this share of the ledger has changed, all of it is replayed in a fixed order.
REBUILD_SHARE = 0.05
FEW = 5  # messages that are published before a rebuild that is due, so that a correction does not wait
MAX_CHANGES = 50  # stored after a snapshot; each costs every reader a little at start-up

Taught = tuple[Teaching, bytes]  # with the packed Lesson, by which it can be subtracted again
_LESSONS = list[tuple[Key, Taught | None]]


class Trainer:
    def __init__(self, database: Database, settings: Settings) -> None:
        self._database, self._settings = database, settings
        self._stored = StoredModel(database, settings.model)

    def update(self, rebuild: bool = False) -> list[HeldBack]:
        """Vet what is new in the ledger and learn it. Returns the batches that were kept out."""
        try:
            held = vet(self._database, self._settings.model, self._current_model)
            if rebuild or (self._stored.is_behind() and not self._adjust()):
                self._rebuild()
        except BaseException:
            self._stored.forget()  # it may hold changes that were never published
            raise
        return held

    def _current_model(self) -> Model | None:
        with suppress(NbmilterError):  # a damaged model is rebuilt
            return self._stored.refresh()
        return None

    def _adjust(self) -> bool:
        """Learn and unlearn only what has changed, if that is little. False if a rebuild is due."""
        while (model := self._current_model()) and (head := self._stored.head):
            with self._database.reading() as connection:
                if self._stored.stored_head(connection) != head:
                    self._stored.forget()  # it may be gone, and then `refresh` would keep our copy
                    continue
                lessons = self._load_lessons(connection)
                changed = ledger.changed_since(connection, head.revision)
                if len(changed) >= REBUILD_SHARE * len(lessons) or last_erasure(connection) > head.revision:
                    return False
                revision = ledger.revision(connection)
                changes = _relearn(connection, model, lessons, sorted(changed))
            drift = head.drift + _drift(model, changes)
            if drift >= REBUILD_SHARE and len(changed) > FEW:
                return False
            model.calibrate(Lesson.unpack(blob) for (_, user), (_, blob) in lessons.items() if user == ADMIN)
            whole = head.position >= MAX_CHANGES
            packed = msgspec.msgpack.encode(list(lessons.items()) if whole else changes)
            if self._stored.publish(model, packed, revision, drift, whole):
                return drift < REBUILD_SHARE
            self._stored.forget()
        return False

    def _rebuild(self) -> None:
        """Replay the ledger in the order of the messages' identities, so that nothing else matters."""
        prune(self._database, self._settings.ledger.max_messages)
        self._stored.forget()
        with self._database.reading() as connection:
            revision, wanted = ledger.revision(connection), teachings(ledger.histories(connection))
            shared = {key: wanted.pop(key) for key in list(wanted) if key[1] == ADMIN}
            counts = Counter(teaching.label for teaching in shared.values())
            if len(counts) < 2:  # one class says nothing, and the other's first message brings a rebuild
                model, lessons = Model(self._settings.model, counts["spam"], counts["ham"]), []
            else:
                model = Model(self._settings.model)
                lessons = _replay(connection, model, shared) + _learn(connection, model, wanted)
        # If this is refused, a model of a later ledger is there already.
        self._stored.publish(model, msgspec.msgpack.encode(lessons), revision, drift=0, whole=True)

    def _load_lessons(self, connection: sa.Connection) -> dict[Key, Taught]:
        """In the order in which they were learnt."""
        lessons: dict[Key, Taught] = {}
        for blob in self._stored.blobs(connection, "lessons", 0):
            try:
                changes = msgspec.msgpack.decode(blob, type=_LESSONS)
            except msgspec.DecodeError:
                return {}  # which brings a rebuild
            for key, taught in changes:
                lessons.pop(key, None)
                if taught:
                    lessons[key] = taught
        return lessons


def _replay(connection: sa.Connection, model: Model, shared: dict[Key, Teaching]) -> list[tuple[Key, Taught]]:
    identities = [identity for identity, _ in shared]

    def examples() -> Iterator[Example]:
        with progress("Training", len(shared)) as advance:
            messages = stored_features(connection, identities)
            for found, (label, basis) in zip(messages, shared.values(), strict=True):
                yield found, label == "spam", basis
                advance(1)

    def refetch(places: list[int]) -> Iterator[Features]:
        return stored_features(connection, (identities[place] for place in places))

    learnt = train(model, examples(), refetch)
    return [(key, (shared[key], lesson.pack())) for key, lesson in zip(shared, learnt, strict=True)]


def _drift(model: Model, changes: _LESSONS) -> float:
    """The share of the ledger that has changed. Each class is half of it, however rare that class is."""
    counts = dict(zip(("spam", "ham"), model.counts, strict=True))
    shared = (taught for (_, user), taught in changes if user == ADMIN)
    return sum(1 / (2 * counts[taught[0].label] if taught else sum(model.counts) + 1) for taught in shared)


def _relearn(
    connection: sa.Connection, model: Model, lessons: dict[Key, Taught], changed: list[bytes]
) -> _LESSONS:
    """Make `model` and `lessons` agree with the ledger about these messages. Returns what changed."""
    dissenters, touched = {user for _, user in lessons}, set(changed)
    wanted = teachings(ledger.histories(connection, changed), dissenters)
    stale = [key for key, taught in lessons.items() if key[0] in touched and wanted.get(key) != taught[0]]
    for key, found in zip(stale, stored_features(connection, (key[0] for key in stale)), strict=True):
        model.unlearn(found, Lesson.unpack(lessons.pop(key)[1]), key[1])
    unlearnt = {key: teaching for key, teaching in wanted.items() if key not in lessons}
    fresh = _learn(connection, model, unlearnt)
    lessons.update(fresh)
    return [*((key, None) for key in stale), *fresh]


def _learn(connection: sa.Connection, model: Model, wanted: dict[Key, Teaching]) -> list[tuple[Key, Taught]]:
    lessons = []
    for key, found in zip(wanted, stored_features(connection, (key[0] for key in wanted)), strict=True):
        (label, basis), user = wanted[key], key[1]
        spam = label == "spam"
        lesson = model.learn(found, spam, basis) if user == ADMIN else model.learn_personal(found, spam, user)
        lessons.append((key, (wanted[key], lesson.pack())))
    return lessons
