"""`nbmilter serve`: opens the listeners and runs the workers until SIGTERM or SIGINT.

What is wrong at the start (the config, a port in use) raises `NbmilterError`. After that nothing ends
the daemon, not even a database that cannot be read.
"""

import contextlib
import gc
import logging
import os
import resource
import signal
import sys
from importlib import import_module

import uvloop

from milter import __version__
from milter.config import Sources
from milter.errors import NbmilterError
from milter.servers.listeners import address_of, listening
from milter.servers.service import Service, log
from milter.servers.supervisor import Supervisor
from milter.servers.systemd import Notifier
from milter.servers.tally import INTERFACES, Tally
from milter.servers.worker import SIGNALS, Worker


def serve(sources: Sources, workers: int = 1) -> None:
    settings = sources.load()
    if not settings.listeners.keys() & INTERFACES:
        where = sources.config_file() or "a config file (`nbmilter init` writes one)"
        raise NbmilterError(f"nothing to serve: add [smtp], [lmtp], [milter] or [spamd] to {where}")
    _start_logging()
    _allow_many_files()
    for module in ("milter.message.html", "turbohtml.detect"):  # else the first message to need one waits
        import_module(module)
    sys.setswitchinterval(0.001)  # how long the thread that loads a model may keep a message waiting
    gc.freeze()  # what the imports made stays shared among workers, and out of every collection
    gc.set_threshold(2000)
    signal.pthread_sigmask(signal.SIG_BLOCK, SIGNALS)  # until there are handlers
    notifier = Notifier()
    service = Service(settings, tally=Tally(workers), sources=sources)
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


class _LogFormat(logging.Formatter):
    """The journal takes a line's priority from a prefix (sd-daemon(3)); people get a word."""

    def __init__(self, journal: bool) -> None:
        super().__init__()
        self._warning, self._error = ("<4>", "<3>") if journal else ("warning: ", "error: ")

    def format(self, record: logging.LogRecord) -> str:
        prefix = self._error if record.levelno >= logging.ERROR else self._warning
        return (prefix if record.levelno >= logging.WARNING else "") + super().format(record)


def _start_logging() -> None:
    # The Logging HOWTO's switches for what our lines do not show. There is one line a message.
    logging.logThreads = logging.logProcesses = logging.logMultiprocessing = False
    logging._srcfile = None
    stream = os.fstat(sys.stderr.fileno())
    handler = logging.StreamHandler()
    handler.setFormatter(_LogFormat(os.environ.get("JOURNAL_STREAM") == f"{stream.st_dev}:{stream.st_ino}"))
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    log.setLevel(logging.INFO)


def _allow_many_files() -> None:
    """A proxied connection takes two descriptors, and the usual soft limit is 1024."""
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
