"""`doctor --send-test`: send the standard test spam in by port 25, and see where Dovecot puts it.

It goes only to a user whom Dovecot knows, and has no sender, so that it cannot cause a bounce.
"""

import os
import re
import smtplib
import socket
import time
from email.message import EmailMessage
from email.utils import formatdate, make_msgid

from milter.config import Address, Settings
from milter.errors import NbmilterError
from milter.message.features import GTUBE
from milter.setup.checks.finding import Finding
from milter.setup.checks.mail_path import APPLY, calling_services
from milter.setup.dovecot import read_dovecot
from milter.setup.dovecot_steps import stopped
from milter.setup.postfix import Postfix, read_postfix
from milter.setup.programs import run, succeeds

SECONDS = 30  # for the mail server to take the message, and again for it to arrive
SUBJECT = "test spam"


def send_test(settings: Settings, user: str) -> Finding:
    if not read_dovecot():
        raise NbmilterError("the test needs Dovecot on this host, to find the message")
    postfix = read_postfix()
    login, address = _recipient(user, postfix)
    services = [*postfix.entrances(), *calling_services(postfix, settings)] if postfix else []
    server = postfix.address_of(services[0]) if postfix and services else Address("localhost:25")
    message = _message(address)
    try:
        with smtplib.SMTP(server.host, server.port, socket.getfqdn(), SECONDS) as client:
            client.send_message(message, from_addr="<>", to_addrs=[address])
    except smtplib.SMTPDataError as refusal:
        rejects = any(on and on.reject_score for on in (settings.milter, settings.smtp))
        if rejects and refusal.smtp_code == 550 and not settings.trial:
            return Finding("ok", SUBJECT, "refused at the door, as `reject_score` asks; filing was not tried")
        raise NbmilterError(f"{server} refused it ({refusal}); see the mail server's log") from None
    except OSError as error:
        raise NbmilterError(f"{server} did not take it ({error}); see the mail server's log") from None

    header = "X-Nbmilter-Verdict" if settings.trial else "X-Spam-Verdict"
    folder, verdict = _await(login, message["Message-ID"], header)
    if verdict != "spam":
        return Finding(
            "FAIL", SUBJECT, f"it reached {login}'s {folder} unflagged: nbmilter was not asked; {APPLY}"
        )
    if folder == "INBOX" and not settings.trial:
        return Finding(
            "FAIL", SUBJECT, f"it was flagged, and left in {login}'s INBOX: no rule filed it; {APPLY}"
        )
    return Finding("ok", SUBJECT, f"it was flagged, and is in {login}'s {folder}")


def _recipient(user: str, postfix: Postfix | None) -> tuple[str, str]:
    """The login and the address, from either of them."""
    if not re.fullmatch(r"\w[\w.+=-]*(@\w[\w.-]*)?", user, re.ASCII):
        raise NbmilterError(f'"{user}" is neither a login nor an address')
    name, _, domain = user.partition("@")
    if not domain:
        domain = next(iter(postfix.own_domains() if postfix else ()), "localhost")
    if postfix and not postfix.is_local(domain):
        raise NbmilterError(f"mail for {domain} does not end on this host; name a local user")
    for login in (user, name):
        if succeeds("doveadm", "user", login):
            return login, f"{name}@{domain}"
    remedy = (stopped() or "name another") if os.geteuid() == 0 else "run this as root"
    raise NbmilterError(f"`doveadm user {user}` finds no such user; {remedy}")


def _message(address: str) -> EmailMessage:
    message, domain = EmailMessage(), address.partition("@")[2]
    message["From"] = f"nbmilter doctor <nbmilter@{domain}>"
    message["To"] = address
    message["Subject"] = "A test of the spam filter"
    message["Date"] = formatdate(localtime=True)
    message["Message-ID"] = make_msgid(domain="doctor.invalid")
    message["Auto-Submitted"] = "auto-generated"
    message.set_content(
        f"Your admin sent this to test the spam filter. You can delete it.\n\n{GTUBE.decode()}\n"
    )
    return message


def _await(login: str, message_id: str, header: str) -> tuple[str, str]:
    """The folder that the message arrives in, and that header of it."""
    # The date spares Dovecot from reading the header of every old message.
    query = ("since", "2days", "header", "Message-ID", message_id)
    deadline = time.monotonic() + SECONDS
    while time.monotonic() < deadline:
        rows = run("doveadm", "-f", "tab", "fetch", "-u", login, f"mailbox hdr.{header}", *query).splitlines()
        if len(rows) > 1:  # the first has the columns' names
            folder, _, value = rows[1].partition("\t")
            return folder, value.strip()
        time.sleep(0.3)
    raise NbmilterError(
        f"it did not reach {login}'s mailbox in {SECONDS} seconds; see `mailq` and the mail log"
    )
