"""`report`."""

import json

import click

from milter.cli import options
from milter.cli.output import print_table
from milter.config import Sources


@click.command(epilog="Example: nbmilter report")
@options.as_json
@click.pass_obj
def report(sources: Sources, as_json: bool) -> None:
    """Count the mail in the history, by day."""
    from milter.training.history import History
    from milter.training.report import report as make_report

    found = make_report(History(sources.load()))
    if as_json:
        click.echo(json.dumps({"scored": found.total.scored, "flagged": found.total.flagged}))
    else:
        rows = [(day, figures.scored, figures.flagged) for day, figures in found.periods.items()]
        print_table(("Day", "Scored", "Flagged"), rows)
