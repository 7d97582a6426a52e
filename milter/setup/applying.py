"""`init --apply` and `init --undo`: every step is applied and passes its check, or none stays."""

import os
import signal
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from milter.config import SYSTEM_CONFIG, Sources
from milter.errors import NbmilterError, describe
from milter.setup.checks.mail_path import calling_services, delivers_through
from milter.setup.draft import make_system_folder
from milter.setup.journal import BACKUPS, Journal
from milter.setup.postfix import usable_postfix
from milter.setup.programs import has_systemd, run, succeeds
from milter.setup.steps import Step, Write

Say = Callable[[str], None]


def obstacles(config: Path, steps: Sequence[Step]) -> list[str]:
    """Why the steps cannot be applied. Finding out changes nothing."""
    if os.geteuid() != 0 or config != SYSTEM_CONFIG:
        return [f"only root can apply the steps, and only for {SYSTEM_CONFIG}"]
    if not has_systemd():
        return ["systemd is not running"]
    if not succeeds("systemctl", "cat", "nbmilter.service"):
        return ["the units are not installed: install the package, or run `make install`"]
    return list(dict.fromkeys(step.obstacle for step in steps if step.obstacle))


def apply(files: Sequence[Write], steps: Sequence[Step], say: Say) -> None:
    """`files` are nbmilter's own: a failure takes them back too, but a later `undo` leaves them."""
    _on_stop_signals(_interrupt)
    journal = Journal(BACKUPS)
    start = len(journal.entries)
    try:
        make_system_folder()
        _apply(Step("", files, reload=("systemctl", "try-restart", "nbmilter*.service")), journal)
        files_end = len(journal.entries)
        for step in steps:
            if not step.by_hand:
                _apply(step, journal)
                say(f"ok   {step.title}")
    except BaseException as error:
        _on_stop_signals(_carry_on)
        warnings: list[str] = []  # said afterwards, since the terminal may be gone
        journal.take_back(warnings.append, down_to=start)
        for warning in warnings:
            say(warning)
        if isinstance(error, NbmilterError | OSError | KeyboardInterrupt):
            cause = describe(error) if isinstance(error, Exception) else "interrupted"
            raise NbmilterError(f"{cause}. Every change has been taken back") from None
        raise
    journal.forget(start, files_end)


def _on_stop_signals(handler: Callable[..., None]) -> None:
    for stop in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):  # the last is a lost ssh connection
        signal.signal(stop, handler)


def _interrupt(*_: object) -> None:
    _on_stop_signals(_carry_on)
    raise KeyboardInterrupt


def _carry_on(*_: object) -> None:
    """A second signal must not cut the way back short."""


def _apply(step: Step, journal: Journal) -> None:
    if step.reload:
        journal.reload_on_the_way_back(step.reload)
    for change in step.changes:
        journal.make(change)
    if step.reload:
        run(*step.reload)
    for finding in step.check():
        if finding.grade == "FAIL":
            raise NbmilterError(f"the check of {finding.subject} failed: {finding.text}")


def undo(say: Say) -> bool:
    """Whether there was anything to take back."""
    if os.geteuid() != 0:
        raise NbmilterError("only root can take the steps back")
    journal = Journal(BACKUPS)
    was_applied = bool(journal.entries)
    journal.take_back(say)
    if _postfix_calls_nbmilter():
        say("Postfix still calls nbmilter, by lines that `init` did not write. It takes no mail without it.")
    return was_applied


def _postfix_calls_nbmilter() -> bool:
    with suppress(NbmilterError):  # there is no config
        settings, postfix = Sources(SYSTEM_CONFIG).load(), usable_postfix()
        return bool(postfix and (calling_services(postfix, settings) or delivers_through(postfix, settings)))
    return False
