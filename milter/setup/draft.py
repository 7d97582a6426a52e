"""A new config and its secrets, as files that are yet to be written."""

import grp
import os
import re
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec
import tomlkit

from milter.config import SYSTEM_CONFIG, SYSTEM_CREDENTIALS, SYSTEM_DATABASE, Settings, Sources
from milter.setup.checks.installation import SERVICE_USER, holds_password
from milter.setup.setups import SETUPS
from milter.setup.steps import Write

HISTORY_DAYS = 30
HISTORY_STORES = f"""\
[history] keeps the headers, the subject and the start of the text of all scored mail for {HISTORY_DAYS} days,
so that a verdict can be explained and corrected. Delete that table to keep none of it."""


@dataclass
class Draft:
    file: Path
    setup: str
    database: str | None = None
    trial: bool = False
    authserv_id: list[str] = field(default_factory=list)
    addresses: dict[str, list[str]] = field(default_factory=dict)
    account: dict[str, Any] = field(default_factory=dict)  # an [[imap]] table without its password
    password: str = field(default="", repr=False)
    password_file: Path | None = None  # where the admin keeps it already

    def files(self) -> list[Write]:
        """The config is last, so that it never names a secret that is not there."""
        secret = self._secret()
        config = Write(self.file, self.text(), *self._access())
        return [Write(secret, self.password + "\n", 0o600), config] if secret else [config]

    def write(self) -> None:
        if self.file == SYSTEM_CONFIG:
            make_system_folder()
        for file in self.files():
            file.make()

    def settings(self) -> Settings:
        """What the config will load as. This is also its check."""
        with tempfile.NamedTemporaryFile("w", encoding="utf-8", suffix=".toml") as config:
            config.write(self.text())
            config.flush()
            return Sources(Path(config.name), self._database() or str(SYSTEM_DATABASE)).load()

    def text(self) -> str:
        keys: dict[str, object] = {
            "database": self._database(),
            "authserv_id": self.authserv_id,
            "trial": self.trial,
        }
        tables = {key: value for key, value in (keys | self.addresses).items() if value} | SETUPS[
            self.setup
        ].listeners
        accounts = {"imap": [self.account | self._password_key()]} if self.account else {}
        parts = [
            "# Every key is explained in config.example.toml.\n",
            tomlkit.dumps(tables),
            re.sub("(?m)^", "# ", HISTORY_STORES) + "\n" + tomlkit.dumps({"history": {"days": HISTORY_DAYS}}),
            tomlkit.dumps(msgspec.to_builtins(accounts, enc_hook=str)),
        ]
        return "\n".join(filter(None, parts))

    def _database(self) -> str:
        return Sources(Path(os.devnull), self.database).load().database if self.database else ""

    def _access(self) -> tuple[int, str | None]:
        """The config's mode and group. Anyone may read the system's, unless it holds a password."""
        if self.file != SYSTEM_CONFIG:
            return 0o600, None
        if not holds_password(self._database()):
            return 0o644, None
        try:
            return 0o640, grp.getgrnam(SERVICE_USER).gr_name
        except KeyError:
            return 0o600, None

    def _secret(self) -> Path | None:
        """Where the password is to be written. The service can read only its own credentials."""
        if not self.account:
            return None
        name = re.sub(r"[^\w.@-]", "_", self.account["user"], flags=re.ASCII).lstrip(".")
        if self.file == SYSTEM_CONFIG:
            return SYSTEM_CREDENTIALS / name
        return None if self.password_file else self.file.absolute().with_name(f"{name}.secret")

    def _password_key(self) -> dict[str, str]:
        secret = self._secret()
        if secret and self.file == SYSTEM_CONFIG:
            return {"password_credential": f"imap_{secret.name}"}
        return {"password_file": str(secret or self.password_file)}


def make_system_folder() -> None:
    if not SYSTEM_CONFIG.parent.exists():
        SYSTEM_CONFIG.parent.mkdir()
        SYSTEM_CONFIG.parent.chmod(0o755)  # whatever root's umask is
