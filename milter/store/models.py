"""The model in the database: a snapshot and the changes since, which readers follow and trainers extend."""

import os
import time
from typing import NamedTuple

import numpy as np
import sqlalchemy as sa

from milter.config import ModelSettings
from milter.errors import NbmilterError
from milter.message.features import FEATURE_VERSION
from milter.scoring.lesson import LESSON, Lessons, latest
from milter.scoring.model import Model, model_key
from milter.scoring.rulebook import Rulebook
from milter.store import ledger
from milter.store.database import Database
from milter.store.rules import LearntRules, publish_rules
from milter.store.schema import models, rulebooks

UNUSED_SECONDS = 30 * 86400  # then a model for other settings is dropped


class ModelPart(NamedTuple):
    key: str
    position: int
    token: str
    revision: int
    drift: float
    written: float


class Update(NamedTuple):
    """A model, and the changes that bring it up to `head`."""

    model: Model
    changes: list[bytes]
    head: ModelPart | None
    rulebook: Rulebook


class StoredModel:
    """A copy in memory of the stored model for some settings."""

    def __init__(self, database: Database, settings: ModelSettings) -> None:
        self.model: Model | None = None
        self.head: ModelPart | None = None
        self.missing = False  # training has gone on under other settings only, so a trainer is needed
        self.outdated = False  # the only models are those of an earlier version
        self._rulebook = "", Rulebook()  # with its token
        self._database, self._settings, self._key = database, settings, model_key(settings)

    @property
    def trained_at(self) -> float | None:
        return self.head.written if self.head else None

    def refresh(self) -> Model | None:
        if update := self.fetch():
            self.apply(update)
        return self.model

    def require(self) -> Model:
        """Like `refresh`, for those who cannot do without a model."""
        if not (model := self.refresh()):
            raise NbmilterError("there is no model for these settings: run `nbmilter rebuild`")
        return model

    def fetch(self) -> Update | None:
        """Read what is new. This blocks, but leaves `model` alone, so a thread can do it."""
        with self._database.reading() as connection:
            parts = list_parts(connection)
            ours = [part for part in parts if part.key == self._key]
            self.missing = any(not ours or part.revision > ours[-1].revision for part in parts)
            self.outdated = bool(parts) and not any(map(_has_our_features, parts))
            if not ours:
                empty = None if self.model or self.missing else Model(self._settings)
                return Update(empty, [], None, empty.rulebook) if empty else None
            if ours[-1] == self.head:
                return None
            rulebook = self._fetch_rulebook(connection)
            if self.model and self.head and self.head in ours:
                changes = self._blobs(connection, "counts", self.head.position + 1)
                return Update(self.model, changes, ours[-1], rulebook)
            blobs = self._blobs(connection, "counts", 0)
        update = Update(Model(self._settings), [], ours[-1], rulebook)
        self._add(update.model, blobs)
        return update

    def apply(self, update: Update) -> None:
        self._add(update.model, update.changes)
        update.model.rulebook = update.rulebook
        self.model, self.head = update.model, update.head

    def lessons(self, connection: sa.Connection) -> Lessons:
        """Those of the stored model, in the order in which they were learnt. Empty if they are damaged."""
        blobs = self._blobs(connection, "lessons", 0)
        damaged = any(len(blob) % LESSON.itemsize for blob in blobs)
        return latest(np.frombuffer(b"" if damaged else b"".join(blobs), LESSON))

    def is_behind(self) -> bool:
        """Whether the ledger has changes that the stored model lacks."""
        with self._database.reading() as connection:
            head = self.stored_head(connection)
            return ledger.revision(connection) > (head.revision if head else 0)

    def forget(self) -> None:
        """Drop the copy, so that the next `fetch` reads the whole model."""
        self.model = self.head = None

    def _blobs(self, connection: sa.Connection, column: str, start: int) -> list[bytes]:
        query = sa.select(models.c[column]).where(models.c.key == self._key, models.c.position >= start)
        return list(connection.scalars(query.order_by(models.c.position)))

    def stored_head(self, connection: sa.Connection) -> ModelPart | None:
        return next((part for part in reversed(list_parts(connection)) if part.key == self._key), None)

    def publish(
        self,
        model: Model,
        lessons: Lessons,
        learnt: LearntRules,
        *,
        revision: int,
        drift: float,
        whole: bool,
    ) -> bool:
        """Store the model, or its changes since `head`, at once. False if another trainer got in first."""
        counts = model.dump(whole)
        with self._database.writing() as connection:
            head, now = self.stored_head(connection), time.time()
            overtaken = head != self.head if self.head else head and head.revision > revision
            if overtaken:
                return False
            if whole:
                key, last_written = models.c.key, sa.func.max(models.c.written)
                unused = sa.select(key).group_by(key).having(last_written < now - UNUSED_SECONDS)
                outdated = ~key.startswith(f"{FEATURE_VERSION}-")
                connection.execute(models.delete().where((key == self._key) | key.in_(unused) | outdated))
            position = head.position + 1 if head and not whole else 0
            part = ModelPart(
                key=self._key,
                position=position,
                token=os.urandom(8).hex(),
                revision=revision,
                drift=drift,
                written=now,
            )
            row = {**part._asdict(), "counts": counts, "lessons": lessons.tobytes()}
            connection.execute(models.insert().values(row))
            publish_rules(connection, learnt, model.rulebook.only_user if self.head else None)
            model.rulebook = self._fetch_rulebook(connection)
        self.model, self.head = model, part
        return True

    def _fetch_rulebook(self, connection: sa.Connection) -> Rulebook:
        query = sa.select(rulebooks.c.token, rulebooks.c.rulebook).where(
            rulebooks.c.token != self._rulebook[0]
        )
        for token, blob in connection.execute(query):
            try:
                self._rulebook = token, Rulebook(blob)
            except ValueError as error:
                raise self._damaged() from error
        return self._rulebook[1]

    def _add(self, model: Model, blobs: list[bytes]) -> None:
        try:
            for blob in blobs:
                model.apply(blob)
        except Exception as error:
            raise self._damaged() from error

    def _damaged(self) -> NbmilterError:
        name = self._database.name
        return NbmilterError(f"database {name}: the model is damaged; `nbmilter rebuild` makes a new one")


def _has_our_features(part: ModelPart) -> bool:
    return part.key.startswith(f"{FEATURE_VERSION}-")


def list_parts(connection: sa.Connection) -> list[ModelPart]:
    query = sa.select(*models.c[ModelPart._fields]).order_by(models.c.position)
    return [ModelPart._make(row) for row in connection.execute(query)]
