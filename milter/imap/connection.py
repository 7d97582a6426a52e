"""Logging in to a mailbox, over verified TLS only and with a time-out on everything.

Every failure is an `ImapError` that names the mailbox or server, and holds no secret and no mail text.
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

from milter.config import SYSTEM_CREDENTIALS, ImapAccount, Settings
from milter.errors import NbmilterError, printable

CONNECT_SECONDS = 15
READ_SECONDS = 60
COMMAND_SECONDS = 60  # for `password_command` and `users_command`


class ImapError(NbmilterError):
    def __init__(self, problem: str, transient: bool = False, for_everyone: bool = False) -> None:
        super().__init__(printable(problem))
        self.transient = transient  # trying again may help
        self.for_everyone = for_everyone  # the other users of a master login would fail alike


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
    return [mailbox for account in settings.imap for mailbox in mailboxes_of(account)]


def mailboxes_of(account: ImapAccount) -> list[Mailbox]:
    """Its own, or those that a master login reads. The file and the command are read anew at each call."""
    if not account.is_master:
        return [Mailbox(account, account.user)]
    lines = []
    if account.users_file:
        lines += _text(account, account.users_file, "the users").splitlines()
    if account.users_command:
        lines += _text(account, account.users_command, "the users").splitlines()
    # A line may be that of a passwd-file, whose first field is the user.
    listed = (re.split(r":|(?:^|\s)#", line)[0].strip() for line in lines)
    users = {user.lower(): user for user in (*account.users, *listed) if user}
    if not users or not all(user.isprintable() for user in users):
        source = account.users_file or "users_command"
        problem = f"{source} is not a list of users" if users else f"{source} lists no users"
        raise ImapError(f"{Mailbox(account, account.user)}: {problem}", for_everyone=True)
    return [Mailbox(account, user) for user in users.values()]


def read_password(account: ImapAccount) -> str:
    """The first line of the file or of the command's output. Ask for each login: tokens expire."""
    source = account.password_command or account.password_file or _credential(account)
    if password := _text(account, source, "the password").partition("\n")[0].removesuffix("\r"):
        return password
    name = source if isinstance(source, Path) else "password_command"
    raise ImapError(f"{Mailbox(account, account.user)}: {name} gives an empty password", for_everyone=True)


def _text(account: ImapAccount, source: Path | str, what: str) -> str:
    """A file's text, or a shell command's output. Errors quote neither that nor the command."""
    try:
        if isinstance(source, Path):
            return source.read_text(encoding="utf-8-sig")
        output = subprocess.check_output(
            source, shell=True, stdin=subprocess.DEVNULL, timeout=COMMAND_SECONDS
        )
        return output.decode("utf-8-sig")
    except OSError as error:
        reason = error.strerror
    except UnicodeDecodeError:
        reason = "it is not UTF-8 text"
    except subprocess.CalledProcessError as error:
        reason = f"it failed with exit status {error.returncode}"
    except subprocess.TimeoutExpired:
        reason = f"it took over {COMMAND_SECONDS} seconds"
    name = source if isinstance(source, Path) else "its command"
    problem = f"{Mailbox(account, account.user)}: cannot read {what} from {name}: {reason}"
    raise ImapError(problem, for_everyone=True)


def _credential(account: ImapAccount) -> Path:
    name = account.password_credential or ""
    if folder := os.environ.get("CREDENTIALS_DIRECTORY"):
        return Path(folder, name)
    if name.startswith("imap_"):  # where our units load it from, so that root can use the same config
        return SYSTEM_CREDENTIALS / name.removeprefix("imap_")
    problem = f'only a systemd unit with LoadCredential= has the credential "{name}"'
    raise ImapError(f"{Mailbox(account, account.user)}: {problem}", for_everyone=True)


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
    except (OSError, UnicodeError, ProtocolError, IMAPClient.AbortError) as error:
        # imaplib quotes the line that confused it, which could be someone's mail.
        reason = _reason(error) if isinstance(error, OSError) else "it ended or was garbled"
        raise ImapError(f"{mailbox}: lost the connection: {reason}", transient=True) from None
    except IMAPClient.Error as error:
        raise ImapError(f"{mailbox}: {_reason(error)}") from None
    finally:
        with suppress(OSError):
            client.shutdown()


def _open(mailbox: Mailbox) -> IMAPClient:
    account, timeout = mailbox.account, SocketTimeout(CONNECT_SECONDS, READ_SECONDS)
    try:
        context = ssl.create_default_context(cafile=account.ca_file)
    except OSError as error:
        raise ImapError(
            f"cannot use ca_file {account.ca_file}: {_reason(error)}", for_everyone=True
        ) from None
    transient = False
    try:
        client = IMAPClient(
            account.host, mailbox.port, ssl=not mailbox.starttls, ssl_context=context, timeout=timeout
        )
        # IMAPClient writes a command and its line end apart, which Nagle's rule would delay by 40 ms.
        client.socket().setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        client._imap.debug = 0  # or it formats every line for its log
        if mailbox.starttls:
            client.starttls(context)
        return client
    except ssl.SSLCertVerificationError as error:
        mend = "for a private one, set ca_file, or give `init` --ca-file"
        if "mismatch" in error.verify_message:
            mend = "give the server the name that is on its certificate"
        reason = f"bad certificate: {error.verify_message.rstrip('.')} ({mend})"
    except CapabilityError:
        reason = "it offers no STARTTLS, so the password was not sent"
    except (OSError, UnicodeError, IMAPClient.Error) as error:
        transient = getattr(error, "reason", "") != "WRONG_VERSION_NUMBER"
        reason = _reason(error) if transient else 'it does not start with TLS; try tls = "starttls"'
    raise ImapError(
        f"cannot connect to {account.host} port {mailbox.port}: {reason}", transient, for_everyone=True
    )


def _log_in(client: IMAPClient, mailbox: Mailbox, password: str) -> None:
    account = mailbox.account
    try:
        if account.auth == "xoauth2":
            # A refusal comes as a second challenge, which wants an empty answer.
            answers = iter([f"user={mailbox.address}\1auth=Bearer {password}\1\1"])
            client.sasl_login("XOAUTH2", lambda _: next(answers, ""))
        elif (
            account.is_master
            or client.has_capability("AUTH=PLAIN")
            or not (account.user + password).isascii()
        ):
            client.plain_login(account.user, password, mailbox.address if account.is_master else None)
        else:
            client.login(account.user, password)
    except LoginError as error:
        if isinstance(error.__context__, IMAPClient.AbortError):
            raise error.__context__ from None
        # Only a reply with a response code (RFC 5530) is quoted: others may echo what was sent.
        reply = re.search(r"\[[A-Z-]{4,}\][^'\"]*", str(error).replace(password, "..."))
        said = f" (the server says: {reply[0][:200]})" if reply else ""
        if reply and reply[0].startswith(("[UNAVAILABLE]", "[LIMIT]", "[INUSE]")):
            raise ImapError(f"{mailbox}: cannot log in just now{said}", transient=True) from None
        check = "the token may have expired" if account.auth == "xoauth2" else "check the user and password"
        if account.auth == "password" and client.has_capability("AUTH=XOAUTH2"):
            check += ', or try auth = "xoauth2"'
        raise ImapError(f"{mailbox}: login refused: {check}{said}") from None


def _reason(error: Exception) -> str:
    return str(getattr(error, "strerror", None) or error)[:200]
