"""Checks of the servers' configs: that the mail server calls nbmilter, and that Dovecot files the spam."""

import os
import re
import smtplib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from milter.config import MEGABYTE, Address, Settings
from milter.setup.checks.finding import Finding
from milter.setup.checks.installation import check_greeting, check_next_hops
from milter.setup.dovecot import read_dovecot
from milter.setup.people import PEOPLE_ONLY, people
from milter.setup.postfix import Postfix, names, read_postfix, split
from milter.setup.programs import find, run

APPLY = "run `nbmilter init --apply`"
PROVE = "`nbmilter doctor --send-test USER` can tell"
SENDMAIL_CF = Path("/etc/mail/sendmail.cf")


def check_mail_server(settings: Settings) -> Iterator[Finding]:
    if (settings.milter or settings.smtp or settings.lmtp) and find("postconf"):
        yield from check_postfix(settings)
        return
    yield from check_next_hops(settings)
    if settings.spamd and (exim := _exim()):
        yield check_exim(run(exim, "-bP", "config"), settings.spamd.listen)
    elif settings.milter and SENDMAIL_CF.exists():
        yield check_sendmail(SENDMAIL_CF.read_text(errors="replace"), settings.milter.listen)
    else:
        yield Finding("note", "mail server", f"found none here that could call nbmilter; {PROVE}")


def _exim() -> str | None:
    return next(filter(find, ("exim4", "exim")), None)


def check_postfix(settings: Settings) -> Iterator[Finding]:
    postfix = read_postfix()
    assert postfix
    yield from check_next_hops(settings)
    yield from check_size_limit(postfix, settings)
    if delivers_through(postfix, settings):
        yield Finding("ok", "postfix", f"it delivers through nbmilter ({postfix.delivery().parameter})")
        return

    callers = calling_services(postfix, settings)
    if not callers and any(not listener.listen.is_local for listener in settings.listeners.values()):
        yield Finding("note", "postfix", "this host's does not call nbmilter; check the one that should")
        return
    if not callers:
        yield Finding("FAIL", "postfix", f"it does not call nbmilter, so no mail is filtered; {APPLY}")
    for service in postfix.entrances() if callers else ():
        if service not in callers:
            yield Finding("FAIL", "postfix", f"{service} in master.cf does not call nbmilter; {APPLY}")
    for service in callers:
        if settings.milter:
            yield from _check_milters(postfix, service, settings.milter.listen)
    if callers:
        called = Finding("ok", "postfix", f"it calls nbmilter on {', '.join(callers)}")
        yield _refusal(postfix, callers[0]) or called


def _refusal(postfix: Postfix, service: str) -> Finding | None:
    """A milter that is down stops all mail, and master.cf may still list one that main.cf has dropped."""
    address, milters = postfix.address_of(service), postfix.setting(service, "smtpd_milters")
    mend = f"see its log, and that its milters run: {milters}" if milters else "see its log"
    if (greeting := check_greeting("postfix", "smtp", address, mend)).grade != "ok":
        return greeting
    if _defers_mail(address):
        return Finding("FAIL", "postfix", f"{service} in master.cf defers all mail; {mend}")
    return None


def _defers_mail(address: Address) -> bool:
    """Postfix may greet although a milter is down, and say so only at MAIL. Nothing is sent."""
    with suppress(OSError), smtplib.SMTP(address.host, address.port, "localhost", timeout=30) as client:
        client.ehlo()
        return client.mail("")[0] == 451
    return False


def check_size_limit(postfix: Postfix, settings: Settings) -> Iterator[Finding]:
    """After the queue, a message that is refused as too large has been accepted already."""
    filters = (postfix.setting(service, "content_filter") for service in postfix.services("smtpd"))
    is_content_filter = settings.smtp and any(names(each, settings.smtp.listen) for each in filters)
    if not (is_content_filter or delivers_through(postfix, settings)):
        return
    accepted = int(postfix.values["message_size_limit"])
    if accepted == 0 or accepted > settings.limits.message_bytes:
        theirs = f"{accepted / MEGABYTE:.1f} MB" if accepted else "unlimited"
        problem = f"its message_size_limit ({theirs}) is over limits.message_mb, so large mail would bounce"
        yield Finding("FAIL", "postfix", f"{problem}; lower the first or raise the second")


def delivers_through(postfix: Postfix, settings: Settings) -> bool:
    return bool(settings.lmtp and names(postfix.delivery().value, settings.lmtp.listen))


def calling_services(postfix: Postfix, settings: Settings) -> list[str]:
    """Those on port 25 come first."""
    listeners = filter(None, (settings.milter, settings.smtp))
    callers = {service for listener in listeners for service in postfix.callers(listener.listen)}
    return sorted(callers, key=lambda service: (service not in postfix.entrances(), service))


def _check_milters(postfix: Postfix, service: str, ours: Address) -> Iterator[Finding]:
    milters = postfix.setting(service, "smtpd_milters")
    if not names(milters, ours):
        return
    if postfix.setting(service, "smtpd_proxy_filter"):
        problem = f"a milter sees no mail on {service}, which has an smtpd_proxy_filter"
        yield Finding("FAIL", "postfix", f"{problem}; use another set-up")
    if "no_milters" in split(postfix.setting(service, "receive_override_options")):
        problem = f"no milter sees mail on {service}"
        yield Finding("FAIL", "postfix", f"{problem}; take no_milters out of its receive_override_options")
    elsewhere = re.findall(r"(?:inet|unix|local):[^\s,}]+", postfix.values["smtpd_milters"])
    if missing := [milter for milter in elsewhere if milter not in milters and not names(milter, ours)]:
        problem = f"main.cf's {', '.join(missing)} is switched off on {service}"
        if len(split(milters)) == 1:
            yield Finding("FAIL", "postfix", f"{problem}; {APPLY}")
        else:
            yield Finding("note", "postfix", f"{problem}; list it there in master.cf, ahead of nbmilter")


def check_exim(config: str, listen: Address) -> Finding:
    scans = re.search(r"(?m)^[^#]*\bspam\s*=", config)
    named = re.search(r"(?m)^\s*spamd_address\s*=(.*)", config)
    servers = named[1] if named else "127.0.0.1 783"
    if scans and (str(listen.path) if listen.path else str(listen.port)) in re.split(r"[\s:;]+", servers):
        return Finding("ok", "exim", "its ACL asks nbmilter")
    return Finding("FAIL", "exim", "no ACL asks nbmilter, so no mail is filtered; see docs/exim.md")


def check_sendmail(config: str, listen: Address) -> Finding:
    socket = re.escape(str(listen.path)) if listen.path else f"{listen.port}@"
    for name in re.findall(rf"(?m)^X([^\s,]+),.*\bS=\w+:{socket}", config):
        if re.search(rf"(?m)^O .*InputMailFilters=.*\b{re.escape(name)}\b", config):
            return Finding("ok", "sendmail", "it calls nbmilter")
    return Finding(
        "FAIL", "sendmail", "it does not call nbmilter, so no mail is filtered; see docs/sendmail.md"
    )


def check_filing(settings: Settings) -> Iterator[Finding]:
    if settings.trial:
        mend = f"to end it, delete `trial` from the config and {APPLY}"
        yield Finding("note", "trial", f"mail gets X-Nbmilter headers, and none is filed; {mend}")
        return
    if not (settings.milter or settings.smtp or settings.lmtp or _exim()):
        return  # spamd's clients, such as mail programs, do their own filing
    if not find("doveconf"):
        yield Finding(
            "note", "filing", "Dovecot is not on this host; see that X-Spam-Flag files mail into Junk"
        )
        return
    if not (postfix := read_postfix()):
        lmtp, lda = list(check_sieve("lmtp")), list(check_sieve("lda"))
        yield from lda if all(finding.grade == "ok" for finding in lda) else lmtp
        return
    agent, parameter, value = postfix.delivery()
    if agent in ("lmtp", "lda"):
        yield from check_sieve(agent)
        yield from _check_lmtp_socket(postfix, value)
        yield from _check_homes(value)
        if agent == "lmtp" and postfix.values["smtputf8_enable"] == "yes":
            problem = "Dovecot offers no SMTPUTF8, so Postfix bounces mail that asks for it"
            yield Finding("note", "filing", f"{problem}; run `postconf smtputf8_enable=no`")
    elif agent == "other" or postfix.values["transport_maps"]:
        how = f"{parameter} = {value}" if agent == "other" else "transport_maps"
        yield Finding("note", "filing", f"whether spam is filed depends on `{how}`; {PROVE}")
    else:
        problem = "Postfix writes the mailboxes itself, so Sieve never runs and spam stays in the inbox"
        yield Finding("FAIL", "filing", f"{problem}; {APPLY}")


def _check_lmtp_socket(postfix: Postfix, transport: str) -> Iterator[Finding]:
    named = re.search(r"lmtp:unix:([^\s}]+)", transport)
    if named and os.geteuid() == 0:  # nobody else may open it
        address = Address(f"unix:{named[1]}", Path(postfix.values["queue_directory"]))
        greeting = check_greeting("filing", "lmtp", address, "mail waits until Dovecot listens there")
        if greeting.grade != "ok":
            yield greeting


def _check_homes(transport: str) -> Iterator[Finding]:
    """`init`'s map names the users who had no home when it was written."""
    if not (transport.startswith(PEOPLE_ONLY) and (listed := re.search(r"\^\(([\w.|-]+)\):", transport))):
        return
    if homeless := [user for user in people(with_home=False) if not re.fullmatch(listed[1], user)]:
        yield Finding("FAIL", "filing", f"mail for {', '.join(homeless)} waits, for lack of a home; {APPLY}")
    if housed := [user for user in people(with_home=True) if re.fullmatch(listed[1], user)]:
        yield Finding("FAIL", "filing", f"mail for {', '.join(housed)} does not go through Sieve; {APPLY}")


def check_acl_plugin(settings: Settings) -> Iterator[Finding]:
    if not any(account.is_master for account in settings.imap):
        return
    if (dovecot := read_dovecot("imap")) and dovecot.lists("mail_plugins", "acl"):
        problem = "Dovecot's ACL plugin hides folders from a master login"
        yield Finding("note", "imap", f"{problem}; unless you have, grant it their lookup and read rights")


def check_sieve(protocol: str) -> Iterator[Finding]:
    dovecot = read_dovecot(protocol)
    assert dovecot
    if not dovecot.lists("mail_plugins", "sieve"):
        yield Finding("FAIL", "filing", f"Dovecot's {protocol} does not load Sieve; {APPLY}")
        return
    for script in dovecot.global_scripts():
        with suppress(FileNotFoundError):
            rules = re.sub(r"(?m)^\s*#.*", "", script.read_text(errors="replace"))
            if re.search(r'(?is)("x-spam-(flag|status|verdict|level)"|spamtest).*fileinto', rules):
                yield Finding("ok", "filing", f"Dovecot runs {script}")
                return
    yield Finding("FAIL", "filing", f"none of the site's Sieve scripts files spam; {APPLY}")
