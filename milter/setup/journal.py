"""Making changes so that they can be taken back, even after a crash.

The way back is on disk before each change is made, with a copy of the file that is to change. A file
that nobody has edited since gets its old bytes back. One that has been edited keeps those edits, where a
command can undo ours alone; otherwise the edited file is kept beside the copies. No copy is ever deleted.
"""

import hashlib
import os
import shutil
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import msgspec

from milter.errors import NbmilterError
from milter.setup.programs import run
from milter.setup.steps import CommandLine, RunCommand, Write

BACKUPS = Path("/var/backups/nbmilter")


class WayBack(msgspec.Struct):
    command: CommandLine = ()
    is_reload: bool = False  # then a failure stops nothing, since the server may be down or gone
    file: str = ""
    copy: str = ""  # "" if there was no such file
    left_as: str = ""  # the file's digest after the change


class Journal:
    def __init__(self, folder: Path) -> None:
        self.folder, self._file = folder, folder / "journal.json"
        try:
            self.entries = msgspec.json.decode(self._file.read_bytes(), type=list[WayBack])
        except FileNotFoundError:
            self.entries = []
        except msgspec.DecodeError:
            raise NbmilterError(f"{self._file} is damaged: put back the copies beside it by hand") from None

    def reload_on_the_way_back(self, command: CommandLine) -> None:
        self._add(WayBack(command, is_reload=True))

    def make(self, change: Write | RunCommand) -> None:
        way_back = WayBack(change.undo if isinstance(change, RunCommand) else ())
        if change.file:
            way_back.file, way_back.copy = str(change.file.resolve()), self._keep_copy(change.file)
        self._add(way_back)
        try:
            if isinstance(change, RunCommand):
                run(*change.command)
            else:
                change.make()
        finally:
            way_back.left_as = _digest(change.file) if change.file else ""
            self._save()

    def forget(self, start: int, end: int) -> None:
        """Make these entries' changes permanent."""
        del self.entries[start:end]
        self._save()

    def take_back(self, warn: Callable[[str], None], down_to: int = 0) -> None:
        """Newest first. After a failure the rest stay in the journal, for another try."""
        while len(self.entries) > down_to:
            way_back = self.entries[-1]
            try:
                self._follow(way_back, warn)
            except NbmilterError as error:
                if not way_back.is_reload:
                    raise NbmilterError(f"{error}; mend that, and run `nbmilter init --undo`") from None
                warn(str(error))
            self.entries.pop()
            self._save()

    def _follow(self, way_back: WayBack, warn: Callable[[str], None]) -> None:
        if not way_back.file:
            if way_back.command:
                run(*way_back.command)
            return
        file = Path(way_back.file)
        if not file.exists():  # never made, or gone with its package
            return
        if _digest(file) != way_back.left_as:
            if way_back.command:
                run(*way_back.command)
                return
            warn(f"{file} has changed since `init` wrote it; it is kept as {self._keep_copy(file)}")
        if way_back.copy:
            _copy_with_owner(Path(way_back.copy), restored := file.with_name(f".nbmilter-{file.name}~"))
            restored.replace(file)
        else:
            file.unlink()

    def _keep_copy(self, file: Path) -> str:
        if not file.exists():
            return ""
        self.folder.mkdir(0o700, parents=True, exist_ok=True)
        descriptor, copy = tempfile.mkstemp(dir=self.folder, prefix=f"{file.name}.{time.strftime('%F.%T')}.")
        os.close(descriptor)
        _copy_with_owner(file, Path(copy))
        return copy

    def _add(self, way_back: WayBack) -> None:
        self.entries.append(way_back)
        self._save()

    def _save(self) -> None:
        Write(self._file, msgspec.json.format(msgspec.json.encode(self.entries)).decode(), 0o600).make()


def _copy_with_owner(source: Path, target: Path) -> None:
    target.touch(0o600)
    os.chown(target, source.stat().st_uid, source.stat().st_gid)
    shutil.copy2(source, target)


def _digest(file: Path) -> str:
    return hashlib.sha256(file.read_bytes()).hexdigest() if file.exists() else ""
