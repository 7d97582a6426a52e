"""`filter`."""

import sys

import click

from milter.cli import options
from milter.cli.output import warn
from milter.config import Sources
from milter.errors import describe
from milter.scoring.verdict import UNSCORED

PATIENCE = 2  # seconds to wait for a locked database before the message goes on unscored


@click.command(epilog="Example: nbmilter filter < message.eml")
@options.recipient
@click.pass_obj
def filter(sources: Sources, user: str) -> None:
    """Tag one message, from standard input to standard output.

    Whatever goes wrong, the message comes out and the exit status is 0. If it could not be scored,
    its X-Spam-Verdict is "unscored" and the reason is on standard error.
    """
    raw = sys.stdin.buffer.read()
    head, rest = b"", 0
    try:
        from milter.message.tagging import retag_head

        head, rest = retag_head(raw, UNSCORED.headers())

        from milter.scoring.judge import judge
        from milter.store.database import Database
        from milter.store.models import StoredModel

        settings = sources.load()
        model = StoredModel(Database(settings.database, PATIENCE), settings.model).require()
        verdict = judge(model, raw, settings, user)
        head, rest = retag_head(raw, verdict.headers(), settings.subject_tag if verdict.is_spam else "")
    except Exception as error:  # even a broken installation must not lose the message
        warn(f"passed on unscored: {describe(error)}")
    sys.stdout.buffer.writelines((head, memoryview(raw)[rest:]))
    sys.stdout.buffer.flush()
