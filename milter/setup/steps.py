"""A step of setting up. The same record is printed for the admin and applied, so the two cannot differ."""

import os
import shlex
import shutil
import tempfile
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from milter.setup.checks.finding import Finding

CommandLine = tuple[str, ...]


class Write(NamedTuple):
    file: Path
    text: str
    mode: int = 0o644
    group: str | None = None

    def __str__(self) -> str:
        access = f", mode {self.mode:o}, group {self.group}" if self.group else ""
        return f"# The file {self.file}{access}:\n{self.text.rstrip()}\n"

    def make(self) -> None:
        """Whole or not at all, and never readable by more people than `mode` says."""
        file = self.file.resolve()
        if not file.parent.exists():
            file.parent.mkdir(0o700, parents=True)
        descriptor, name = tempfile.mkstemp(dir=file.parent, prefix=".nbmilter-")
        try:
            with os.fdopen(descriptor, "w", encoding="utf-8") as new:
                new.write(self.text)
            if self.group:
                shutil.chown(name, group=self.group)
            Path(name).chmod(self.mode)
            Path(name).replace(file)
        finally:
            Path(name).unlink(missing_ok=True)


class RunCommand(NamedTuple):
    command: CommandLine
    undo: CommandLine = ()  # not needed, and not run, if `file` can simply be put back
    file: Path | None = None  # the one that the command changes

    def __str__(self) -> str:
        return shlex.join(self.command)


class Step(NamedTuple):
    title: str
    changes: Sequence[Write | RunCommand] = ()
    reload: CommandLine = ()  # after the changes, and again after taking them back
    check: Callable[[], Iterable[Finding]] = tuple  # a failure takes every step back
    by_hand: str = ""  # lines for the admin, in a step that `init` does not apply
    obstacle: str = ""  # why no step at all can be applied

    def lines(self) -> str:
        """Not indented: in master.cf, leading space continues a line."""
        parts = [*map(str, self.changes), shlex.join(self.reload), self.by_hand]
        return "\n".join(filter(None, parts)).rstrip()

    def left_to_the_admin(self) -> "Step":
        return Step(self.title, by_hand=self.lines())
