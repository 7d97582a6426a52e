"""`undo`."""

import time

import click

from milter.cli.learn import update_model
from milter.cli.output import print_table
from milter.config import Sources
from milter.errors import NbmilterError


@click.command(epilog="\b\nExamples:\n  nbmilter undo\n  nbmilter undo last")
@click.argument("run", required=False)
@click.pass_obj
def undo(sources: Sources, run: str | None) -> None:
    """List the training runs, or take one back.

    RUN is a number from the list, or "last". The labels from before that run stand again.
    """
    from milter.store.database import Database
    from milter.store.runs import list_runs, undo_run

    if run and not (run.isdecimal() or run.lower() == "last"):
        raise click.BadParameter('Give a number or "last".', param_hint="RUN")
    settings = sources.load()
    database = Database(settings.database)
    runs = list_runs(database)
    if not run:
        rows = [(str(r.id), _when(r.started), r.command, r.spam, r.ham, r.forgotten, r.state) for r in runs]
        print_table(("Run", "Started", "Command", "Spam", "Ham", "Forgotten", ""), rows)
        click.echo("To take one back: nbmilter undo RUN", err=True)
        return
    chosen = [r.id for r in runs if not r.undone and (not run.isdecimal() or r.id == int(run))]
    if not chosen:
        raise NbmilterError(f"there is no such run to undo: {run}; `nbmilter undo` lists the runs")
    voided = undo_run(database, chosen[-1])
    update_model(database, settings)
    click.echo(f"Took back run {chosen[-1]}: {voided:,} labels.", err=True)


def _when(seconds: float) -> str:
    return time.strftime("%F %R", time.localtime(seconds))
