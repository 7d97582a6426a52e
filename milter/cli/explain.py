"""`explain`."""

import json
from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING

import click

from milter.cli import options
from milter.cli.output import Complaints, styled_verdict
from milter.config import Sources
from milter.errors import printable

if TYPE_CHECKING:
    from milter.scoring.explain import Explanation

LEAST_SHOWN = 0.005  # points


@click.command(epilog="Example: nbmilter explain --top 20 message.eml")
@options.paths
@click.option("--top", type=click.IntRange(0), default=10, show_default=True, help="Words shown each way.")
@options.recipient
@options.as_json
@click.pass_obj
def explain(sources: Sources, paths: Sequence[str], top: int, user: str, as_json: bool) -> None:
    """Show the evidence for and against a message being spam.

    It gives the reason in a sentence, the points from the sender, the headers and the text, and the
    words that count most. A PATH is as for `check`.
    """
    from milter.message.extract import extract
    from milter.scoring.explain import explain as evidence
    from milter.store.database import Database
    from milter.training.current import current_model
    from milter.training.files import describe_skipped, messages, no_messages

    settings, complain = sources.load(), Complaints()
    skipped: Counter[str] = Counter()
    found = messages(paths, complain, skipped=skipped)
    model = current_model(Database(settings.database), settings)
    count = 0
    for count, (name, raw) in enumerate(found, 1):
        whole = evidence(model, extract(raw, settings.subject_tag, settings.authserv_id), settings.user(user))
        if as_json:
            click.echo(_json_line(name, whole, top))
        else:
            click.echo("\n" * (count > 1), nl=False)
            _print(name, whole, top)
    if skipped:
        click.echo(describe_skipped(skipped), err=True)
    complain.finish()
    if not count:
        raise no_messages(paths)


def _json_line(name: str, whole: "Explanation", top: int) -> str:
    verdict = whole.verdict
    strongest = [clue for clue in whole.clues if clue.points > 0][:top]
    strongest += [clue for clue in whole.clues if clue.points < 0][:top]
    return json.dumps(
        {
            "path": name,
            "verdict": verdict.kind,
            "score": verdict.score,
            "probability": verdict.probability,
            "reason": verdict.reason,
            "sentence": whole.sentence,
            "parts": whole.parts,
            "tokens": [clue._asdict() for clue in strongest],
            "remainder": verdict.score - sum(clue.points for clue in strongest),
        }
    )


def _print(name: str, whole: "Explanation", top: int) -> None:
    verdict = whole.verdict
    click.echo(
        f"{printable(name)}: {styled_verdict(verdict.kind)},"
        f" score {verdict.score:.2f}, probability {verdict.probability:.4f}"
    )
    click.echo(printable(whole.sentence) + "\n")
    rows = [
        *((points, f"from the {part}") for part, points in whole.parts.items()),
        (whole.base, "that any message starts with"),
        *([(whole.overruled, f"for the reason above ({verdict.reason})")] if whole.overruled else []),
        (verdict.score, "in all; spam from 5"),
    ]
    for points, meaning in rows:
        click.echo(f"{points:+8.2f}  {meaning}")
    for title, sign in (("spam", 1), ("good mail", -1)):
        words = [f"{word} ({points:+.2f})" for word, points in whole.words if points * sign >= LEAST_SHOWN][
            :top
        ]
        if words:
            click.echo(f"\nWords that suggest {title}:")
            click.echo(
                click.wrap_text(printable(", ".join(words)), initial_indent="  ", subsequent_indent="  ")
            )
