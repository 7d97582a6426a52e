"""`explain`."""

import json
from collections.abc import Sequence
from typing import TYPE_CHECKING

import click

from milter.cli import options
from milter.cli.output import Complaints, print_table, styled_verdict
from milter.config import Sources
from milter.errors import printable

if TYPE_CHECKING:
    from milter.scoring.explain import Clue, Explanation


@click.command(epilog="Example: nbmilter explain --top 20 message.eml")
@options.paths
@click.option("--top", type=click.IntRange(0), default=10, show_default=True, help="Tokens shown each way.")
@options.recipient
@options.as_json
@click.pass_obj
def explain(sources: Sources, paths: Sequence[str], top: int, user: str, as_json: bool) -> None:
    """Show the evidence for and against a message being spam.

    The strongest tokens come with their field, their weighted counts in learnt spam and ham, and the
    points that they add. With the remainder they add up to the score. A PATH is as for `check`.
    """
    from milter.message.extract import extract
    from milter.scoring.explain import explain as evidence
    from milter.store.database import Database
    from milter.training.current import current_model
    from milter.training.files import messages, no_messages

    settings, complain = sources.load(), Complaints()
    found = messages(paths, complain)
    model = current_model(Database(settings.database), settings)
    count = 0
    for count, (name, raw) in enumerate(found, 1):
        whole = evidence(model, extract(raw, settings.subject_tag), user and settings.user(user))
        strongest = [clue for clue in whole.clues if clue.points > 0][:top]
        strongest += [clue for clue in whole.clues if clue.points < 0][:top]
        if as_json:
            click.echo(_json_line(name, whole, strongest))
        else:
            click.echo("\n" * (count > 1), nl=False)
            _print(name, whole, strongest, model.outlook().missing)
    complain.finish()
    if not count:
        raise no_messages(paths)


def _json_line(name: str, whole: "Explanation", strongest: "list[Clue]") -> str:
    verdict = whole.verdict
    return json.dumps(
        {
            "path": name,
            "verdict": verdict.kind,
            "score": verdict.score,
            "probability": verdict.probability,
            "tokens": [clue._asdict() for clue in strongest],
            "remainder": _others(whole, strongest) + whole.base + whole.personal,
        }
    )


def _print(name: str, whole: "Explanation", strongest: "list[Clue]", missing: str) -> None:
    verdict = whole.verdict
    click.echo(
        f"{printable(name)}: {styled_verdict(verdict.kind)},"
        f" score {verdict.score:.2f}, probability {verdict.probability:.4f}"
    )
    if verdict.kind == "untrained":
        click.echo(f"Nothing is flagged until the model has learnt {missing}.")
    rows = [(c.points, c.field, f"{c.spam:7.2f}", f"{c.ham:7.2f}", f'"{c.token}"') for c in strongest]
    sums = [
        (_others(whole, strongest), f"{len(whole.clues) - len(strongest):,} other known tokens"),
        (whole.base, "starting point, before any token"),
        *([(whole.personal, "this user's own corrections")] if whole.personal else []),
        (verdict.score, "score; spam from 5"),
    ]
    rows += [(points, "", "", "", meaning) for points, meaning in sums]
    print_table(
        (" Points", "Field", "In spam", " In ham", "Token"),
        [(f"{points:+7.3f}", *rest) for points, *rest in rows],
    )


def _others(whole: "Explanation", strongest: "list[Clue]") -> float:
    return sum(clue.points for clue in whole.clues) - sum(clue.points for clue in strongest)
