"""What this host's Postfix is set to do, as `postconf` tells it. MAIL_CONFIG can name another instance."""

import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

from milter.config import Address
from milter.errors import NbmilterError
from milter.setup.programs import find, run, succeeds

LOOPBACK = ("localhost", "127.0.0.1", "::1")
EVERY_INTERFACE = ("0.0.0.0", "::")
# In the order in which local(8) prefers them.
LOCAL_DELIVERY = ("mailbox_transport_maps", "mailbox_transport", "mailbox_command")


class Delivery(NamedTuple):
    """How mail gets into people's mailboxes, and the parameter that says so."""

    agent: Literal["lmtp", "lda", "postfix", "other"]  # Dovecot has the first two
    parameter: str
    value: str


@dataclass(frozen=True)
class Postfix:
    """Keys are as `postconf` prints them: `relayhost`, `smtp/inet/command`, `smtp/inet/smtpd_milters`."""

    values: dict[str, str]  # with each $name expanded
    written: dict[str, str]  # only what is in the files, and as it is there

    def file(self, name: str) -> Path:
        return Path(self.values["config_directory"], name)

    def setting(self, service: str, parameter: str) -> str:
        """The service's own value in master.cf, or else main.cf's."""
        return self.values.get(f"{service}/{parameter}", self.values.get(parameter, ""))

    def services(self, program: str) -> list[str]:
        commands = {key: value for key, value in self.values.items() if key.endswith("/command")}
        return [key.removesuffix("/command") for key, line in commands.items() if line.split()[0] == program]

    def entrances(self) -> list[str]:
        """The smtpd services that take mail from port 25, directly or from postscreen."""
        screens = filter(_is_port_25, self.services("postscreen"))
        screened = (f"{self.setting(screen, 'smtpd_service_name')}/pass" for screen in screens)
        return list(dict.fromkeys([*filter(_is_port_25, self.services("smtpd")), *screened]))

    def address_of(self, service: str) -> Address:
        """Where a client on this host reaches an smtpd service."""
        if service.endswith("/pass"):
            service = next(filter(_is_port_25, self.services("postscreen")))
        host, _, port = service.removesuffix("/inet").rpartition(":")
        interfaces = split(self.values["inet_interfaces"])
        if not host and not {"all", "loopback-only", *LOOPBACK}.intersection(interfaces):
            host = f"[{interfaces[0].strip('[]')}]"
        if host.strip("[]") in ("", *EVERY_INTERFACE):
            host = "localhost"
        return Address(f"{host}:{port if port.isdecimal() else 25}")

    def callers(self, listen: Address) -> list[str]:
        """The smtpd services that hand their mail to a milter or proxy at this address."""
        parameters = ("smtpd_milters", "smtpd_proxy_filter", "content_filter")
        return [
            service
            for service in self.services("smtpd")
            if any(names(self.setting(service, parameter), listen) for parameter in parameters)
        ]

    def delivery(self) -> Delivery:
        """That of the virtual mailboxes if there are any, and otherwise that of the system's users."""
        if self.values["virtual_mailbox_domains"]:
            parameter = "virtual_transport"
        elif not self.values["local_transport"].startswith("local"):
            parameter = "local_transport"
        else:
            parameter = next(filter(self.values.get, LOCAL_DELIVERY), LOCAL_DELIVERY[0])
        value = self.values[parameter]
        command = self.values.get(f"{value.partition(':')[0]}/unix/command", "")
        if re.search(r"\blmtp:", value) or command.startswith("lmtp"):
            return Delivery("lmtp", parameter, value)
        if "dovecot" in value + command:
            return Delivery("lda", parameter, value)
        return Delivery("postfix" if value in ("", "virtual", "virtual:") else "other", parameter, value)

    def writes_maildirs(self) -> bool:
        return (self.values["home_mailbox"] or self.values["mail_spool_directory"]).endswith("/")

    def own_domains(self) -> list[str]:
        """Those that mydestination names, where the system's users have their addresses."""
        entries = split(self.values["mydestination"].lower())
        return list(dict.fromkeys(entry for entry in entries if re.fullmatch(r"[\w.-]+", entry)))

    def is_local(self, domain: str) -> bool:
        """Whether mail for the domain ends here."""
        lists = ("mydestination", "virtual_mailbox_domains", "virtual_alias_domains")
        entries = [entry for name in lists for entry in split(self.values[name])]
        for file in [Path(entry) for entry in entries if entry.startswith("/")]:
            entries += split(file.read_text(errors="replace"))
        return any(
            succeeds("postmap", "-q", domain, entry) if ":" in entry else entry.lower() == domain.lower()
            for entry in entries
        )


def read_postfix() -> Postfix | None:
    """None if it is not installed."""
    if not find("postconf"):
        return None
    values = run("postconf", "-x") + run("postconf", "-Px") + run("postconf", "-F")
    return Postfix(values=_parse(values), written=_parse(run("postconf", "-n") + run("postconf", "-P")))


def usable_postfix() -> Postfix | None:
    """None also if its config cannot be read, as when it was installed without one."""
    with suppress(NbmilterError):
        return read_postfix()
    return None


def split(value: str) -> list[str]:
    """The entries of a list. One in braces, such as a milter with its own options, stays whole."""
    return re.findall(r"(?:[^\s,{}]|\{(?:[^{}]|\{[^{}]*\})*\})+", value)


def names(value: str, address: Address) -> bool:
    """Whether a list of milters, or a transport, has the address, however it is spelt there."""
    if address.path:  # Postfix's path to it may start from its chroot
        return bool(re.search(rf"[:/]{re.escape(address.path.name)}(?![^\s,}}])", value))
    hosts = (*LOOPBACK, "") if address.host in (*LOOPBACK, *EVERY_INTERFACE) else (address.host,)
    spelt = "|".join(map(re.escape, hosts))
    return bool(re.search(rf"(?<![^\s,{{:])\[?({spelt})\]?:{address.port}\b", value, re.IGNORECASE))


def _is_port_25(service: str) -> bool:
    return bool(re.fullmatch(r"(.*:)?(smtp|25)/inet", service))


def _parse(output: str) -> dict[str, str]:
    lines = (line.partition(" =") for line in output.splitlines())
    return {name: value.strip() for name, _, value in lines}
