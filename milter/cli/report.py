"""`report`."""

import json
from collections.abc import Mapping
from itertools import dropwhile
from typing import TYPE_CHECKING, Any

import click

from milter.cli import options
from milter.cli.history import as_dict, print_entries
from milter.cli.output import print_table
from milter.config import Sources

if TYPE_CHECKING:
    from milter.training.report import Figures, Period

LISTED = 20  # disagreements, from the newest


@click.command(epilog="Example: nbmilter report --by day --since 7d")
@click.option(
    "--by",
    "period",
    type=click.Choice(("day", "week", "month"), case_sensitive=False),
    default="week",
    show_default=True,
)
@click.option("--since", metavar="WHEN", help="A date like 2027-01-31, or an age like 12h or 7d.")
@click.option("--user", default="", metavar="ADDRESS", help="Only this user's mail.")
@options.as_json
@click.pass_obj
def report(sources: Sources, period: "Period", since: str | None, user: str, as_json: bool) -> None:
    """Count the mail and the mistakes, by period and user.

    Rescued mail was flagged and then called ham; missed mail was passed and then called spam. After a
    trial, the other filter's figures stand beside ours.
    """
    from milter.store.database import Database
    from milter.store.history.search import Query
    from milter.training.history import History, parse_time
    from milter.training.report import Judgements, by_period, by_user

    settings, start = sources.load(), 0.0 if since is None else parse_time(since)
    history = History(settings)
    judged = Judgements(Database(settings.database), history).read()
    total, periods, trial = by_period(history, judged, since=start, period=period, user=user)
    users = {settings.user(user): total} if user else by_user(history, judged, since=start)
    differing = history.page(Query(disagreements=True, since=start, user=user), LISTED) if trial else []
    if as_json:
        whole = _as_dict(total) | {
            "periods": {str(day): _as_dict(figures) for day, figures in periods.items()},
            "users": {name: _as_dict(figures) for name, figures in users.items()},
            "trial": trial
            and {
                "nbmilter": _as_dict(trial.ours),
                "other": _as_dict(trial.other),
                "disagreements": trial.disagreements,
                "newest_disagreements": list(map(as_dict, differing)),
            },
        }
        click.echo(json.dumps(whole))
        return
    in_use = dropwhile(lambda row: not row[1].scored, periods.items())
    _print(period.capitalize(), {**{str(day): figures for day, figures in in_use}, "Total": total})
    if users and not user:
        click.echo()
        _print("User", users)
    if trial:
        click.echo()
        _print("Trial", {"nbmilter": trial.ours, "The other filter": trial.other})
    if trial and differing:
        click.echo(f"\nThey disagree on {trial.disagreements:,}; `history --disagreements` lists them all.")
        print_entries(differing)


def _as_dict(figures: "Figures") -> dict[str, Any]:
    return {name: getattr(figures, name) for name in (*figures.__struct_fields__, "catch_rate", "ham_loss")}


def _print(title: str, rows: Mapping[str, "Figures"]) -> None:
    from milter.training.report import percent

    print_table(
        (title, "Scored", "Flagged", "Rescued", "Missed", "Spam caught", "Ham flagged"),
        [
            (
                name,
                f.scored,
                f.flagged,
                f.rescued,
                f.missed,
                f"{percent(f.catch_rate):>11}",
                f"{percent(f.ham_loss):>11}",
            )
            for name, f in rows.items()
        ],
    )
