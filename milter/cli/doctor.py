"""`doctor`."""

import click

from milter.config import Sources
from milter.errors import printable

COLOURS = {"ok": "green", "note": "yellow", "FAIL": "red"}


@click.command(epilog="Example: nbmilter doctor --send-test alice")
@click.option("--send-test", metavar="USER", help="Send this local user a test spam, and find it in Junk.")
@click.pass_obj
def doctor(sources: Sources, send_test: str | None) -> None:
    """Check the installation, and say how to mend it.

    It checks nbmilter's config, database and listeners, that the mail server calls it, that spam is
    filed, and that the trainer reads every mailbox. The exit status is 1 if any check fails.
    """
    from milter.setup.doctor import examine

    failed = False
    for grade, subject, text in examine(sources, send_test):
        click.echo(f"{click.style(f'{grade:5}', fg=COLOURS[grade])}{subject:12}{printable(text)}")
        failed |= grade == "FAIL"
    raise click.exceptions.Exit(int(failed))
