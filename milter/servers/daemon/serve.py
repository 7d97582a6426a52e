"""`nbmilter serve`: opens the listeners and runs the workers until SIGTERM or SIGINT.

What is wrong at the start (the config, a port in use) raises `NbmilterError`. After that nothing ends
the daemon, not even a database that cannot be read.
"""

import signal

import uvloop

from milter import __version__
from milter.config import Sources
from milter.errors import NbmilterError
from milter.servers.counters import INTERFACES, Counters
from milter.servers.daemon.listeners import address_of, listening
from milter.servers.daemon.process import prepare_process, start_logging
from milter.servers.daemon.supervisor import Supervisor
from milter.servers.daemon.systemd import Notifier
from milter.servers.daemon.worker import SIGNALS, Worker
from milter.servers.service import Service, log


def serve(sources: Sources, workers: int = 1) -> None:
    settings = sources.load()
    if not settings.listeners.keys() & INTERFACES:
        where = sources.config_file() or "a config file (`nbmilter init` writes one)"
        raise NbmilterError(f"nothing to serve: add [smtp], [lmtp], [milter] or [spamd] to {where}")
    start_logging()
    prepare_process()
    signal.pthread_sigmask(signal.SIG_BLOCK, SIGNALS)  # until there are handlers
    notifier = Notifier()
    service = Service(settings, counters=Counters(workers), sources=sources)
    with listening(settings.listeners) as sockets:
        places = ", ".join(f"{name} on {address_of(listener)}" for name, listener in sockets)

        def on_ready() -> None:
            log.info("nbmilter %s is ready: %s", __version__, places)
            notifier.ready()

        if workers == 1:  # no supervisor to pay for: systemd restarts the one process
            uvloop.run(Worker(service, sockets, notifier).run(on_ready))
        else:
            Supervisor(service, sockets, notifier).run(on_ready)
    log.info("stopped")
