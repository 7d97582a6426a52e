"""Having Postfix hand people's mail to Dovecot, where Sieve runs. If mail could suffer, the admin decides."""

import pwd
import re
import smtplib
import time
from collections.abc import Iterator
from pathlib import Path

from milter.config import ProxySettings
from milter.setup.checks.finding import Finding
from milter.setup.dovecot import Dovecot
from milter.setup.postfix import Postfix, names
from milter.setup.postfix_steps import NO_POSTFIX, RELOAD, set_options, stopped
from milter.setup.steps import Step
from milter.snippets import snippet

SOCKET = "private/dovecot-lmtp"
TO_DOVECOT = f"lmtp:unix:{SOCKET}"
PEOPLE_ONLY = "pipemap:{unix:passwd.byname"  # how the map in postfix-delivery.cf starts
FIRST_PERSONS_UID = 1000  # as in that map
MAX_TRIED = 20  # users
CONNECT_TRIES = 10  # Dovecot may still be reloading


def delivery_steps(postfix: Postfix | None, dovecot: Dovecot, proxy: ProxySettings | None) -> Iterator[Step]:
    """With the LMTP `proxy`, the mail goes through that."""
    transport = f"lmtp:inet:{proxy.listen}" if proxy else TO_DOVECOT
    title = f"Have Postfix hand people's mail to {'nbmilter' if proxy else 'Dovecot, which runs the rule'}"
    if not postfix:
        title += f".\nIn main.cf (for virtual mailboxes, the last line is `virtual_transport = {transport}`)"
        lines = snippet("postfix-delivery.cf", {TO_DOVECOT: transport})
        yield Step(title, by_hand=lines, obstacle=NO_POSTFIX)
        return

    agent, parameter, value = postfix.delivery()
    goes_there = names(value, proxy.listen) if proxy else agent in ("lmtp", "lda")
    if goes_there and not value.startswith(PEOPLE_ONLY):  # our own map is renewed: people come and go
        return
    options = _options(transport)
    if parameter not in ("mailbox_transport_maps", "mailbox_command"):
        del options["mailbox_transport_maps"]
        options[parameter] = transport
    step = Step(title, set_options(postfix, options), RELOAD)
    if risk := _risk_of_switching(postfix, dovecot):
        step = step._replace(title=f"{title}.\nThis is left to you, because {risk}").left_to_the_admin()
        yield step._replace(obstacle=f"sending mail through nbmilter is unsafe: {risk}" if proxy else "")
    elif step.changes:
        if agent == "postfix":
            yield Step(
                "See that Dovecot takes mail for the system's users", check=lambda: _try(postfix, proxy)
            )
        yield step._replace(obstacle=stopped())


def _risk_of_switching(postfix: Postfix, dovecot: Dovecot) -> str:
    """What could go wrong for someone's mail, or nothing."""
    agent, parameter, value = postfix.delivery()
    if not dovecot.settings:
        return "Dovecot is not on this host"
    if value == TO_DOVECOT or value.startswith(PEOPLE_ONLY):
        return ""
    if agent != "postfix":
        return f"it takes the place of `{parameter} = {value}`"
    if parameter == "virtual_transport":
        return "mail bounces unless Dovecot knows every address in virtual_mailbox_maps"
    if not dovecot.has_system_users():
        return "Postfix delivers to system users, and Dovecot has others"
    if postfix.values["mailbox_command_maps"]:
        return "it takes the place of mailbox_command_maps"
    if postfix.writes_maildirs() != dovecot.writes_maildirs():
        return "Postfix and Dovecot keep mail in different formats, so new mail would go elsewhere"
    if not set(postfix.values["recipient_delimiter"]) <= set(dovecot.get("recipient_delimiter") or "+"):
        return "Dovecot's recipient_delimiter is not Postfix's, so mail to such addresses would bounce"
    return ""


def _options(transport: str) -> dict[str, str]:
    """Dovecot cannot deliver to root, daemons or anyone without a home, so Postfix keeps their mail."""
    homeless = {"nobody", *people(with_home=False)}
    pattern = "|".join(re.sub(r"[^\w-]", ".", name) for name in sorted(homeless))
    lines = snippet("postfix-delivery.cf", {"nobody": pattern, TO_DOVECOT: transport})
    return dict(re.findall(r"(\w+) = (.*)", lines))


def people(with_home: bool) -> list[str]:
    """The system's users, but for root and daemons."""
    users = (user for user in pwd.getpwall() if user.pw_uid >= FIRST_PERSONS_UID)
    return [user.pw_name for user in users if Path(user.pw_dir).is_dir() == with_home]


def _try(postfix: Postfix, proxy: ProxySettings | None) -> Iterator[Finding]:
    """Name each as a recipient, as Postfix would, and send nothing."""
    host, port = str(Path(postfix.values["queue_directory"], SOCKET)), 0
    if proxy:
        host, port = str(proxy.relay.path or proxy.relay.host), proxy.relay.port
    with _connect(host, port) as client:
        client.ehlo()
        for user in people(with_home=True)[:MAX_TRIED]:
            client.mail("")
            code, reply = client.rcpt(f"{user}@{postfix.values['myhostname']}")
            if code != 250:
                yield Finding("FAIL", "delivery", f"Dovecot refuses {user}: {reply.decode(errors='replace')}")
            client.rset()


def _connect(host: str, port: int) -> smtplib.LMTP:
    for _ in range(CONNECT_TRIES - 1):
        try:
            return smtplib.LMTP(host, port, "localhost", timeout=30)
        except OSError:
            time.sleep(0.5)
    return smtplib.LMTP(host, port, "localhost", timeout=30)
