"""`status`."""

from datetime import datetime

import click
import msgspec

from milter.cli import options
from milter.cli.output import print_table
from milter.config import Sources
from milter.errors import printable
from milter.scoring.verdict import THRESHOLD


@click.command(epilog="Example: nbmilter status --json")
@options.as_json
@click.pass_obj
def status(sources: Sources, as_json: bool) -> None:
    """Show what has been learnt, and what is missing."""
    from milter.store.database import Database
    from milter.training.status import read_status

    settings = sources.load()
    found = read_status(Database(settings.database), settings)
    if as_json:
        click.echo(msgspec.json.format(msgspec.json.encode(found)).decode())
        return
    headline = (
        "Not ready."
        if not found.ready
        else "Running, but it needs attention."
        if found.problems
        else "Ready."
    )
    click.secho(headline, fg="yellow" if found.problems else "green", bold=True)
    for problem in found.problems:
        click.echo(printable(problem))
    lines = {
        "Learnt": f"{found.messages['spam']:,} spam and {found.messages['ham']:,} ham ({found.variant})",
        "Last retrain": _when(found.last_retrain),
        "Last change": _when(found.last_change),
    }
    if found.threshold is not None:
        lines["Threshold"] = (
            f"{THRESHOLD} points, at a probability of {found.threshold:.4f},"
            f" to lose at most {found.ham_loss_budget:.2%} of ham"
        )
    if found.estimated_ham_loss is not None:
        caught = (
            "" if found.estimated_catch_rate is None else f", {found.estimated_catch_rate:.1%} of spam caught"
        )
        lines["Estimated"] = f"{found.estimated_ham_loss:.2%} of ham lost{caught}"
        lines[""] = found.estimate_basis
    if found.doubtful:
        lines["Doubtful"] = (
            f"{found.doubtful:,} of the labels are not learnt: see `nbmilter labels --doubtful`"
        )
    lines["Database"] = f"{found.database} ({found.database_bytes / 1e6:,.1f} MB)"
    click.echo()
    for name, value in lines.items():
        click.echo(f"{name:14}{value}")
    if found.users:
        click.echo()
        rows = [(user or "(admin)", *msgspec.structs.astuple(tally)) for user, tally in found.users.items()]
        print_table(("User", "Spam", "Ham", "Personal", "Held back"), rows)


def _when(moment: datetime | None) -> str:
    return f"{moment.astimezone():%F %R %Z}" if moment else "never"
