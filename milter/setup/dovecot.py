"""What this host's Dovecot is set to do, as `doveconf` tells it. CONFIG_FILE can name another instance."""

import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import NamedTuple

from milter.errors import NbmilterError
from milter.setup.programs import find, run
from milter.snippets import snippet

Key = tuple[str, ...]  # the sections round a setting, then its name: ("namespace inbox", "prefix")
# Dovecot 2.4 spells these differently.
VERSIONED_SNIPPETS = ("sieve", "lmtp", "master", "system-users", "virtual-users")


class JunkFolder(NamedTuple):
    namespace: str  # "" if the config has none
    prefix: str
    name: str

    def __str__(self) -> str:
        return self.prefix + self.name


@dataclass(frozen=True)
class Dovecot:
    """The defaults stand for a Dovecot that cannot be read, or is on another host."""

    version: tuple[int, int] = (2, 3)
    file: Path = Path("/etc/dovecot/dovecot.conf")
    settings: dict[Key, str] = field(default_factory=dict)  # those that are not at their defaults

    @property
    def has_new_syntax(self) -> bool:
        return self.version >= (2, 4)

    def snippet(self, name: str, changes: Mapping[str, object] | None = None) -> str:
        version = "-2.4" if self.has_new_syntax and name in VERSIONED_SNIPPETS else ""
        return snippet(f"dovecot-{name}{version}.conf", changes)

    def get(self, *key: str) -> str:
        return self.settings.get(key, "")

    def lists(self, setting: str, word: str) -> bool:
        """2.3 writes a list as words on one line, and 2.4 as a section of `word = yes`."""
        return word in self.get(setting).split() or self.get(setting, word) == "yes"

    def has_system_users(self) -> bool:
        """And no others."""
        userdbs = {key[0] for key in self.settings if key[0].split()[0] == "userdb"}
        return {self.get(userdb, "driver") or userdb.removeprefix("userdb ") for userdb in userdbs} == {
            "passwd"
        }

    def writes_maildirs(self) -> bool:
        return (self.get("mail_location") or self.get("mail_driver")).startswith("maildir")

    def certificate(self) -> Path | None:
        name = self.get("ssl_cert") or self.get("ssl_server", "cert_file") or self.get("ssl_server_cert_file")
        return Path(name.removeprefix("<")) if name else None

    def imap_port(self) -> int:
        """The port with TLS from the start, unless that is off."""
        implicit = self.get("service imap-login", "inet_listener imaps", "port")
        plain = self.get("service imap-login", "inet_listener imap", "port")
        return int(implicit or 993) or int(plain or 143)

    def junk_folder(self, preferred: str = "") -> JunkFolder:
        """By default one marked \\Junk beside the inbox, and of several, one that every user has."""
        namespace = next((key[0] for key in self.settings if self.get(key[0], "inbox") == "yes"), "")
        marked = [
            key[1]
            for key, uses in self.settings.items()
            if key[0] == namespace and key[-1] == "special_use" and "\\junk" in uses.lower()
        ]
        marked.sort(key=lambda mailbox: self.get(namespace, mailbox, "auto") in ("", "no"))
        prefix = self.get(namespace, "prefix")
        # The name goes into Sieve and into Dovecot's config, so it must mean nothing in either.
        if re.fullmatch(r"[\w ./-]+", preferred):
            return JunkFolder(namespace, prefix, preferred.removeprefix(prefix))
        return JunkFolder(namespace, prefix, marked[0].removeprefix("mailbox ") if marked else "Junk")

    def global_scripts(self) -> list[Path]:
        """The Sieve scripts that run for every user."""
        places = [
            value.removeprefix("file:").partition(";")[0]
            for key, value in self.settings.items()
            if re.fullmatch(r"plugin/sieve_(before|after|default)\d*|sieve_script [^/]*/path", "/".join(key))
        ]
        paths = [Path(place) for place in places if place.startswith("/")]
        return [script for path in paths for script in (path.glob("*.sieve") if path.is_dir() else [path])]

    def sieve_slot(self, script: Path) -> str:
        """2.3 runs sieve_before, sieve_before2 and so on: the one that has this script, or the first free."""
        slots = (f"sieve_before{number if number > 1 else ''}" for number in count(1))
        return next(slot for slot in slots if self.get("plugin", slot) in ("", str(script)))


def read_dovecot(protocol: str = "lmtp") -> Dovecot | None:
    """`mail_plugins` are those of this protocol. None if Dovecot is not installed."""
    if not find("doveconf"):
        return None
    output = run("doveconf", "-n")
    if not (title := re.match(r"# (\d+)\.(\d+)\S* .*?: (/.*)", output)):
        raise NbmilterError("`doveconf -n` does not start with Dovecot's version and config file")
    plugins = run("doveconf", "-f", f"protocol={protocol}", "mail_plugins")
    return Dovecot((int(title[1]), int(title[2])), Path(title[3]), parse(output) | parse(plugins))


def installed_version() -> tuple[int, int]:
    """This needs no access to the config."""
    major, minor = run("dovecot", "--version").split(".")[:2]
    return int(major), int(minor)


def parse(output: str) -> dict[Key, str]:
    """A section has a key of its own, so that an empty one shows."""
    settings: dict[Key, str] = {}
    sections: list[str] = []
    for line in map(str.strip, output.splitlines()):
        name, is_setting, value = line.partition(" =")
        if is_setting and not line.startswith("#"):
            value = value.strip()
            settings[*sections, name] = shlex.split(value)[0] if value.startswith('"') else value
        elif line.endswith(" {"):
            section = line.removesuffix(" {").replace('"', "")
            is_nameless = section in ("userdb", "passdb")  # 2.3 can have several of each
            sections.append(f"{section} #{len(settings)}" if is_nameless else section)
            settings[*sections,] = ""
        elif line == "}":
            sections.pop()
    return settings
