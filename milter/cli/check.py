"""`check`."""

import json
import sys
from collections import Counter
from collections.abc import Sequence

import click

from milter.cli import options
from milter.cli.output import Complaints, styled_verdict
from milter.config import Sources
from milter.errors import printable
from milter.scoring.verdict import Verdict


@click.command(epilog="Example: nbmilter check --json ~/Maildir")
@options.paths
@options.recipient
@options.as_json
@click.pass_obj
def check(sources: Sources, paths: Sequence[str], user: str, as_json: bool) -> None:
    """Print each message's verdict, score and probability.

    A PATH is a message file, an mbox, a Maildir, a folder of such files, or - for standard input.
    The exit status says whether all could be read, not what the verdicts were.
    """
    from milter.progress import progress
    from milter.scoring.judge import judge_many
    from milter.store.database import Database
    from milter.training.current import current_model
    from milter.training.files import NamedMessage, batches, describe_skipped, messages, no_messages
    from milter.training.parallel import parallel_map

    settings, complain = sources.load(), Complaints()
    skipped: Counter[str] = Counter()
    found = messages(paths, complain, skipped=skipped)
    model = current_model(Database(settings.database), settings)
    line = _json_line if as_json else _plain_line

    def lines(batch: list[NamedMessage]) -> list[str]:
        verdicts = judge_many(model, [raw for _, raw in batch], settings, user)
        return [line(name, verdict) for (name, _), verdict in zip(batch, verdicts, strict=True)]

    checked = 0
    with progress("Checking") as advance:
        for done in parallel_map(lines, batches(found)):
            click.echo("\n".join(done))
            checked += len(done)
            if not sys.stdout.isatty():  # on a terminal the lines themselves show progress
                advance(len(done))
    if skipped:
        click.echo(describe_skipped(skipped), err=True)
    complain.finish()
    if not checked:
        raise no_messages(paths)


def _json_line(name: str, verdict: Verdict) -> str:
    return json.dumps(
        {
            "path": name,
            "verdict": verdict.kind,
            "score": verdict.score,
            "probability": verdict.probability,
            "reason": verdict.reason,
        }
    )


def _plain_line(name: str, verdict: Verdict) -> str:
    kind = styled_verdict(verdict.kind, width=9)
    return f"{kind} {verdict.shown_score:6.1f}  {verdict.probability:.4f}  {printable(name)}"
