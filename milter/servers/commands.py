"""Running `nbmilter` commands for the daemon, which never writes to the database itself."""

import asyncio
import os
import sys
from asyncio.subprocess import PIPE

from milter.config import Settings, Sources
from milter.errors import NbmilterError, printable


async def run_command(
    sources: Sources, settings: Settings, *arguments: str, stdin: bytes | bytearray = b""
) -> bytes:
    """The command's output. If it fails, `NbmilterError` has its last line; cancelling ends it."""
    # A database URL may hold a password, and arguments are public. -P keeps the working folder off sys.path.
    environment = {**os.environ, "NBMILTER_DB": settings.database}
    options = ("--config", str(sources.config)) if sources.config else ()
    command = (sys.executable, "-P", "-m", "milter", *options, *arguments)
    try:
        process = await asyncio.create_subprocess_exec(
            *command, stdin=PIPE, stdout=PIPE, stderr=PIPE, env=environment
        )
    except OSError as error:
        raise NbmilterError(f"cannot start `nbmilter {arguments[0]}`: {error.strerror}") from None
    try:
        output, complaint = await process.communicate(stdin)
    finally:
        if process.returncode is None:
            process.terminate()
    if process.returncode:
        reason = complaint.decode(errors="replace").strip().rpartition("\n")[2]
        raise NbmilterError(f"`nbmilter {arguments[0]}` failed: {printable(reason) or process.returncode}")
    return output
