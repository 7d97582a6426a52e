"""What commands share in talking to people. Data goes to standard output, messages to standard error."""

from collections.abc import Sequence

import click

from milter.errors import printable


def warn(problem: str) -> None:
    click.echo(f"{click.style('nbmilter:', fg='red')} {printable(problem)}", err=True)


def styled_verdict(kind: str, width: int = 0) -> str:
    return click.style(kind.ljust(width), fg={"spam": "red", "ham": "green"}.get(kind, "yellow"))


class Complaints:
    """Reports each problem that the command can go on from, and fails at the end if there was one."""

    def __init__(self) -> None:
        self.any = False

    def __call__(self, problem: str) -> None:
        warn(problem)
        self.any = True

    def finish(self) -> None:
        if self.any:
            raise click.exceptions.Exit(1)


def print_table(heading: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    """Numbers go to the right of their column, text to the left."""
    cells = [
        [f"{cell:,}" if isinstance(cell, int) else printable(str(cell)) for cell in row]
        for row in (heading, *rows)
    ]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    sides = [">" if isinstance(cell, int) else "<" for cell in (rows[0] if rows else heading)]
    for number, row in enumerate(cells):
        line = "  ".join(
            f"{cell:{side}{width}}" for cell, side, width in zip(row, sides, widths, strict=True)
        )
        click.secho(line.rstrip(), bold=number == 0)


def shortened(text: str, width: int) -> str:
    return text if len(text) <= width else text[: width - 1] + "…"
