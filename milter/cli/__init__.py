"""The command line. A command imports what it needs when it runs, so that help is instant."""

import io
import sys
from importlib import import_module
from pathlib import Path
from typing import Any

import click

from milter import __version__
from milter.cli.output import warn
from milter.config import Sources
from milter.errors import NbmilterError

# Section -> command -> the module in this package that defines it.
SECTIONS = {
    "Set up": {"demo": "demo", "init": "init", "doctor": "doctor", "status": "status"},
    "Filter mail": {
        "serve": "serve",
        "filter": "filter",
        "sort": "sort",
        "check": "check",
        "explain": "explain",
    },
    "See what it did": {"history": "history", "report": "report", "console": "console"},
    "Teach": {
        "retrain": "retrain",
        "learn": "learn",
        "forget": "learn",
        "labels": "undo",
        "undo": "undo",
        "rebuild": "learn",
    },
    "Decide by sender": {"allow": "rules", "block": "rules", "rules": "rules"},
    "Measure": {"evaluate": "evaluate", "tune": "tune"},
    "Keep": {"backup": "backup", "restore": "backup"},
}
MODULES = {name: module for section in SECTIONS.values() for name, module in section.items()}

EPILOG = """\b
Examples:
  nbmilter init
  nbmilter learn spam ~/Maildir/.Junk
  nbmilter explain message.eml

Exit status: 0 done, 1 failed, 2 wrong usage.
"""


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in MODULES:
            return None
        command: click.Command = getattr(import_module(f"milter.cli.{MODULES[cmd_name]}"), cmd_name)
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, MODULES))
        for title, names in SECTIONS.items():
            commands = ((name, self.get_command(ctx, name)) for name in names)
            with formatter.section(title):
                formatter.write_dl(
                    [(name.ljust(width), c.get_short_help_str(66)) for name, c in commands if c]
                )

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except NbmilterError as error:
            warn(str(error))
        except BrokenPipeError:
            raise  # click ends quietly
        except OSError as error:
            warn(f"{error.filename}: {error.strerror}" if error.filename else str(error))
        raise click.exceptions.Exit(1)


@click.group(cls=Commands, epilog=EPILOG, context_settings={"help_option_names": ["-h", "--help"]})
@click.option(
    "--config",
    type=click.Path(path_type=Path, readable=False),
    envvar="NBMILTER_CONFIG",
    metavar="FILE",
    help="The config (NBMILTER_CONFIG). Default: config.toml in ~/.config/nbmilter, then in /etc/nbmilter.",
)
@click.option(
    "--db",
    envvar="NBMILTER_DB",
    metavar="PATH_OR_URL",
    help="The database, if not the config's (NBMILTER_DB).",
)
@click.version_option(__version__, message="%(prog)s %(version)s")
@click.pass_context
def nbmilter(ctx: click.Context, config: Path | None, db: str | None) -> None:
    """A Naive Bayes mail filter that learns from the folders people sort their mail into."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # mail has characters that a terminal may lack
        sys.stdout.reconfigure(errors="backslashreplace")
    ctx.obj = Sources(config, db)
