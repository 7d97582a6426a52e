"""How long a watch leaves a mailbox, or a whole account, alone after a failure."""

import random
import time

from milter.errors import NbmilterError
from milter.imap.connection import ImapError, LoginFailed, Throttled

# The first and the longest pause, in seconds.
AWAY = (1, 30)  # for a server or a database that cannot be reached
REFUSED = (30, 900)  # for one that says no, and may lock an account that keeps trying
FORGIVEN_SECONDS = 300  # without a failure, after which the pauses start short again


class Backoff:
    def __init__(self) -> None:
        self.until = 0.0  # by `time.monotonic`
        self.failures = 0  # in a row

    def fail(self, error: Exception) -> float:
        """Start a pause that is about twice the last, and return its seconds."""
        now = time.monotonic()
        if now > self.until + FORGIVEN_SECONDS:
            self.failures = 0
        first, longest = AWAY if _is_away(error) else REFUSED
        # Spread out, or every user of a server that restarts would log in at the same moment.
        pause: float = min(first * 2**self.failures, longest) * random.uniform(0.5, 1)
        self.failures += 1
        self.until = now + pause
        return pause


def _is_away(error: Exception) -> bool:
    if isinstance(error, ImapError):
        return error.transient and not isinstance(error, Throttled | LoginFailed)
    return isinstance(error, NbmilterError)
