"""`explain`."""

import json
from collections import Counter
from collections.abc import Sequence
from datetime import datetime
from typing import TYPE_CHECKING

import click

from milter.cli import options
from milter.cli.history import as_dict, ids_option, optional_paths, require_one_source
from milter.cli.output import Complaints, styled_verdict
from milter.config import Settings, Sources
from milter.errors import printable

if TYPE_CHECKING:
    from milter.scoring.explain import Explanation

LEAST_SHOWN = 0.005  # points


@click.command(epilog="\b\nExamples:\n  nbmilter explain --top 20 message.eml\n  nbmilter explain --id 1042")
@optional_paths
@ids_option
@click.option("--top", type=click.IntRange(0), default=10, show_default=True, help="Words shown each way.")
@options.recipient
@options.as_json
@click.pass_obj
def explain(
    sources: Sources, paths: Sequence[str], ids: Sequence[int], top: int, user: str, as_json: bool
) -> None:
    """Show the evidence for and against a message being spam.

    It gives the reason in a sentence, the points from the sender, the headers and the text, and the
    words that count most. A PATH is as for `check`.
    """
    require_one_source(paths, ids)
    if ids:
        _explain_history(sources.load(), ids, top, user, as_json)
    else:
        _explain_files(sources.load(), paths, top, user, as_json)


def _explain_history(settings: Settings, ids: Sequence[int], top: int, user: str, as_json: bool) -> None:
    from milter.scoring.explain import explain as evidence
    from milter.store.database import Database
    from milter.training.current import current_model
    from milter.training.history import History, points_by_part

    entries = History(settings).entries(ids)
    model = current_model(Database(settings.database), settings)
    for position, entry in enumerate(entries):
        whole = evidence(model, entry.extract, settings.user(user or entry.record.sole_user), settings.user)
        if as_json:
            click.echo(json.dumps(_as_dict(whole, top) | {"id": entry.id, "then": as_dict(entry)}))
            continue
        then, came = entry.record.verdict, datetime.fromtimestamp(entry.time)
        click.echo(
            "\n" * (position > 0) + printable(f"Message {entry.id} from {entry.sender}: {entry.subject}")
        )
        click.echo(
            f"Then ({came:%Y-%m-%d %H:%M}): {styled_verdict(then.kind)}, score {then.score:.2f},"
            f" reason {then.reason}{', rejected' if entry.record.rejected else ''}"
        )
        if parts := points_by_part(then):
            click.echo("  " + ", ".join(f"{part} {points:+.2f}" for part, points in parts.items()))
        _print("Now", whole, top)


def _explain_files(settings: Settings, paths: Sequence[str], top: int, user: str, as_json: bool) -> None:
    from milter.message.extract import extract
    from milter.scoring.explain import explain as evidence
    from milter.store.database import Database
    from milter.training.current import current_model
    from milter.training.files import describe_skipped, messages, no_messages

    complain = Complaints()
    skipped: Counter[str] = Counter()
    found = messages(paths, complain, skipped=skipped)
    model = current_model(Database(settings.database), settings)
    count = 0
    for count, (name, raw) in enumerate(found, 1):
        whole = evidence(
            model,
            extract(raw, settings.subject_tag, settings.authserv_id),
            settings.user(user),
            settings.user,
        )
        if as_json:
            click.echo(json.dumps({"path": name} | _as_dict(whole, top)))
        else:
            click.echo("\n" * (count > 1), nl=False)
            _print(name, whole, top)
    if skipped:
        click.echo(describe_skipped(skipped), err=True)
    complain.finish()
    if not count:
        raise no_messages(paths)


def _as_dict(whole: "Explanation", top: int) -> dict[str, object]:
    verdict = whole.verdict
    strongest = [clue for clue in whole.clues if clue.points > 0][:top]
    strongest += [clue for clue in whole.clues if clue.points < 0][:top]
    return {
        "verdict": verdict.kind,
        "score": verdict.score,
        "probability": verdict.probability,
        "reason": verdict.reason,
        "sentence": whole.sentence,
        "parts": whole.parts,
        "tokens": [clue._asdict() for clue in strongest],
        "remainder": verdict.score - sum(clue.points for clue in strongest),
    }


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
