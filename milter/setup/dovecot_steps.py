"""nbmilter's own files in Dovecot's config: the rule that files spam, LMTP, and the master login."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from milter.config import Settings
from milter.errors import NbmilterError
from milter.setup import master_login
from milter.setup.checks.finding import Finding
from milter.setup.checks.mail_path import check_sieve
from milter.setup.delivery_steps import PEOPLE_ONLY
from milter.setup.dovecot import Dovecot, JunkFolder
from milter.setup.postfix import Postfix
from milter.setup.programs import find, run
from milter.setup.steps import Run, Step, Write
from milter.snippets import snippet

HEADING = "# `nbmilter init --apply` writes this file anew, and `nbmilter init --undo` removes it.\n"
STOCK_SCRIPT, STOCK_MASTERS = "/etc/dovecot/spam.sieve", "/etc/dovecot/masters"  # in the snippets


def dovecot_step(dovecot: Dovecot, postfix: Postfix | None, settings: Settings, password: str) -> Step | None:
    """`password` is the master login's. None if Dovecot needs no change."""
    files_spam = bool(settings.listeners) and not settings.trial
    master = master_login.account_in(settings)
    protocol = "lda" if postfix and postfix.delivery().agent == "lda" else "lmtp"
    needs_lmtp = bool(settings.lmtp) or (files_spam and protocol == "lmtp")
    purposes: list[str] = []
    parts: list[str] = []
    changes: list[Write | Run] = []

    if needs_lmtp:
        parts += _lmtp(dovecot, postfix, settings)
    if settings.lmtp:
        purposes.append("take mail from nbmilter")
    if files_spam:
        junk = dovecot.junk_folder(next((account.spam[0] for account in settings.imap if account.spam), ""))
        purposes.append(f"file spam into {junk}")
        script = dovecot.file.with_name("nbmilter.sieve")
        parts += _sieve(dovecot, script, protocol, junk)
        changes.append(Write(script, snippet("spam.sieve", {"Junk": junk})))
    if master:
        purposes.append("let the trainer read every user's folders")
        masters = dovecot.file.with_name("nbmilter.passwd")
        parts.append(dovecot.snippet("master", {STOCK_MASTERS: masters}))
        group = dovecot.get("default_internal_group") or "dovecot"
        changes.append(Write(masters, master_login.passwd_line(master, password), 0o640, group))
    if not purposes:
        return None

    changes += _own_file(dovecot, HEADING + "".join(parts))
    changes.append(Run(("doveconf", "-n")))  # it fails if Dovecot would refuse the config
    if files_spam:  # at delivery, Dovecot may not write here
        changes.append(Run(("sievec", str(script)), file=script.with_suffix(".svbin")))

    def check() -> Iterator[Finding]:
        if files_spam:
            yield from check_sieve(protocol)
        if master:
            yield from master_login.try_login(master)

    step = Step(f"Have Dovecot {', and '.join(purposes)}", changes, ("doveadm", "reload"), check)
    if not dovecot.settings:
        version = "{}.{}".format(*dovecot.version)
        return step._replace(title=f"{step.title}. These lines are for {version}").left_to_the_admin()
    return step._replace(obstacle=_obstacle(dovecot, needs_lmtp=needs_lmtp, needs_sieve=files_spam))


def _lmtp(dovecot: Dovecot, postfix: Postfix | None, settings: Settings) -> Iterator[str]:
    if lmtp := settings.lmtp:
        yield dovecot.snippet("lmtp", {"127.0.0.1": lmtp.relay.host, "2424": lmtp.relay.port})
    if not postfix:
        if not dovecot.settings:
            yield dovecot.snippet("delivery")
            yield "# For system users only:\n" + dovecot.snippet("system-users")
        return
    agent, parameter, value = postfix.delivery()
    if agent == "lmtp" and not value.startswith(PEOPLE_ONLY):
        return  # the admin's own way to Dovecot works, and is left as it is
    if not lmtp:
        yield dovecot.snippet("delivery", {"/var/spool/postfix": postfix.values["queue_directory"]})
    # Debian's config for 2.4 drops the domain. The admin may rely on that, or have a format of their own.
    keeps_format = postfix.values["transport_maps"] or dovecot.get("auth_username_format")
    if dovecot.has_system_users():
        yield dovecot.snippet("system-users")
    elif parameter == "virtual_transport" and dovecot.has_new_syntax and not keeps_format:
        yield dovecot.snippet("virtual-users")


def _sieve(dovecot: Dovecot, script: Path, protocol: str, junk: JunkFolder) -> Iterator[str]:
    changes = {STOCK_SCRIPT: script, "sieve_before": dovecot.sieve_slot(script), "lmtp": protocol}
    yield dovecot.snippet("sieve", changes)
    if junk.namespace:  # people need the folder before the first spam is caught, to move spam into
        yield dovecot.snippet("junk", {"namespace inbox": junk.namespace, '"Junk"': f'"{junk.name}"'})


def _own_file(dovecot: Dovecot, text: str) -> list[Write | Run]:
    """In conf.d, if the config reads that. Otherwise the config gets a line that includes the file."""
    config = "!include conf.d/*.conf"
    with suppress(OSError):
        config = dovecot.file.read_text(errors="replace")
    if re.search(r"(?m)^\s*!include(_try)?\s+\S*conf\.d/\*\.conf", config):
        return [Write(dovecot.file.parent / "conf.d/99-nbmilter.conf", text)]
    own = Write(dovecot.file.with_name("nbmilter.conf"), text)
    if (line := f"!include_try {own.file.name}") in config:
        return [own]
    edit = ("sed", "--in-place", "--follow-symlinks")
    add, remove = (*edit, f"$a {line}", str(dovecot.file)), (*edit, f"/^{line}$/d", str(dovecot.file))
    return [own, Run(add, remove, dovecot.file)]


def _obstacle(dovecot: Dovecot, needs_lmtp: bool, needs_sieve: bool) -> str:
    missing = ["dovecot-lmtpd"] if needs_lmtp and not dovecot.lists("protocols", "lmtp") else []
    missing += ["dovecot-sieve"] if needs_sieve and not find("sievec") else []
    if missing:
        return f"Dovecot lacks a part: run `apt install {' '.join(missing)}`"
    try:
        run("doveadm", "service", "status", "auth")
    except NbmilterError as error:
        return f"Dovecot must be running ({error})"
    return ""
