"""`evaluate`."""

import json
import os
from pathlib import Path

import click

from milter.cli import options
from milter.cli.output import print_table, warn
from milter.config import Sources
from milter.errors import NbmilterError

_FILE = click.Path(path_type=Path, readable=False)


@click.command(epilog="Example: nbmilter evaluate corpus/index --report report.html")
@click.argument("index", type=_FILE, required=False)
@click.option("--scores", type=_FILE, metavar="FILE", help="Write `label points verdict` for each message.")
@click.option("--report", type=_FILE, metavar="FILE", help="Write an HTML page with curves and mistakes.")
@options.as_json
@click.pass_obj
def evaluate(
    sources: Sources, index: Path | None, scores: Path | None, report: Path | None, as_json: bool
) -> None:
    """Measure accuracy by replaying labelled mail.

    From an empty model, each message is scored and then learnt. The mail is the ledger's, or that of an
    INDEX with a line `spam PATH` or `ham PATH` for each message. The live model is left alone.
    """
    from milter.store.database import Database
    from milter.training.evaluation.measures import measure
    from milter.training.evaluation.report import report as page
    from milter.training.evaluation.trials import replay_index, replay_ledger

    settings = sources.load()
    for file in filter(None, (scores, report)):
        _check_output(file, inputs=(index, sources.config_file(), Path(settings.database)))
    trials = replay_index(index, settings) if index else replay_ledger(Database(settings.database), settings)
    measures = measure(trials)
    if scores:
        lines = (f"{'spam' if t.spam else 'ham'} {t.verdict.score!r} {t.verdict.kind}\n" for t in trials)
        scores.write_text("".join(lines))
    if report:
        if not index:
            report.touch(0o600)  # it quotes people's mail
            if report.is_file():
                report.chmod(0o600)  # it may have been there already
        report.write_text(page(str(index or "the ledger"), trials, measures, settings.model), "utf-8")
    if as_json:
        click.echo(json.dumps(measures._asdict()))
    else:
        print_table(("Measure", "Value", "Meaning"), measures.rows())
    if not (measures.spam and measures.ham):
        warn(f"there is no {'ham' if measures.spam else 'spam'} in this mail, so nothing could be flagged")


def _check_output(file: Path, inputs: tuple[Path | None, ...]) -> None:
    """Before the replay, which may take minutes."""
    if file.is_dir() or not os.access(file if file.exists() else file.parent, os.W_OK):
        raise NbmilterError(f"cannot write {file}: name a file in a folder that exists and is writable")
    if file.resolve() in [each.resolve() for each in inputs if each]:
        raise NbmilterError(f"{file} is the index, the config or the database: name another file to write")
