"""The model in the database: a snapshot and the changes since, which readers follow and trainers extend."""

import os
import time
from typing import NamedTuple

import sqlalchemy as sa

from milter.config import ModelSettings
from milter.errors import NbmilterError
from milter.scoring.model import Model, model_key
from milter.store import ledger
from milter.store.database import Database
from milter.store.schema import model_parts

UNUSED_SECONDS = 30 * 86400  # then a model for other settings is dropped


class Part(NamedTuple):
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
    head: Part | None


class StoredModel:
    """A copy in memory of the stored model for some settings."""

    def __init__(self, database: Database, settings: ModelSettings) -> None:
        self.model: Model | None = None
        self.head: Part | None = None
        self.missing = False  # training has gone on under other settings only, so a trainer is needed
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
            if not ours:
                return None if self.model or self.missing else Update(Model(self._settings), [], None)
            if ours[-1] == self.head:
                return None
            if self.model and self.head and self.head in ours:
                return Update(self.model, self.blobs(connection, "counts", self.head.position + 1), ours[-1])
            blobs = self.blobs(connection, "counts", 0)
        update = Update(Model(self._settings), [], ours[-1])
        self._add(update.model, blobs)
        return update

    def apply(self, update: Update) -> None:
        self._add(update.model, update.changes)
        self.model, self.head = update.model, update.head

    def is_behind(self) -> bool:
        """Whether the ledger has changes that the stored model lacks."""
        with self._database.reading() as connection:
            head = self.stored_head(connection)
            return ledger.revision(connection) > (head.revision if head else 0)

    def forget(self) -> None:
        """Drop the copy, so that the next `fetch` reads the whole model."""
        self.model = self.head = None

    def blobs(self, connection: sa.Connection, column: str, start: int) -> list[bytes]:
        query = sa.select(model_parts.c[column]).where(
            model_parts.c.key == self._key, model_parts.c.position >= start
        )
        return list(connection.scalars(query.order_by(model_parts.c.position)))

    def stored_head(self, connection: sa.Connection) -> Part | None:
        return next((part for part in reversed(list_parts(connection)) if part.key == self._key), None)

    def publish(self, model: Model, lessons: bytes, revision: int, drift: float, whole: bool) -> bool:
        """Store the model, or its changes since `head`, at once. False if another trainer got in first."""
        counts = model.dump(whole)
        with self._database.writing() as connection:
            head, now = self.stored_head(connection), time.time()
            overtaken = (head and head.revision > revision) if whole else head != self.head
            if overtaken:
                return False
            if whole:
                key, last_written = model_parts.c.key, sa.func.max(model_parts.c.written)
                unused = sa.select(key).group_by(key).having(last_written < now - UNUSED_SECONDS)
                connection.execute(model_parts.delete().where((key == self._key) | key.in_(unused)))
            position = head.position + 1 if head and not whole else 0
            part = Part(self._key, position, os.urandom(8).hex(), revision, drift, now)
            connection.execute(model_parts.insert().values(**part._asdict(), counts=counts, lessons=lessons))
        self.model, self.head = model, part
        return True

    def _add(self, model: Model, blobs: list[bytes]) -> None:
        try:
            for blob in blobs:
                model.apply(blob)
        except Exception as error:
            raise NbmilterError(
                f"database {self._database.name}: the model is damaged; `nbmilter rebuild` makes a new one"
            ) from error


def list_parts(connection: sa.Connection) -> list[Part]:
    query = sa.select(*model_parts.c[Part._fields]).order_by(model_parts.c.position)
    return [Part._make(row) for row in connection.execute(query)]
