"""Reading the configs of OpenDKIM and OpenDMARC, the milters that write Authentication-Results."""

import re
import socket
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from milter.config import Address
from milter.setup.postfix import Postfix, names

OPENDKIM, OPENDMARC = VERIFIERS = (Path("/etc/opendkim.conf"), Path("/etc/opendmarc.conf"))


def read_verifier(config: Path) -> dict[str, str]:
    """The settings of OpenDKIM or OpenDMARC, by name in lower case. Empty if the file cannot be read."""
    with suppress(OSError):
        lines = re.findall(r"(?m)^\s*(\w+)[ \t]+([^#\s]+)", config.read_text("utf-8-sig", "replace"))
        return {key.lower(): value for key, value in lines}
    return {}


def from_verifiers(postfix: Postfix, configs: Iterable[Path] = VERIFIERS) -> list[str]:
    """The ids of OpenDKIM and OpenDMARC, if Postfix has them verify mail from outside."""
    return list(dict.fromkeys(found for config in configs for found in _verifiers_ids(postfix, config)))


def _verifiers_ids(postfix: Postfix, config: Path) -> Iterator[str]:
    with suppress(OSError, ValueError):  # it is not installed, or has no socket
        keys = read_verifier(config)
        if "v" not in keys.get("mode", "sv").lower():
            return
        address = _milter_address(keys.get("socket", ""))
        for entrance in postfix.entrances():
            if names(postfix.setting(entrance, "smtpd_milters"), address):
                own_id = keys.get("authservid") or postfix.setting(entrance, "myhostname")
                yield (socket.gethostname() if own_id == "HOSTNAME" else own_id).lower()


def _milter_address(socket_name: str) -> Address:
    """From libmilter's spelling: `inet:8891@localhost`, `local:/run/x.sock`, or a bare path."""
    if inet := re.fullmatch(r"inet6?:(\d+)(?:@\[?([^\]]+)\]?)?", socket_name):
        return Address(f"[{inet[2] or 'localhost'}]:{inet[1]}")
    return Address(f"unix:{socket_name.rpartition(':')[2]}")
