"""Keeps a worker's model up to date with the database.

Only a thread talks to the database, so no message waits for it. While the database is locked, damaged
or away, the model in memory stays in use; the trouble is logged once, and so is its end.
"""

import asyncio
import threading
from collections import Counter
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

from milter.config import ModelSettings
from milter.errors import NbmilterError, describe
from milter.servers.commands import run_command
from milter.servers.service import Service, log
from milter.store.corrections import count_corrections
from milter.store.database import Database
from milter.store.models import StoredModel

POLL_SECONDS = 0.5
LOCK_SECONDS = 2
REBUILD_RETRY_SECONDS = 300

T = TypeVar("T")


class ModelReloader:
    def __init__(self, service: Service, rebuilds: bool) -> None:
        """`rebuilds` is true for the one worker that starts `nbmilter rebuild` when the model is missing."""
        self.tried = asyncio.Event()  # set after the first attempt, however it went
        self.trouble = ""
        self.trained_at: float | None = None
        self.database_bytes = 0
        self.corrections: Counter[str] = Counter()
        self._service = service
        self._rebuilds = rebuilds
        self._rebuild: asyncio.Task[None] | None = None
        self._opened_for: tuple[str, ModelSettings] | None = None

    async def run(self) -> None:
        while True:
            try:
                await self._catch_up(await self._stored_model())
                self._report("")
            except Exception as error:  # whatever it is, mail must go on and so must the reloading
                self._report(describe(error))
            await asyncio.sleep(POLL_SECONDS)

    async def _stored_model(self) -> StoredModel:
        """A reload may name another database or kind of model. The old model serves until that is read."""
        settings = self._service.settings
        if self._opened_for != (settings.database, settings.model):
            self._database = await _in_thread(lambda: Database(settings.database, LOCK_SECONDS))
            self._stored = StoredModel(self._database, settings.model)
            self._opened_for = (settings.database, settings.model)
        return self._stored

    async def _catch_up(self, stored: StoredModel) -> None:
        if update := await _in_thread(stored.fetch):
            stored.head = None  # if these changes turn out damaged, the next fetch takes the whole model
            stored.apply(update)
            self._service.model, self.trained_at = stored.model, stored.trained_at
            if self._service.settings.metrics:
                self.corrections = await _in_thread(lambda: count_corrections(self._database))
        if stored.missing and self._rebuilds and (not self._rebuild or self._rebuild.done()):
            self._rebuild = asyncio.create_task(self._run_rebuild())
        if self._service.settings.metrics:
            self.database_bytes = await _in_thread(self._database.size)

    async def _run_rebuild(self) -> None:
        log.info("the database has no model for these settings: rebuilding")
        try:
            await run_command(self._service.sources, self._service.settings, "rebuild")
            await asyncio.sleep(4 * POLL_SECONDS)  # time to see the result before asking again
        except NbmilterError as error:
            log.error("%s", error)
            await asyncio.sleep(REBUILD_RETRY_SECONDS)

    def _report(self, trouble: str) -> None:
        if trouble and not self.trouble:
            effect = "scoring with the model in memory" if self._service.model else "mail passes as unscored"
            log.warning("%s; %s", trouble, effect)
        elif self.trouble and not trouble:
            log.info("the database is readable again")
        self.trouble = trouble
        self.tried.set()


def _in_thread(work: Callable[[], T]) -> asyncio.Future[T]:
    """Like `asyncio.to_thread`, but a database that hangs cannot keep the process from ending."""
    future: Future[T] = Future()

    def run() -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(work())
            except Exception as error:
                future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return asyncio.wrap_future(future)
