"""A master login in this host's Dovecot, with which the trainer reads every user's folders."""

import base64
import hashlib
import re
import secrets
import socket
import time
from collections.abc import Iterator
from contextlib import suppress
from itertools import cycle, islice
from pathlib import Path
from typing import Any

from milter.config import SYSTEM_CREDENTIALS, SYSTEM_USERS, ImapAccount, Settings
from milter.errors import NbmilterError
from milter.imap.connection import ImapError, connect, mailboxes_of
from milter.setup.checks.finding import Finding
from milter.setup.dovecot import read_dovecot
from milter.setup.programs import find, run, succeeds

NAME = "nbmilter-master"
LOGIN_TRIES = 4


def is_possible() -> bool:
    return bool(find("doveconf"))


def new_account(given: dict[str, Any]) -> dict[str, Any]:
    """The [[imap]] table. The keys that the admin has not given are read from Dovecot."""
    if not (dovecot := read_dovecot("imap")):
        raise NbmilterError("a master login needs Dovecot on this host; give --host and --user instead")
    if not (certificate := dovecot.certificate()) or dovecot.get("ssl") == "no":
        raise NbmilterError("a master login needs TLS, which is off in Dovecot")
    account: dict[str, Any] = {"host": given.get("host") or _certified_name(certificate), "user": NAME}
    if "port" not in given and dovecot.imap_port() != 993:
        account["port"] = dovecot.imap_port()
        if dovecot.get("service imap-login", "inet_listener imaps", "port") == "0":
            account["tls"] = "starttls"
    if not _is_trusted(certificate):
        account["ca_file"] = certificate.resolve()
    if "users" in given:
        return account | given
    try:
        run("doveadm", "user", "*")
    except NbmilterError as error:
        raise NbmilterError(f"{error}; if Dovecot cannot list its users, name each with --for") from None
    return account | given | {"users_file": SYSTEM_USERS}


def password() -> str:
    """The one that Dovecot may know already, or a new one."""
    with suppress(FileNotFoundError):
        return (SYSTEM_CREDENTIALS / NAME).read_text().strip()
    return secrets.token_urlsafe(32)


def account_in(settings: Settings) -> ImapAccount | None:
    return next((account for account in settings.imap if account.user == NAME), None)


def passwd_line(account: ImapAccount, secret: str) -> str:
    """It works only from this host. Nobody can guess 256 random bits, so a quick hash will do."""
    digest = base64.b64encode(hashlib.sha256(secret.encode()).digest()).decode()
    networks = dict.fromkeys(["127.0.0.0/8", "::1", *_own_addresses(account.host)])
    return f"{NAME}:{{SHA256}}{digest}::::::allow_nets={','.join(networks)}\n"


def try_login(account: ImapAccount) -> Iterator[Finding]:
    """One user is proof enough: another's mailbox may be broken, and Dovecot may still be reloading."""
    if account.users_file:
        run("systemctl", "start", "nbmilter-users")
        if not account.users_file.read_text().strip():
            return
    for mailbox in islice(cycle(mailboxes_of(account)), LOGIN_TRIES):
        try:
            with connect(mailbox) as client:
                client.select_folder("INBOX", readonly=True)
            return
        except ImapError as error:
            failure = Finding("FAIL", "the master login", str(error))
            time.sleep(1)
    yield failure


def _certified_name(certificate: Path) -> str:
    """A name that is on the certificate and leads to this host."""
    describe = ("openssl", "x509", "-in", str(certificate), "-noout")
    names = re.findall(r"(?:DNS:|CN ?= ?)(\w[\w.-]*)", run(*describe, "-subject", "-ext", "subjectAltName"))
    for name in (*names, socket.getfqdn()):  # the last is for a wildcard
        with suppress(NbmilterError):  # OpenSSL 3.0 only prints a mismatch; later ones also fail
            if "does match" in run(*describe, "-checkhost", name) and _own_addresses(name):
                return name
    example = names[-1] if names else "NAME"
    raise NbmilterError(
        f"no name on {certificate} leads to this host: add `127.0.0.1 {example}` to /etc/hosts"
    )


def _is_trusted(certificate: Path) -> bool:
    """By the system's authorities. The file holds the intermediate certificates too."""
    return succeeds("openssl", "verify", "-untrusted", str(certificate), str(certificate))


def _own_addresses(name: str) -> list[str]:
    """Those of the name's addresses that are this host's."""
    own = []
    with suppress(OSError, UnicodeError):
        for family, _, _, _, address in socket.getaddrinfo(name, 0, type=socket.SOCK_STREAM):
            with suppress(OSError), socket.socket(family) as probe:
                probe.bind(address)
                own.append(str(address[0]))
    return own
