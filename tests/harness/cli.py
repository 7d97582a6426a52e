"""Running a command in this process."""

from click.testing import CliRunner

from milter import cli


def run_cli(database, *args, input=None):
    """A later `--db` in `args` wins."""
    arguments = [str(argument) for argument in ("--db", database, *args)]
    return CliRunner().invoke(
        cli.nbmilter, arguments, input=input, catch_exceptions=False, prog_name="nbmilter"
    )
