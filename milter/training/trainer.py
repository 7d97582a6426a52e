"""Bringing the stored model and the learnt rules up to date with the ledger.

Models are built outside the write lock and published in one transaction. A trainer that is killed
has therefore changed nothing, and one that another overtakes starts again from the other's model.
"""

from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress

import numpy as np
import sqlalchemy as sa

from milter.config import Settings
from milter.errors import NbmilterError
from milter.labels.standing import shared_label
from milter.progress import progress
from milter.scoring.lesson import FROM_THE_LABEL, Lessons, in_learning_order, keys_of, latest, new_lessons
from milter.scoring.model import Model
from milter.scoring.replay import train
from milter.store import ledger
from milter.store.database import Database
from milter.store.models import StoredModel
from milter.store.removal import last_erasure, prune, take_newer_extracts
from milter.training.batch_test import HeldBack
from milter.training.learnt_rules import relearn_rules
from milter.training.stored_mail import stored_samples
from milter.training.vetting import vet
from nbcore.online import Samples

# What a message teaches depends on those before it, and people train all their spam and then all
# their ham. So once this share of the ledger has changed, all of it is replayed in a fixed order.
REBUILD_SHARE = 0.05
FEW = 5  # messages that are published before a rebuild that is due, so that a correction does not wait
MAX_CHANGES = 50  # stored after a snapshot; each costs every reader a little at start-up


class Trainer:
    def __init__(self, database: Database, settings: Settings) -> None:
        self._database, self._settings = database, settings
        self._stored = StoredModel(database, settings.model)

    def update(self, rebuild: bool = False, retry_held: bool = False) -> list[HeldBack]:
        """Vet what is new in the ledger and learn it. Returns the batches that were kept out."""
        try:
            held = vet(self._database, self._settings, self._current_model, retry_held)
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
        while True:
            with self._database.reading() as connection:
                head, revision = self._stored.stored_head(connection), ledger.revision(connection)
                lessons = self._stored.lessons(connection)
                if not head or last_erasure(connection) > head.revision:
                    return False
                changed = ledger.changed_since(connection, head.revision)
                if len(changed) >= REBUILD_SHARE * len(lessons) or not (model := self._current_model()):
                    return False
                if self._stored.head != head:
                    self._stored.forget()  # ours may be gone, and then `refresh` would keep our copy
                    continue
                changes = _relearn(connection, model, lessons, changed)
                rules = relearn_rules(connection, self._settings.user, changed)
            drift = head.drift + _drift(model, changes)
            if drift >= REBUILD_SHARE and len(changed) > FEW:
                return False
            lessons = latest(np.concatenate([lessons, changes]))
            model.calibrate(lessons)
            whole = head.position >= MAX_CHANGES
            news = lessons if whole else changes
            if self._stored.publish(model, news, rules, revision=revision, drift=drift, whole=whole):
                return drift < REBUILD_SHARE
            self._stored.forget()

    def _rebuild(self) -> None:
        prune(self._database, self._settings.ledger.max_messages)
        take_newer_extracts(self._database)
        self._stored.forget()
        model = Model(self._settings.model)
        with self._database.reading() as connection:
            revision, lessons = ledger.revision(connection), shared_lessons(connection)
            spam = int(lessons["spam"].sum())
            if 0 < spam < len(lessons):
                train(model, _with_progress(samples_of(connection, lessons), len(lessons)), lessons)
            else:  # one class says nothing, and the other's first message brings a rebuild
                model.count_only(spam=spam, ham=len(lessons) - spam)
                lessons = lessons[:0]
            rules = relearn_rules(connection, self._settings.user)
        # If this is refused, a model of a later ledger is there already.
        self._stored.publish(model, lessons, rules, revision=revision, drift=0, whole=True)


def shared_lessons(connection: sa.Connection, identities: Collection[bytes] | None = None) -> Lessons:
    """What the shared model is to learn from these messages, or from all, in the order to learn it."""
    known = ledger.labels_by_message(connection, identities)
    lessons = new_lessons(filter(None, map(shared_label, known.values())))
    received = ledger.arrivals(connection, identities)
    lessons["received"] = [received[identity] for identity in lessons["identity"].tolist()]
    return in_learning_order(lessons)


def samples_of(connection: sa.Connection, lessons: Lessons) -> Iterator[Samples]:
    return stored_samples(connection, lessons["identity"].tolist())


def _with_progress(batches: Iterable[Samples], total: int) -> Iterator[Samples]:
    with progress("Training", total) as advance:
        for batch in batches:
            yield batch
            advance(len(batch))


def _relearn(connection: sa.Connection, model: Model, lessons: Lessons, changed: set[bytes]) -> Lessons:
    """Make the model agree with the ledger about these messages. Returns the changes to its lessons."""
    wanted = shared_lessons(connection, changed)
    changed_keys = np.frombuffer(b"".join(changed), np.uint64)[::2]
    learnt = lessons[np.isin(keys_of(lessons), changed_keys)]
    stale, fresh = _not_among(learnt, wanted), _not_among(wanted, learnt)
    for step, some in ((model.classifier.unlearn, stale), (model.classifier.learn, fresh)):
        done = 0
        for samples in samples_of(connection, some):
            step(samples, some[done : done + len(samples)])
            done += len(samples)
    stale["withdrawn"] = True
    return np.concatenate([stale, fresh])


def _not_among(lessons: Lessons, others: Lessons) -> Lessons:
    there = set(others[FROM_THE_LABEL].tolist())
    return lessons[np.array([each not in there for each in lessons[FROM_THE_LABEL].tolist()], np.bool_)]


def _drift(model: Model, changes: Lessons) -> float:
    """The share of the ledger that has changed. Each class is half of it, however rare that class is."""
    spam, ham = model.counts
    of_its_class = np.where(changes["spam"], 2 * spam, 2 * ham)
    return float((1 / np.where(changes["withdrawn"], spam + ham + 1, of_its_class)).sum())
