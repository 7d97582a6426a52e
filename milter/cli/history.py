"""`history`."""

import json
from collections.abc import Sequence
from datetime import datetime
from itertools import islice
from typing import TYPE_CHECKING, get_args

import click

from milter.cli import options
from milter.cli.output import print_table
from milter.config import Sources
from milter.scoring.verdict import Kind

if TYPE_CHECKING:
    from milter.store.history.entry import Entry

TABLE_ROWS = 50

# For the commands that take either files or messages of the history
optional_paths = click.argument("paths", nargs=-1, type=click.Path(readable=False), metavar="[PATH]...")
ids_option = click.option(
    "--id", "ids", type=int, multiple=True, metavar="ID", help="A message of the history. It may be repeated."
)


def require_one_source(paths: Sequence[str], ids: Sequence[int]) -> None:
    if bool(paths) == bool(ids):
        raise click.UsageError("Give either a PATH, or --id and a number from `nbmilter history`.")


@click.command(epilog="Example: nbmilter history --from supplier.example --since 7d")
@click.option("--from", "sender", default="", metavar="TEXT", help="In the sender's name or address.")
@click.option("--subject", default="", metavar="TEXT", help="In the subject.")
@click.option("--user", default="", metavar="ADDRESS", help="A recipient.")
@click.option("--queue-id", default="", metavar="ID", help="As in the mail server's log.")
@click.option("--verdict", type=click.Choice(get_args(Kind), case_sensitive=False))
@click.option("--since", metavar="WHEN", help="A date like 2027-01-31, or an age like 12h or 7d.")
@click.option("--disagreements", is_flag=True, help="Where a trial and the other filter differ.")
@click.option("--limit", type=click.IntRange(1, 10**9), metavar="N", help="Default: 50, or all with --json.")
@options.as_json
@click.pass_obj
def history(
    sources: Sources,
    sender: str,
    subject: str,
    user: str,
    queue_id: str,
    verdict: str | None,
    since: str | None,
    disagreements: bool,
    limit: int | None,
    as_json: bool,
) -> None:
    """List the mail that was scored, newest first.

    `explain --id` and `learn --id` take the ids.
    """
    from milter.store.history.search import Query
    from milter.training.history import History, parse_time

    query = Query(
        sender=sender,
        subject=subject,
        queue_id=queue_id,
        user=user,
        verdict=verdict or "",
        disagreements=disagreements,
        since=0.0 if since is None else parse_time(since),
    )
    found = History(sources.load()).matching(query)
    if as_json:
        for entry in islice(found, limit):
            click.echo(json.dumps(as_dict(entry)))
        return
    if not (shown := list(islice(found, limit or TABLE_ROWS))):
        click.echo("No message in the history matches.", err=True)
        return
    print_entries(shown)
    if not limit and next(found, None):
        click.echo(f"These are the newest {TABLE_ROWS}; --limit shows more.", err=True)


def as_dict(entry: "Entry") -> dict[str, object]:
    record = entry.record
    return {
        "id": entry.id,
        "time": datetime.fromtimestamp(entry.time).astimezone().isoformat(timespec="seconds"),
        "from": entry.sender,
        "subject": entry.subject,
        "verdict": record.verdict.kind,
        "score": record.verdict.score,
        "reason": record.verdict.reason,
        "users": record.users,
        "queue_id": record.queue_id,
        "interface": record.interface,
        "rejected": record.rejected,
        "other_flag": record.other_flag,
    }


def print_entries(entries: Sequence["Entry"]) -> None:
    rows = [
        (
            str(entry.id),  # without commas, so that it can be pasted
            f"{datetime.fromtimestamp(entry.time):%Y-%m-%d %H:%M}",
            "rejected" if entry.record.rejected else entry.record.verdict.kind,
            f"{entry.record.verdict.shown_score:6.1f}",
            entry.record.verdict.reason,
            _shortened(", ".join(entry.record.users), 25),
            _shortened(entry.sender, 40),
            _shortened(entry.subject, 60),
        )
        for entry in entries
    ]
    print_table(("Id", "Time", "Verdict", " Score", "Reason", "To", "From", "Subject"), rows)


def _shortened(text: str, width: int) -> str:
    return text if len(text) <= width else text[: width - 3] + "..."
