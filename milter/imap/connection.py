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
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from imapclient import IMAPClient, SocketTimeout
from imapclient.exceptions import CapabilityError, LoginError, ProtocolError

from milter import __version__
from milter.config import SYSTEM_CREDENTIALS, ImapAccount, Settings
from milter.errors import NbmilterError, printable
from milter.imap.internals import stop_logging

CONNECT_SECONDS = 15
READ_SECONDS = 60
COMMAND_SECONDS = 60  # for `password_command` and `users_command`
NO_ACCOUNT = "the config has no [[imap]] account; `nbmilter init` writes one"
# Response codes of RFC 5530, and the words that Exchange and Gmail use.
_THROTTLING = re.compile(
    r"\[(LIMIT|UNAVAILABLE|INUSE)\]|throttled|bandwidth limits|server unavailable|too many simultaneous",
    re.IGNORECASE,
)


class ImapError(NbmilterError):
    def __init__(self, problem: str, transient: bool = False, for_everyone: bool = False) -> None:
        super().__init__(printable(problem))
        self.transient = transient  # trying again may help
        self.for_everyone = for_everyone  # the other users of a master login would fail alike


class Throttled(ImapError):
    """The server asks us to slow down."""


class LoginFailed(ImapError):
    """Under a master login that works for others, this means that the user has left."""


class WrongPassword(LoginFailed):
    """Or a wrong name: servers do not say which."""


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
        raise NbmilterError(NO_ACCOUNT)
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
    except ValueError as error:  # a NUL in the name or the command
        reason = str(error)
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
        if not mailbox.account.is_master and client.has_capability("ID"):
            with suppress(IMAPClient.Error):  # 163.com opens no folder for a client that has not said this
                client.id_({"name": "nbmilter", "version": __version__})
        yield client
        with suppress(OSError, IMAPClient.Error):
            client.logout()  # not CLOSE, which would expunge
    except (OSError, UnicodeError, IMAPClient.Error) as error:
        raise _translate(error, mailbox) from None
    finally:
        with suppress(OSError):
            client.shutdown()


def is_throttling(error: Exception) -> bool:
    return bool(_THROTTLING.search(str(error)))


def _translate(error: Exception, mailbox: Mailbox) -> ImapError:
    if isinstance(error, OSError):
        return ImapError(f"{mailbox}: lost the connection: {_reason(error)}", transient=True)
    # imaplib quotes the line that confused it, which could be someone's mail.
    if sign := _THROTTLING.search(str(error)):
        return Throttled(f"{mailbox}: the server is throttling us (it says {sign[0]})", transient=True)
    if isinstance(error, UnicodeError | ProtocolError | IMAPClient.AbortError):
        return ImapError(f"{mailbox}: lost the connection: it ended or was garbled", transient=True)
    return ImapError(f"{mailbox}: {_reason(error)}")


@lru_cache(maxsize=32)
def _tls_context(ca_file: Path | None, _modified: float) -> ssl.SSLContext:
    """Kept until the file is modified: loading the system's certificates costs more than a login."""
    context = ssl.create_default_context(cafile=ca_file)
    if ca_file:
        # Python 3.13 turned both flags on. The first lets the file be the server's own certificate.
        # The second refuses a CA made with openssl's defaults, for want of a key usage.
        context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return context


def _open(mailbox: Mailbox) -> IMAPClient:
    account, timeout = mailbox.account, SocketTimeout(CONNECT_SECONDS, READ_SECONDS)
    system_file = ssl.get_default_verify_paths().cafile or os.devnull
    try:
        context = _tls_context(account.ca_file, Path(account.ca_file or system_file).stat().st_mtime)
    except OSError as error:
        problem = f"cannot use ca_file {account.ca_file}: {_reason(error)}"
        raise ImapError(problem, for_everyone=True) from None
    transient = False
    try:
        client = IMAPClient(
            account.host, mailbox.port, ssl=not mailbox.starttls, ssl_context=context, timeout=timeout
        )
        # IMAPClient writes a command and its line end apart, which Nagle's rule would delay by 40 ms.
        client.socket().setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        stop_logging(client)
        if mailbox.starttls:
            client.starttls(context)
        return client
    except ssl.SSLCertVerificationError as error:
        mend = "for a private one, set ca_file, or give `init` --ca-file"
        if account.ca_file:
            mend = f"{account.ca_file} must hold the server's current certificate, or that of its CA"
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
        elif account.is_master:
            client.plain_login(account.user, password, mailbox.address)
        else:
            _log_in_by_password(client, account.user, password)
    except LoginError as error:
        if not _hung_up(error):
            raise _refusal(str(error).replace(password, "..."), client, mailbox) from None
        if account.is_master:  # as Dovecot does when its userdb lacks the user
            problem = f"{mailbox}: the server hung up at the login; it may have no such user"
            raise LoginFailed(problem, transient=True) from None
        raise error.__context__ or error from None


def _log_in_by_password(client: IMAPClient, user: str, password: str) -> None:
    """With PLAIN, which can carry any text; else with LOGIN, since some servers offer PLAIN and refuse it."""
    fits_login = (user + password).isascii() and (user + password).isprintable()
    if client.has_capability("AUTH=PLAIN") or not fits_login:
        try:
            client.plain_login(user, password)
            return
        except LoginError as error:
            is_final = _hung_up(error) or is_throttling(error) or client.has_capability("LOGINDISABLED")
            if is_final or not fits_login:
                raise
    client.login(user, password)


def _hung_up(error: LoginError) -> bool:
    return isinstance(error.__context__, IMAPClient.AbortError)


def _refusal(reply: str, client: IMAPClient, mailbox: Mailbox) -> ImapError:
    account = mailbox.account
    # Only a reply with a response code (RFC 5530) is quoted: others may echo what was sent.
    coded = re.search(r"\[[A-Z-]{4,}\][^'\"]*", reply)
    said = f" (the server says: {coded[0][:200]})" if coded else ""
    if _THROTTLING.search(reply):
        return LoginFailed(f"{mailbox}: cannot log in just now{said}", transient=True)
    if account.is_master and "[AUTHORIZATIONFAILED]" in reply:
        cause = f"there is no such user, or {account.user} may not read their mail"
        return LoginFailed(f"{mailbox}: login refused: {cause}{said}")
    check = "the token may have expired" if account.auth == "xoauth2" else "check the user and password"
    if account.auth == "password" and client.has_capability("AUTH=XOAUTH2"):
        check += ', or try auth = "xoauth2"'
    return WrongPassword(f"{mailbox}: login refused: {check}{said}")


def _reason(error: Exception) -> str:
    return str(getattr(error, "strerror", None) or error)[:200]
