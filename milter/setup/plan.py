"""The steps from a config to filtered mail, fitted to this host. Planning changes nothing.

They are in an order that loses no mail: nothing is sent to a server before that server has passed its check.
"""

import os
import shlex
import socket
from collections.abc import Iterator
from pathlib import Path

from milter.config import SYSTEM_CONFIG, Settings, Sources, user_config
from milter.errors import NbmilterError
from milter.imap.connection import read_password
from milter.setup import master_login
from milter.setup.checks.finding import Finding
from milter.setup.checks.installation import check_database, check_listeners, check_permissions
from milter.setup.delivery_steps import delivery_steps
from milter.setup.dovecot import Dovecot, installed_version, read_dovecot
from milter.setup.dovecot_steps import dovecot_step
from milter.setup.draft import Draft
from milter.setup.journal import BACKUPS, Journal
from milter.setup.postfix import usable_postfix
from milter.setup.postfix_steps import filter_step
from milter.setup.programs import is_active, is_enabled
from milter.setup.setups import SETUPS
from milter.setup.steps import RunCommand, Step
from milter.snippets import snippet

TRIAL_HEADERS = {"X-Spam": "X-Nbmilter", "x-spam": "x-nbmilter"}


def plan_for_draft(draft: Draft) -> list[Step]:
    settings = draft.settings()
    if draft.file == SYSTEM_CONFIG and draft.file.exists() and Journal(BACKUPS).entries:
        # Postfix takes no mail while it calls a listener that the config no longer has.
        in_use = {
            listener.listen
            for name, listener in Sources(draft.file).load().listeners.items()
            if name != "metrics"
        }
        if in_use != {listener.listen for listener in settings.listeners.values()}:
            raise NbmilterError("another set-up is applied: run `nbmilter init --undo` first")
    return _plan(draft.file, settings, draft.setup, draft.password)


def plan_for_config(file: Path, setup: str | None) -> list[Step]:
    settings = Sources(file).load()
    master = master_login.account_in(settings)
    return _plan(file, settings, _setup_of(settings, setup), read_password(master) if master else "")


def _setup_of(settings: Settings, named: str | None) -> str:
    """The set-up that a config is for."""
    tables = settings.listeners.keys() - {"metrics"}
    fitting = [name for name, setup in SETUPS.items() if setup.listeners.keys() <= tables and setup.listeners]
    if named and named not in fitting:
        raise NbmilterError(f"the config has no listener for --setup {named}; use --force to replace it")
    if named or tables in ({"milter"}, {"lmtp"}):
        return named or fitting[0]
    raise NbmilterError(
        f"say which set-up the config is for, with --setup: {', '.join(fitting) or 'none fits'}"
    )


def _plan(config: Path, settings: Settings, setup: str, master_password: str) -> list[Step]:
    nbmilter = "nbmilter"
    if config not in (SYSTEM_CONFIG, user_config()):
        nbmilter += f" --config {shlex.quote(str(config))}"
    learn = (
        f"{nbmilter} retrain" if settings.imap else f"{nbmilter} learn spam PATH\n{nbmilter} learn ham PATH"
    )
    learning = Step("Learn from the mail that is sorted already", by_hand=learn)
    checking = Step("Check it all", by_hand=f"{nbmilter} doctor")

    if not SETUPS[setup].listeners:
        title = "Move new spam to Junk as it comes, and learn from your own moves"
        obstacle = "with only a mailbox, there is nothing to apply"
        sorting = Step(title, by_hand=f"{nbmilter} sort --watch", obstacle=obstacle)
        return [learning, sorting, checking]
    if config == SYSTEM_CONFIG:
        starting = _daemon_step(settings)
        checking = Step(
            "Check it all, with a test spam for one user", by_hand="nbmilter doctor --send-test USER"
        )
        if settings.imap and not is_enabled("nbmilter-retrain.timer"):
            learning = Step("Learn from the folders, now and as mail is moved", _enable("nbmilter-watch"))
    else:
        starting = Step("Start it", by_hand=f"{nbmilter} serve")
    return [starting, *_server_steps(settings, setup, master_password), learning, checking]


def _daemon_step(settings: Settings) -> Step:
    def check() -> Iterator[Finding]:
        yield from check_permissions(settings, SYSTEM_CONFIG)
        yield from check_database(settings)
        yield from check_listeners(settings)

    return Step("Start the filter", _enable("nbmilter"), check=check, obstacle=_taken_port(settings))


def _enable(unit: str) -> list[RunCommand]:
    undo = ("systemctl", "stop", unit) if is_enabled(unit) else ("systemctl", "disable", "--now", unit)
    return [RunCommand(("systemctl", "enable", "--now", unit), () if is_active(unit) else undo)]


def _taken_port(settings: Settings) -> str:
    if is_active("nbmilter.service", "nbmilter.socket"):
        return ""
    for listener in settings.listeners.values():
        address = listener.listen
        try:
            if not address.path:
                family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
                socket.create_server((address.host, address.port), family=family).close()
        except OSError as error:
            return f"nbmilter cannot listen on {address}: {os.strerror(error.errno or 0)}"
    return ""


def _server_steps(settings: Settings, setup: str, master_password: str) -> Iterator[Step]:
    postfix = None if setup in ("exim", "sendmail") else usable_postfix()
    try:
        dovecot, unreadable = read_dovecot() or Dovecot(), ""
    except NbmilterError as error:
        dovecot, unreadable = Dovecot(installed_version()), str(error)
    if step := dovecot_step(dovecot, postfix, settings, master_password):
        yield step._replace(obstacle=unreadable or step.obstacle)

    if setup == "exim":
        yield Step("Add this to the main section of Exim's config", by_hand=snippet("exim-main.conf"))
        title = "Add this to its DATA ACL, before the final `accept`, and restart Exim"
        yield Step(title, by_hand=snippet("exim-acl.conf", TRIAL_HEADERS if settings.trial else None))
    elif setup == "sendmail":
        title = "Put this in sendmail.mc in place of the MTA's DAEMON_OPTIONS, and rebuild"
        yield Step(title, by_hand=snippet("sendmail.mc"))
    elif setup == "lmtp":
        yield from delivery_steps(postfix, dovecot, settings.lmtp)
    else:
        yield filter_step(postfix, setup, settings)
        if not settings.trial:
            yield from delivery_steps(postfix, dovecot, None)
