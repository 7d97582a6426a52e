"""nbmilter's own files in Dovecot's config: the rule that files spam, and the master login."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from milter.config import Settings
from milter.errors import NbmilterError
from milter.setup import master_login
from milter.setup.checks.finding import Finding
from milter.setup.checks.mail_path import check_sieve
from milter.setup.dovecot import Dovecot, JunkFolder
from milter.setup.postfix import Postfix
from milter.setup.programs import find, run
from milter.setup.steps import RunCommand, Step, Write
from milter.snippets import snippet

RELOAD = ("doveadm", "reload")
HEADING = "# `nbmilter init --apply` writes this file anew, and `nbmilter init --undo` removes it.\n"
STOCK_SCRIPT, STOCK_MASTERS = "/etc/dovecot/spam.sieve", "/etc/dovecot/masters"  # in the snippets


def dovecot_step(dovecot: Dovecot, postfix: Postfix | None, settings: Settings, password: str) -> Step | None:
    """`password` is the master login's. None if Dovecot needs no change."""
    files_spam = not settings.trial
    master = master_login.account_in(settings)
    protocols = ["lmtp"] if postfix and postfix.delivery().agent != "lda" else ["lmtp", "lda"]
    script = dovecot.file.with_name("nbmilter.sieve")
    purposes: list[str] = []
    parts: list[str] = []
    changes: list[Write | RunCommand] = []

    if files_spam:
        junk = dovecot.junk_folder(next((account.spam[0] for account in settings.imap if account.spam), ""))
        purposes.append(f"file spam into {junk}")
        parts += _sieve(dovecot, script, protocols, junk)
        changes.append(Write(script, snippet("spam.sieve", {"Junk": junk})))
    if master:
        purposes.append("let the trainer read every user's folders")
        masters = dovecot.file.with_name("nbmilter.passwd")
        parts.append(dovecot.snippet("master", {STOCK_MASTERS: masters}))
        group = dovecot.get("default_internal_group") or "dovecot"
        changes.append(Write(masters, master_login.passwd_line(master, password), 0o640, group))
    if not purposes:
        return None

    changes += own_file(dovecot, "nbmilter", "".join(parts))
    if files_spam:  # at delivery, Dovecot may not write here
        changes.append(RunCommand(("sievec", str(script)), file=script.with_suffix(".svbin")))

    def check() -> Iterator[Finding]:
        for protocol in protocols if files_spam else ():
            yield from check_sieve(protocol)
        if master:
            yield from master_login.try_login(master)

    step = Step(f"Have Dovecot {', and '.join(purposes)}", changes, RELOAD, check)
    if not dovecot.settings:
        version = "{}.{}".format(*dovecot.version)
        return step._replace(title=f"{step.title}. These lines are for {version}").left_to_the_admin()
    if files_spam and not find("sievec"):
        return step._replace(obstacle="Dovecot has no Sieve: run `apt install dovecot-sieve`")
    return step._replace(obstacle=stopped())


def _sieve(dovecot: Dovecot, script: Path, protocols: list[str], junk: JunkFolder) -> Iterator[str]:
    for protocol in protocols:  # the script's lines come twice then, and Dovecot merges them
        changes = {STOCK_SCRIPT: script, "sieve_before": dovecot.sieve_slot(script), "lmtp": protocol}
        yield dovecot.snippet("sieve", changes)
    if junk.namespace:  # people need the folder before the first spam is caught, to move spam into
        yield dovecot.snippet("junk", {"namespace inbox": junk.namespace, '"Junk"': f'"{junk.name}"'})


def own_file(dovecot: Dovecot, name: str, lines: str) -> list[Write | RunCommand]:
    """In conf.d, if the config reads that. Otherwise the config gets a line that includes the file."""
    verify = RunCommand(("doveconf", "-n"))  # it fails if Dovecot would refuse the config
    config = "!include conf.d/*.conf"
    with suppress(OSError):
        config = dovecot.file.read_text(errors="replace")
    if re.search(r"(?m)^\s*!include(_try)?\s+\S*conf\.d/\*\.conf", config):
        return [Write(dovecot.file.parent / f"conf.d/99-{name}.conf", HEADING + lines), verify]
    own = Write(dovecot.file.with_name(f"{name}.conf"), HEADING + lines)
    if (line := f"!include_try {own.file.name}") in config:
        return [own, verify]
    edit = ("sed", "--in-place", "--follow-symlinks")
    add, remove = (*edit, f"$a {line}", str(dovecot.file)), (*edit, f"/^{line}$/d", str(dovecot.file))
    return [own, RunCommand(add, remove, dovecot.file), verify]


def stopped() -> str:
    """Why Dovecot could not be reloaded, or nothing."""
    try:
        run("doveadm", "service", "status", "auth")
    except NbmilterError as error:
        return f"Dovecot must be running ({error})"
    return ""
