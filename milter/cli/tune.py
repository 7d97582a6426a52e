"""`tune`."""

import json
import os
import shutil
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
import msgspec

from milter.cli import options
from milter.cli.output import print_table
from milter.config import ModelSettings, Sources
from milter.errors import NbmilterError

if TYPE_CHECKING:
    from milter.training.evaluation.tuning import Candidate, Tuning


@click.command(epilog="Example: nbmilter tune --apply")
@click.option("--apply", is_flag=True, help="Write the choice into the config, and rebuild the model.")
@options.as_json
@click.pass_obj
def tune(sources: Sources, apply: bool, as_json: bool) -> None:
    """Compare the variants and alphas by cross-validation on the ledger.

    The current settings are kept unless the best ones beat them in most of the five folds.
    """
    from milter.store.database import Database
    from milter.training.evaluation.tuning import tune as compare
    from milter.training.trainer import Trainer

    settings = sources.load()
    file = _editable(sources.config_file()) if apply else None
    database = Database(settings.database)
    tuning = compare(database, settings.model)
    if as_json:
        rows = [_row(candidate, tuning) for candidate in tuning.ranking]
        click.echo(json.dumps({"candidates": rows, "choice": _row(tuning.choice, tuning)}))
    else:
        _print(tuning)
    chosen = tuning.choice.settings
    named = f'variant = "{chosen.variant}", alpha = {chosen.alpha:g}'
    if tuning.choice is tuning.current:
        click.echo(f"Keeping {named}: nothing is clearly better.", err=True)
    elif not file:
        click.echo(f"The best is {named}. `nbmilter tune --apply` switches to it.", err=True)
    else:
        # The model comes first, so that whoever reads the new config finds one that matches.
        Trainer(database, msgspec.structs.replace(settings, model=chosen)).update(rebuild=True)
        write_choice(file, chosen)
        click.echo(f"Rebuilt with {named}, and wrote that to {file}. Reload the service to use it.", err=True)


def _row(candidate: "Candidate", tuning: "Tuning") -> dict[str, Any]:
    return {
        "variant": candidate.settings.variant,
        "alpha": candidate.settings.alpha,
        **{name: candidate.mean(name) for name in ("one_minus_roca_percent", "log_loss")},
        **{name: candidate.total(name) for name in ("ham_lost", "spam_missed")},
        "current": candidate is tuning.current,
    }


def _print(tuning: "Tuning") -> None:
    rows = []
    for candidate in tuning.ranking:
        variant, alpha, roca, log_loss, lost, missed, current = _row(candidate, tuning).values()
        note = "current" if current else "chosen" if candidate is tuning.choice else ""
        rows.append((variant, f"{alpha:g}", f"{roca:.4f}", f"{log_loss:.4f}", lost, missed, note))
    print_table(("Variant", "Alpha", "1-ROCA%", "Log loss", "Ham lost", "Spam missed", ""), rows)


def _editable(file: Path | None) -> Path:
    if not file:
        raise NbmilterError(
            "there is no config for --apply to write to: run `nbmilter init` or give --config"
        )
    file = file.resolve()
    if not (file.is_file() and os.access(file, os.W_OK) and os.access(file.parent, os.W_OK)):
        raise NbmilterError(f"cannot change {file}: run this as a user who may write it and its folder")
    return file


def write_choice(file: Path, chosen: ModelSettings) -> None:
    """Replace the config in one step, keeping its comments, its owner and its mode."""
    import tomlkit

    def key(table: Any, name: str) -> str:  # keys may be in any letter case
        return next((written for written in table if written.lower() == name), name)

    config = tomlkit.parse(file.read_text("utf-8-sig"))
    model = config.setdefault(key(config, "model"), tomlkit.table())
    model[key(model, "variant")] = chosen.variant
    model[key(model, "alpha")] = chosen.alpha
    with tempfile.TemporaryDirectory(dir=file.parent) as folder:
        draft, old = Path(folder, file.name), file.stat()
        draft.write_text(tomlkit.dumps(config), "utf-8")
        shutil.copymode(file, draft)
        os.chown(draft, old.st_uid, old.st_gid)
        draft.replace(file)
