"""Logging in to a mailbox, over verified TLS only and with a time-out on everything.

Every failure is an `NbmilterError` that names the mailbox, and holds no secret and no mail text.
"""

import os
import re
import socket
import ssl
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from imapclient import IMAPClient, SocketTimeout
from imapclient.exceptions import CapabilityError, LoginError, ProtocolError

from milter.config import ImapAccount, Settings
from milter.errors import NbmilterError, printable

CONNECT_SECONDS = 15
READ_SECONDS = 60
COMMAND_SECONDS = 60  # for `password_command`


class Unreachable(NbmilterError):
    """No connection, or a lost one: trying again may help."""


class Dropped(Unreachable):
    """A connection that was made, and then lost."""


class Mailbox(NamedTuple):
    """One person's mail. An account with a master login has many."""

    account: ImapAccount
    address: str

    @property
    def starttls(self) -> bool:
        return self.account.tls == "starttls" if self.account.tls else self.account.port == 143

    @property
    def port(self) -> int:
        return self.account.port or (143 if self.starttls else 993)

    def __str__(self) -> str:
        return printable(f"{self.address} at {self.account.host}")


def mailboxes(settings: Settings) -> list[Mailbox]:
    if not settings.imap:
        raise NbmilterError("the config has no [[imap]] account; `nbmilter init` writes one")
    return [Mailbox(account, user) for account in settings.imap for user in account.users or [account.user]]


def read_password(account: ImapAccount) -> str:
    """The first line of the file or of the command's output. Ask for each login: tokens expire."""
    try:
        if account.password_command:
            source, secret = "password_command", _run(account.password_command)
        else:
            source = str(account.password_file or _credential(account.password_credential or ""))
            secret = Path(source).read_bytes()
        if password := secret.decode("utf-8-sig").partition("\n")[0].removesuffix("\r"):
            return password
        problem = f"{source} gives an empty password"
    except OSError as error:
        problem = f"cannot read the password from {error.filename}: {error.strerror}"
    except UnicodeDecodeError:
        problem = f"the password in {source} is not UTF-8 text"
    except subprocess.CalledProcessError as error:
        problem = f"password_command failed with exit status {error.returncode}"
    except subprocess.TimeoutExpired:
        problem = f"password_command took over {COMMAND_SECONDS} seconds"
    raise NbmilterError(f"{Mailbox(account, account.user)}: {printable(problem)}")


def _run(command: str) -> bytes:
    return subprocess.check_output(command, shell=True, stdin=subprocess.DEVNULL, timeout=COMMAND_SECONDS)


def _credential(name: str) -> Path:
    if folder := os.environ.get("CREDENTIALS_DIRECTORY"):
        return Path(folder, name)
    raise OSError(None, "only a systemd unit with LoadCredential= has it", f'the credential "{name}"')


@contextmanager
def connect(mailbox: Mailbox, password: str | None = None) -> Iterator[IMAPClient]:
    """A client that is logged in. Failures of IMAP inside the block are translated too."""
    password = password or read_password(mailbox.account)
    client = _open(mailbox)
    try:
        _log_in(client, mailbox, password)
        yield client
        with suppress(OSError, IMAPClient.Error):
            client.logout()  # not CLOSE, which would expunge
    except (OSError, ProtocolError, IMAPClient.AbortError) as error:
        # imaplib quotes the line that confused it, which could be someone's mail.
        reason = _reason(error) if isinstance(error, OSError) else "it ended or was garbled"
        raise Dropped(f"{mailbox}: lost the connection: {reason}") from None
    except IMAPClient.Error as error:
        raise NbmilterError(f"{mailbox}: {_reason(error)}") from None
    finally:
        with suppress(OSError):
            client.shutdown()


def _open(mailbox: Mailbox) -> IMAPClient:
    account = mailbox.account
    server = printable(f"{account.host} port {mailbox.port}")
    try:
        context = ssl.create_default_context(cafile=account.ca_file)
    except OSError as error:
        raise NbmilterError(f"{server}: cannot use ca_file {account.ca_file}: {_reason(error)}") from None
    timeout = SocketTimeout(CONNECT_SECONDS, READ_SECONDS)
    try:
        client = IMAPClient(account.host, mailbox.port, ssl=not mailbox.starttls, ssl_context=context, timeout=timeout)
        # IMAPClient writes a command and its line end apart, which Nagle's rule would delay by 40 ms.
        client.socket().setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        client._imap.debug = 0  # or it formats every line, passwords included, for its log
        if mailbox.starttls:
            client.starttls(context)
    except ssl.SSLCertVerificationError as error:
        advice = "for a private certificate, set ca_file"
        raise NbmilterError(f"{server}: bad certificate: {error.verify_message} ({advice})") from None
    except CapabilityError:
        raise NbmilterError(f"{server}: no STARTTLS is offered, so the password was not sent") from None
    except (OSError, UnicodeError, IMAPClient.Error) as error:
        wrong_kind = isinstance(error, ssl.SSLError) and error.reason == "WRONG_VERSION_NUMBER"
        reason = 'it does not start with TLS; try tls = "starttls"' if wrong_kind else _reason(error)
        raise Unreachable(f"cannot connect to {server}: {reason}") from None
    return client


def _log_in(client: IMAPClient, mailbox: Mailbox, password: str) -> None:
    account = mailbox.account
    try:
        if account.auth == "xoauth2":
            # A refusal comes as a second challenge, which wants an empty answer.
            answers = iter([f"user={mailbox.address}\1auth=Bearer {password}\1\1"])
            client.sasl_login("XOAUTH2", lambda _: next(answers, ""))
        elif account.users or client.has_capability("AUTH=PLAIN") or not (account.user + password).isascii():
            client.plain_login(account.user, password, mailbox.address if account.users else None)
        else:
            client.login(account.user, password)
    except LoginError as error:
        if isinstance(error.__context__, IMAPClient.AbortError):
            raise error.__context__ from None
        # Only a reply with a response code (RFC 5530) is quoted: others may echo what was sent.
        reply = re.search(r"\[[A-Z-]{4,}\][^'\"]*", str(error).replace(password, "..."))
        said = f" (the server says: {printable(reply[0][:200])})" if reply else ""
        if reply and reply[0].startswith(("[UNAVAILABLE]", "[LIMIT]", "[INUSE]")):
            raise Unreachable(f"{mailbox}: cannot log in just now{said}") from None
        check = "the token may have expired" if account.auth == "xoauth2" else "check the user and password"
        if account.auth == "password" and client.has_capability("AUTH=XOAUTH2"):
            check += ', or try auth = "xoauth2"'
        raise NbmilterError(f"{mailbox}: login refused: {check}{said}") from None


def _reason(error: Exception) -> str:
    return printable(str(getattr(error, "strerror", None) or error)[:200])
