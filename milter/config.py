"""The settings, validated on load. `config.example.toml` explains each key.

An unknown key or a bad value raises `NbmilterError` with the file and the key. Relative paths
start from the file's folder.
"""

import ipaddress
import os
import re
import tomllib
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from milter.aliases import Aliases, AliasFile
from milter.errors import NbmilterError

SYSTEM_CONFIG = Path("/etc/nbmilter/config.toml")
SYSTEM_CREDENTIALS = Path("/etc/nbmilter/credentials")  # the units load NAME here as `imap_NAME`
SYSTEM_DATABASE = Path("/var/lib/nbmilter/nbmilter.db")
SYSTEM_USERS = Path("/run/nbmilter-users/list")  # nbmilter-users.service writes Dovecot's users here
MEGABYTE = 1024 * 1024

Text = Annotated[str, Meta(min_length=1)]
Count = Annotated[int, Meta(gt=0)]
Amount = Annotated[float, Meta(gt=0, le=1e9)]
RejectScore = Annotated[float, Meta(ge=5, le=1e9)]
Variant = Literal["multinomial", "bernoulli"]


class Address:
    """`HOST:PORT`, `[IPV6]:PORT` or `unix:PATH`. A unix socket has a `path`; the others have none."""

    def __init__(self, text: str, folder: Path = Path()) -> None:
        self.host, self.port, self.path = "", 0, None
        if unix := re.fullmatch(r"unix:(.+)", text, re.IGNORECASE):
            self.path = folder / unix[1]
        elif (inet := re.fullmatch(r"(?:\[(.+)\]|([^\s:]+)):(\d{1,5})", text)) and 0 < int(inet[3]) < 65536:
            self.host, self.port = (inet[1] or inet[2]).lower(), int(inet[3])
        else:
            raise ValueError(f'Expected "HOST:PORT" or "unix:PATH", got "{text}"')

    @property
    def is_local(self) -> bool:
        """Whether only this machine can reach it."""
        try:
            return bool(self.path) or self.host == "localhost" or ipaddress.ip_address(self.host).is_loopback
        except ValueError:
            return False

    def __str__(self) -> str:
        if self.path:
            return f"unix:{self.path}"
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Address) and str(self) == str(other)

    def __hash__(self) -> int:
        return hash(str(self))


class Table(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A table of the config file."""


class ModelSettings(Table, frozen=True):
    variant: Variant = "multinomial"
    alpha: Amount | None = None  # None: the variant's own default
    ham_loss: Annotated[float, Meta(ge=1e-6, le=0.1)] = 0.001


class LedgerSettings(Table, frozen=True):
    max_messages: Annotated[int, Meta(ge=100)] = 100_000


class Limits(Table, frozen=True):
    message_mb: Amount = 100
    memory_mb: Amount = 500
    connections: Count = 500
    idle_seconds: Amount = 600

    def __post_init__(self) -> None:
        if self.memory_mb < self.message_mb:
            raise ValueError("`memory_mb` must be at least `message_mb`")

    @property
    def message_bytes(self) -> int:
        return int(self.message_mb * MEGABYTE)

    @property
    def memory_bytes(self) -> int:
        return int(self.memory_mb * MEGABYTE)


class Listener(Table, frozen=True):
    listen: Address
    allow: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        for network in self.allow:
            try:
                ipaddress.ip_network(network, strict=False)
            except ValueError as error:
                raise ValueError(f"`allow`: {error}") from None
        if not (self.allow or self.listen.is_local):
            raise ValueError(f"{self.listen} is not loopback, so `allow` must list the clients' networks")


class ProxySettings(Listener, frozen=True, kw_only=True):
    relay: Address
    reject_score: RejectScore | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.relay == self.listen:
            raise ValueError("`relay` is the same as `listen`, so mail would loop")


class MilterSettings(Listener, frozen=True):
    reject_score: RejectScore | None = None
    score_authenticated: bool = False


class SpamdSettings(Listener, frozen=True):
    learn: bool = False


class HistorySettings(Table, frozen=True):
    days: Amount = 30
    max_mb: Amount = 2000


class ConsoleSettings(Table, frozen=True):
    listen: Address = Address("127.0.0.1:8895")
    url: Text | None = None  # where people reach it, if that is through a proxy


class ImapAccount(Table, frozen=True):
    host: Text
    user: Text
    port: Annotated[int, Meta(gt=0, lt=65536)] | None = None  # None: 993, or 143 with STARTTLS
    tls: Literal["implicit", "starttls"] | None = None  # None: STARTTLS on port 143, else implicit
    ca_file: Path | None = None
    auth: Literal["password", "xoauth2"] = "password"
    password_file: Path | None = None
    password_command: Text | None = None
    password_credential: Text | None = None
    users: tuple[Text, ...] = ()
    users_file: Path | None = None
    users_command: Text | None = None
    spam: tuple[Text, ...] | None = None  # None: by special use
    ham: tuple[Text, ...] | None = None
    sent: tuple[Text, ...] | None = None

    def __post_init__(self) -> None:
        if sum(map(bool, (self.password_file, self.password_command, self.password_credential))) != 1:
            raise ValueError("Expected one of `password_file`, `password_command` and `password_credential`")
        if both := set(self.spam or ()) & set(self.ham or ()):
            raise ValueError(f'Folder "{min(both)}" is in both `spam` and `ham`')

    @property
    def is_master(self) -> bool:
        """Whether `user` is a master login, which reads other people's mail."""
        return bool(self.users or self.users_file or self.users_command)


class Settings(Table, frozen=True, dict=True):
    database: str = ""  # a path or an SQLAlchemy URL; `Sources.load` fills in the default
    subject_tag: Annotated[str, Meta(pattern=r"\A[ -~]{0,40}\Z")] = ""
    authserv_id: tuple[Text, ...] = ()
    trial: bool = False
    aliases: dict[str, Text] = {}
    alias_files: tuple[AliasFile, ...] = ()
    local_domains: tuple[Text, ...] = ()
    model: ModelSettings = ModelSettings()
    ledger: LedgerSettings = LedgerSettings()
    limits: Limits = Limits()
    smtp: ProxySettings | None = None
    lmtp: ProxySettings | None = None
    milter: MilterSettings | None = None
    spamd: SpamdSettings | None = None
    metrics: Listener | None = None
    history: HistorySettings | None = None
    console: ConsoleSettings = ConsoleSettings()
    imap: tuple[ImapAccount, ...] = ()

    def __post_init__(self) -> None:
        if self.lmtp and self.lmtp.reject_score is not None:
            raise ValueError("`lmtp.reject_score` would bounce mail: LMTP comes after the queue")

    @property
    def listeners(self) -> dict[str, Listener]:
        """The listeners that are on, by the name of their table."""
        return {
            name: on for name in self.__struct_fields__ if isinstance(on := getattr(self, name), Listener)
        }

    def user(self, address: str) -> str:
        """The one name of whoever has this address: no letter case, no `+detail`, aliases followed."""
        return self._aliases.user(address)

    def users(self, address: str) -> tuple[str, ...]:
        """Those who get this address's mail. Only an alias file can name several."""
        return self._aliases.users(address)

    def names_of(self, address: str, stored: Iterable[str]) -> list[str]:
        """The user's name, then those of the stored names that an alias or a local domain has made theirs."""
        user = self.user(address)
        return [user, *sorted({name for name in stored if name != user and self.user(name) == user})]

    @cached_property
    def _aliases(self) -> Aliases:
        return Aliases(self.aliases, self.alias_files, self.local_domains)


@dataclass(frozen=True)
class Sources:
    """Where the settings come from: the `--config` and `--db` options, if given."""

    config: Path | None = None
    database: str | None = None

    def config_file(self) -> Path | None:
        """The file that is named, else the user's own, else the system's, else none."""
        usual = (path for path in (user_config(), SYSTEM_CONFIG) if os.access(path, os.F_OK))
        return self.config or next(usual, None)

    def load(self) -> Settings:
        file = self.config_file()
        settings = _read(file) if file else Settings()
        if self.database:
            database = _locate(self.database, Path.cwd())
        elif file and settings.database:
            database = _locate(settings.database, file.absolute().parent)
        elif file == SYSTEM_CONFIG or (os.geteuid() == 0 and SYSTEM_DATABASE.parent.is_dir()):
            database = str(SYSTEM_DATABASE)
        else:
            database = str(_xdg("XDG_DATA_HOME", ".local/share") / "nbmilter.db")
        return msgspec.structs.replace(settings, database=database)


def user_config() -> Path:
    return _xdg("XDG_CONFIG_HOME", ".config") / "config.toml"


def _xdg(variable: str, default: str) -> Path:
    return Path(os.environ.get(variable) or Path.home() / default) / "nbmilter"


def _path(text: str, folder: Path) -> Path:
    return folder / os.path.expanduser(text)  # noqa: PTH111 (this one never raises)


def _locate(database: str, folder: Path) -> str:
    return database if "://" in database else str(_path(database, folder))


def _read(file: Path) -> Settings:
    try:
        tables = _fold_case(tomllib.loads(file.read_text(encoding="utf-8-sig")))
        return msgspec.convert(tables, Settings, dec_hook=partial(_convert, file.absolute().parent))
    except OSError as error:
        raise NbmilterError(f"cannot read the config {file}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise NbmilterError(f"{file}: not UTF-8 text; save it as UTF-8") from None
    except RecursionError:
        raise NbmilterError(f"{file}: its tables or lists are nested too deeply") from None
    except (ValueError, msgspec.ValidationError) as error:  # bad TOML, or a number with too many digits
        reason = str(error).replace("`$.", "`").replace("Object contains unknown field", "Unknown key")
        reason = reason.replace("Object missing required field", "Missing key")
        raise NbmilterError(f"{file}: {reason}") from None


def _fold_case(value: Any, key: str = "") -> Any:
    """Keys, and values that are one of a few fixed words, may be in any letter case."""
    if isinstance(value, dict):
        folded = {name.lower(): _fold_case(item, name.lower()) for name, item in value.items()}
        if len(folded) < len(value):
            raise msgspec.ValidationError(
                f"A key is given twice, in different letter case: {', '.join(value)}"
            )
        return folded
    if isinstance(value, list):
        return [_fold_case(item) for item in value]
    return value.lower() if isinstance(value, str) and key in ("variant", "tls", "auth") else value


def _convert(folder: Path, kind: type, value: object) -> Address | AliasFile | Path:
    if not isinstance(value, str):
        raise TypeError(f"Expected `str`, got `{type(value).__name__}`")
    if kind is AliasFile:
        return AliasFile(_path(value, folder))
    return Address(value.strip(), folder) if kind is Address else _path(value, folder)
