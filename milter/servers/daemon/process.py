"""Process-wide set-up for a daemon, done once before any worker starts. None of it can fail."""

import ctypes
import gc
import logging
import os
import resource
import sys
from contextlib import suppress
from importlib import import_module

from milter.config import MEGABYTE
from milter.servers.service import log

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # mallopt(3)


def prepare_process() -> None:
    # A proxied connection takes two descriptors, and the usual soft limit is 1024.
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    # Left to itself, glibc moves large messages to its heap, copies them as they grow and keeps the memory.
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_MMAP_THRESHOLD, 2 * MEGABYTE)
        mallopt(_M_TRIM_THRESHOLD, 4 * MEGABYTE)
    for module in ("milter.message.html", "turbohtml.detect"):  # else the first message to need one waits
        import_module(module)
    sys.setswitchinterval(0.001)  # how long the thread that loads a model may keep a message waiting
    gc.freeze()  # what the imports made stays shared among workers, and out of every collection
    gc.set_threshold(2000)


class _LogFormat(logging.Formatter):
    """The journal takes a line's priority from a prefix (sd-daemon(3)); people get a word."""

    def __init__(self, journal: bool) -> None:
        super().__init__()
        self._warning, self._error = ("<4>", "<3>") if journal else ("warning: ", "error: ")

    def format(self, record: logging.LogRecord) -> str:
        prefix = self._error if record.levelno >= logging.ERROR else self._warning
        return (prefix if record.levelno >= logging.WARNING else "") + super().format(record)


def start_logging() -> None:
    stream = os.fstat(sys.stderr.fileno())
    handler = logging.StreamHandler()
    handler.setFormatter(_LogFormat(os.environ.get("JOURNAL_STREAM") == f"{stream.st_dev}:{stream.st_ino}"))
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    log.setLevel(logging.INFO)
