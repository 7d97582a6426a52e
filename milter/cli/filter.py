"""`filter`."""

import sys
from typing import TYPE_CHECKING

import click

from milter.cli import options
from milter.cli.output import warn
from milter.config import Sources
from milter.errors import describe
from milter.scoring.verdict import UNSCORED

if TYPE_CHECKING:
    from milter.scoring.judge import Decision

LOCK_SECONDS = 2  # to wait for a locked database before the message goes on unscored


@click.command(epilog="Example: nbmilter filter < message.eml")
@options.recipient
@click.pass_obj
def filter(sources: Sources, user: str) -> None:
    """Tag one message, from standard input to standard output.

    Whatever goes wrong, the message comes out and the exit status is 0. If it could not be scored,
    its X-Spam-Verdict is "unscored" and the reason is on standard error.
    """
    raw = sys.stdin.buffer.read()
    head, rest, decision = b"", 0, None
    try:
        from milter.message.tagging import retag_head

        head, rest = retag_head(raw, UNSCORED.headers())
        settings = sources.load()
        head, rest = retag_head(raw, UNSCORED.headers(settings.trial), trial=settings.trial)

        from milter.scoring.judge import Incoming, decide
        from milter.store.database import Database
        from milter.training.current import current_model

        model = current_model(Database(settings.database, LOCK_SECONDS), settings, only_after_upgrade=True)
        [decision] = decide(model, [Incoming(raw, [user])], settings)
        head, rest = decision.retag(raw)
    except Exception as error:  # even a broken installation must not lose the message
        warn(f"passed on unscored: {describe(error)}")
    sys.stdout.buffer.writelines((head, memoryview(raw)[rest:]))
    sys.stdout.buffer.flush()
    if decision and decision.reading:
        _record(decision)


def _record(decision: "Decision") -> None:
    try:
        from milter.training.recording import record_now

        record_now([decision], "filter")
    except Exception as error:  # a delivery agent would take any other exit status for a failure
        warn(f"not kept in the history: {describe(error)}")
