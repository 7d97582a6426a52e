"""One process that serves mail: an event loop over the listeners, until it is told to stop."""

import asyncio
import contextlib
import signal
import socket
import time
from collections.abc import Callable
from functools import partial

from milter.servers.daemon.listeners import BACKLOG, Sockets
from milter.servers.daemon.reconfigure import reloaded
from milter.servers.daemon.reloader import ModelReloader
from milter.servers.daemon.systemd import Notifier
from milter.servers.milter import MilterConnection
from milter.servers.proxy import lmtp_proxy, smtp_proxy
from milter.servers.service import Factory, Service, log
from milter.servers.spamd import SpamdConnection

SIGNALS = (signal.SIGHUP, signal.SIGINT, signal.SIGTERM)
TICK_SECONDS = 0.25
FIRST_LOAD_SECONDS = 10  # after this, mail passes as unscored until the database answers
DRAIN_SECONDS = 60

_PROTOCOLS: dict[str, Factory] = {
    "smtp": smtp_proxy,
    "lmtp": lmtp_proxy,
    "milter": MilterConnection,
    "spamd": SpamdConnection,
}


class Worker:
    def __init__(self, service: Service, sockets: Sockets, notifier: Notifier, rebuilds: bool = True) -> None:
        self._service = service
        self._sockets = sockets
        self._notifier = notifier
        self._reloader = ModelReloader(service, rebuilds)
        self._stop = asyncio.Event()

    async def run(self, on_ready: Callable[[], None], lifeline: int | None = None) -> None:
        """`lifeline` is a pipe that ends with the supervisor, if there is one. SIGNALS arrive blocked."""
        loop = asyncio.get_running_loop()
        loop.add_signal_handler(signal.SIGHUP, self._reload, lifeline is not None)
        loop.add_signal_handler(signal.SIGINT, self._stop.set)
        loop.add_signal_handler(signal.SIGTERM, self._stop.set)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, SIGNALS)
        if lifeline is not None:
            loop.add_reader(lifeline, self._on_orphaned, lifeline)

        chores = [asyncio.create_task(self._reloader.run())]
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._reloader.tried.wait(), FIRST_LOAD_SECONDS)
        servers = [await self._listen(name, listener) for name, listener in self._sockets]
        chores.append(asyncio.create_task(self._tick()))
        on_ready()

        await self._stop.wait()
        self._notifier.stopping()
        for server in servers:
            server.close()
        await self._drain()
        self._service.recorder.close()

    async def _listen(self, name: str, listener: socket.socket) -> asyncio.AbstractServer:
        if name == "metrics":
            from milter.servers.daemon.metrics import Metrics  # not loaded unless it is on

            return await asyncio.start_server(Metrics(self._service, self._reloader).answer, sock=listener)
        factory = partial(_PROTOCOLS[name], self._service)
        return await asyncio.get_running_loop().create_server(factory, sock=listener, backlog=BACKLOG)

    async def _tick(self) -> None:
        while True:
            self._service.counters.put("heartbeat", time.monotonic())
            self._notifier.alive()
            self._service.sweep()
            self._service.recorder.keep_up(self._service.settings)
            await asyncio.sleep(TICK_SECONDS)

    def _on_orphaned(self, lifeline: int) -> None:
        asyncio.get_running_loop().remove_reader(lifeline)
        self._stop.set()

    def _reload(self, quiet: bool) -> None:
        self._notifier.reloading()
        self._service.settings = reloaded(self._service.sources, self._service.settings, quiet)
        self._notifier.ready()

    async def _drain(self) -> None:
        """Finish the messages in hand. One that is cut off has had no reply, so its sender tries again."""
        service, deadline = self._service, time.monotonic() + DRAIN_SECONDS
        if service.sessions:
            await asyncio.sleep(0.1)  # a client that has only just connected gets to speak
        service.draining = True
        while service.sessions and time.monotonic() < deadline:
            service.sweep()
            await asyncio.sleep(0.02)
        if service.sessions:
            log.warning("cut off %d connections after %d seconds", len(service.sessions), DRAIN_SECONDS)
