"""What the pages work on: one site's settings and stores, shared by the server's threads."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from threading import Lock
from typing import Any, TypeVar, cast

from flask import current_app

from milter.config import Settings
from milter.console.address import base_url, host_names
from milter.scoring.model import Model
from milter.store import ledger
from milter.store.database import Database
from milter.store.models import StoredModel
from milter.store.sign_ins import SignIns
from milter.training.history import History
from milter.training.report import Judged, Judgements
from milter.training.status import Status, read_status

REMEMBER_SECONDS = 600

T = TypeVar("T")


class Site:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.host_names = host_names(settings)
        self.tls = base_url(settings).startswith("https:")
        self.database = Database(settings.database)
        self.sign_ins = SignIns(settings.database)
        self.history = History(settings) if settings.history else None
        self._judgements = Judgements(self.database, self.history) if self.history else None
        self._stored = StoredModel(self.database, settings.model)
        self._model_lock, self._change_lock = Lock(), Lock()
        self._remembered: dict[str, tuple[object, Any]] = {}

    @contextmanager
    def model(self) -> Iterator[Model | None]:
        """The present model, which no other thread changes meanwhile."""
        with self._model_lock:
            yield self._stored.refresh()

    @contextmanager
    def changing(self) -> Iterator[None]:
        """One change at a time, as training takes much memory."""
        with self._change_lock:
            try:
                yield
            finally:
                self._remembered.clear()

    def status(self) -> Status:
        return self.remember("status", lambda: read_status(self.database, self.settings))

    def judged(self) -> list[Judged]:
        return self.remember("judged", self._judgements.read) if self._judgements else []

    def mistakes(self) -> dict[int, str]:
        """Whether each was "rescued" or "missed", by id, from the oldest."""
        return {each.scoring.id: kind for each in self.judged() if (kind := each.mistake)}

    def remember(self, name: str, read: Callable[[], T]) -> T:
        """For what takes a pass over the ledger: read again once it or the model changes, or time passes."""
        with self.database.reading() as connection:
            head = self._stored.stored_head(connection)
            version = ledger.revision(connection), head, time.monotonic() // REMEMBER_SECONDS
        known, value = self._remembered.get(name, (None, None))
        if known != version:
            self._remembered[name] = (version, value := read())
        return cast(T, value)


def current_site() -> Site:
    site: Site = current_app.extensions["nbmilter"]
    return site
