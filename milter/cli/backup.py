"""`backup` and `restore`."""

import sys
from pathlib import Path

import click

from milter.config import Sources
from milter.errors import NbmilterError

file_argument = click.argument("file", type=click.Path(dir_okay=False, readable=False, path_type=Path))


@click.command(epilog="Example: nbmilter backup /var/backups/nbmilter.gz")
@file_argument
@click.pass_obj
def backup(sources: Sources, file: Path) -> None:
    """Copy the ledger and the model to a file.

    This is safe while the daemon and trainers run. The file holds pieces of private mail.
    """
    from milter.store.backup import write_backup
    from milter.store.database import Database

    if str(file) == "-":
        raise click.UsageError("A backup needs a file: it cannot go to standard output.")
    database = Database(sources.load().database)
    if database.path and not database.path.exists():  # an empty backup must not replace a good one
        raise NbmilterError(f"there is no database at {database.name}")
    write_backup(database, file)
    click.echo(f"Backed up {database.name} to {file}.", err=True)


@click.command(epilog="Example: nbmilter --db postgresql://db.example.org/nbmilter restore nbmilter.gz")
@file_argument
@click.option("--yes", "-y", is_flag=True, help="Do not ask first. Only a terminal is ever asked.")
@click.pass_obj
def restore(sources: Sources, file: Path, yes: bool) -> None:
    """Replace the database's content with a backup.

    The backup may come from SQLite or PostgreSQL. A running daemon follows within two seconds.
    """
    from milter.store.backup import restore_backup, verify_backup
    from milter.store.database import DamagedDatabase, Database

    database = Database(sources.load().database)
    verify_backup(file)
    if not yes and sys.stdin and sys.stdin.isatty():
        click.confirm(f"Replace all that {database.name} holds?", abort=True, err=True)
    try:
        database.check_integrity()
    except DamagedDatabase:
        for damaged in filter(Path.exists, database.files()):
            damaged.rename(f"{damaged}.damaged")
        click.echo(f"The damaged database is kept as {database.name}.damaged.", err=True)
    restore_backup(database, file)
    click.echo(f"Restored {file} to {database.name}.", err=True)
