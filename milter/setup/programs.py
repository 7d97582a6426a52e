"""Running the host's own tools. A failure is an `NbmilterError` that quotes the tool's last words."""

import os
import shlex
import shutil
import subprocess
import time
from pathlib import Path

from milter.errors import NbmilterError, printable

SECONDS = 150  # longer than systemd waits for a unit to stop and start


def find(program: str) -> str | None:
    """Servers' tools are in sbin, which is not on everyone's PATH."""
    return shutil.which(program, path=f"{os.environ.get('PATH', os.defpath)}:/usr/sbin:/usr/local/sbin")


def run(*command: str) -> str:
    """The command's output."""
    if not (program := find(command[0])):
        raise NbmilterError(f"{command[0]} is not installed")
    try:
        result = subprocess.run(
            [program, *command[1:]],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            timeout=SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise NbmilterError(f"`{shlex.join(command)}` took over {SECONDS} seconds") from None
    if result.returncode:
        last_words = " ".join(result.stderr.splitlines()[-2:]) or f"exit status {result.returncode}"
        raise NbmilterError(printable(f"`{shlex.join(command)}` failed: {last_words}"))
    return result.stdout


def succeeds(*command: str) -> bool:
    try:
        run(*command)
    except NbmilterError:
        return False
    return True


def has_systemd() -> bool:
    return Path("/run/systemd/system").is_dir()


def is_active(*units: str) -> bool:
    """Whether any of them is running."""
    return has_systemd() and succeeds("systemctl", "is-active", "--quiet", *units)


def seconds_active(unit: str) -> float:
    microseconds = run("systemctl", "show", "--value", "--property=ActiveEnterTimestampMonotonic", unit)
    return time.monotonic() - int(microseconds) / 1e6


def is_enabled(unit: str) -> bool:
    return has_systemd() and succeeds("systemctl", "is-enabled", "--quiet", unit)
