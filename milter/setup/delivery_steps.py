"""Having Postfix hand people's mail to Dovecot, where Sieve runs. If mail could suffer, the admin decides."""

import re
import smtplib
import time
from collections.abc import Iterator
from pathlib import Path

from milter.config import ProxySettings
from milter.setup import dovecot_steps, postfix_steps
from milter.setup.checks.finding import Finding
from milter.setup.dovecot import Dovecot
from milter.setup.people import PEOPLE_ONLY, people
from milter.setup.postfix import Postfix, names
from milter.setup.steps import Step
from milter.snippets import snippet

QUEUE = "/var/spool/postfix"  # in dovecot-delivery.conf
SOCKET = "private/dovecot-lmtp"
TO_DOVECOT = f"lmtp:unix:{SOCKET}"
MAX_TRIED = 20  # users
CONNECT_TRIES = 10  # Dovecot may still be reloading


def delivery_steps(postfix: Postfix | None, dovecot: Dovecot, proxy: ProxySettings | None) -> Iterator[Step]:
    """With the LMTP `proxy`, the mail goes through that.

    Both ends are `init`'s or both are the admin's, so that `init` never takes away an end that is in use.
    """
    transport = f"lmtp:inet:{proxy.listen}" if proxy else TO_DOVECOT
    title = f"Have Postfix hand people's mail to {'nbmilter' if proxy else 'Dovecot, which runs the rule'}"
    dovecots_end = "".join(_lmtp_lines(postfix, dovecot, proxy))
    by_hand = (
        f"# With dovecot-lmtpd installed, add this to Dovecot's local.conf:\n{dovecots_end}\ndoveadm reload\n"
    )
    if not postfix:
        by_hand += (
            f"\n# In main.cf. For virtual mailboxes, the last line is `virtual_transport = {transport}`.\n"
        )
        by_hand += snippet("postfix-delivery.cf", {TO_DOVECOT: transport})
        yield Step(title, by_hand=by_hand, obstacle=postfix_steps.NO_POSTFIX)
        return

    agent, parameter, value = postfix.delivery()
    goes_there = names(value, proxy.listen) if proxy else agent in ("lmtp", "lda")
    if goes_there and not value.startswith(PEOPLE_ONLY):  # our own map is renewed: people come and go
        return
    options = _options(transport)
    if parameter not in ("mailbox_transport_maps", "mailbox_command"):
        del options["mailbox_transport_maps"]
        options[parameter] = transport
    if postfix.values["smtputf8_enable"] == "yes":
        title += ", and turn off SMTPUTF8, which Dovecot lacks"
    switch = Step(title, postfix_steps.set_options(postfix, options), postfix_steps.RELOAD)
    if risk := _risk_of_switching(postfix, dovecot):
        obstacle = f"sending mail through nbmilter is unsafe: {risk}" if proxy else ""
        title += f".\nThis is left to you, because {risk}"
        yield Step(title, by_hand=by_hand + switch.lines(), obstacle=obstacle)
    elif switch.changes:
        no_lmtp = "" if dovecot.lists("protocols", "lmtp") else "LMTP is off: run `apt install dovecot-lmtpd`"
        yield Step(
            "Have Dovecot take mail by LMTP",
            dovecot_steps.own_file(dovecot, "nbmilter-lmtp", dovecots_end),
            dovecot_steps.RELOAD,
            check=lambda: _try(postfix, proxy) if agent == "postfix" else (),
            obstacle=no_lmtp or dovecot_steps.stopped(),
        )
        yield switch._replace(obstacle=postfix_steps.stopped())


def _lmtp_lines(postfix: Postfix | None, dovecot: Dovecot, proxy: ProxySettings | None) -> Iterator[str]:
    if proxy:
        yield dovecot.snippet("lmtp", {"127.0.0.1": proxy.relay.host, "2424": proxy.relay.port})
    else:
        yield dovecot.snippet("delivery", {QUEUE: postfix.values["queue_directory"]} if postfix else None)
    if not (postfix and dovecot.settings):
        yield "# For system users only:\n" + dovecot.snippet("system-users")
    elif dovecot.has_system_users():
        yield dovecot.snippet("system-users")
    elif dovecot.has_new_syntax and postfix.delivery().agent != "lmtp":  # Debian's config drops the domain
        yield dovecot.snippet("virtual-users")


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
