"""`serve --workers N`: forks the workers, replaces one that dies or hangs, and drains them all on a stop.

The supervisor serves no mail. If it is killed, the workers drain and end by themselves.
"""

import multiprocessing
import os
import signal
import time
from collections.abc import Callable
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess

import uvloop

from milter.servers.daemon.listeners import Sockets
from milter.servers.daemon.reconfigure import reloaded
from milter.servers.daemon.systemd import Notifier
from milter.servers.daemon.worker import SIGNALS, Worker
from milter.servers.service import Service, log

POLL_SECONDS = 0.05
RESTART_SECONDS = 1  # the least time between two starts of one worker
HUNG_SECONDS = 30


class Supervisor:
    def __init__(self, service: Service, sockets: Sockets, notifier: Notifier) -> None:
        """Each worker gets a copy of `service` as it is when the worker is forked."""
        self._service = service
        self._sockets = sockets
        self._notifier = notifier
        self._workers: dict[int, BaseProcess] = {}
        self._started: dict[int, float] = {}
        self._heartbeats = service.counters.by_worker("heartbeat")
        self._lifeline, self._our_end = os.pipe()
        self._signals: list[int] = []

    def run(self, on_ready: Callable[[], None]) -> None:
        """SIGNALS arrive blocked."""
        for number in SIGNALS:
            signal.signal(number, lambda number, _: self._signals.append(number))
        ready = False
        while self._handle_signals():
            self._start_missing()
            self._watch()
            if not ready and all(self._heartbeats):
                ready = True
                on_ready()
        self._notifier.stopping()
        for _, listener in self._sockets:
            listener.close()
        os.close(self._our_end)
        while self._workers:
            self._watch(stopping=True)

    def _handle_signals(self) -> bool:
        """Whether to go on."""
        while self._signals:
            if self._signals.pop(0) != signal.SIGHUP:
                return False
            self._notifier.reloading()
            settings = reloaded(self._service.sources, self._service.settings)
            if settings is not self._service.settings:
                self._service.settings = settings
                for worker in self._workers.values():
                    assert worker.pid
                    os.kill(worker.pid, signal.SIGHUP)
            self._notifier.ready()
        return True

    def _start_missing(self) -> None:
        for row in range(len(self._heartbeats)):
            if row not in self._workers and time.monotonic() > self._started.get(row, 0) + RESTART_SECONDS:
                self._started[row] = time.monotonic()
                worker = multiprocessing.get_context("fork").Process(target=self._work, args=(row,))
                signal.pthread_sigmask(signal.SIG_BLOCK, SIGNALS)  # until the worker has its own handlers
                try:
                    worker.start()
                    self._workers[row] = worker
                except OSError as error:
                    log.error("cannot start a worker: %s", error.strerror)
                signal.pthread_sigmask(signal.SIG_UNBLOCK, SIGNALS)

    def _work(self, row: int) -> None:
        os.close(self._our_end)
        self._service.counters.take_row(row)
        worker = Worker(self._service, self._sockets, Notifier(), rebuilds=row == 0)
        uvloop.run(worker.run(lambda: None, self._lifeline))

    def _watch(self, stopping: bool = False) -> None:
        self._notifier.alive()
        wait([worker.sentinel for worker in self._workers.values()], POLL_SECONDS)
        for row, worker in list(self._workers.items()):
            if worker.exitcode is not None:
                if not stopping:
                    log.error("worker %d ended with status %d: replacing it", worker.pid, worker.exitcode)
                del self._workers[row]
                self._service.counters.take_row(row)
            elif time.monotonic() > max(self._heartbeats[row], self._started[row]) + HUNG_SECONDS:
                log.error("worker %d has hung for %d seconds: killing it", worker.pid, HUNG_SECONDS)
                worker.kill()
