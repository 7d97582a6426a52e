import json
import smtplib
import subprocess
from contextlib import ExitStack

import pytest

from tests.harness.daemon import Daemon
from tests.harness.milter_client import MilterClient
from tests.harness.next_hop import NextHop
from tests.harness.postfix import Postfix
from tests.harness.programs import free_port, need, wait_until
from tests.harness.wire import FORGED, HAM, SPAM, crlf, spam_headers, verdict_of
from tests.mail import demo_mail

ALICE = "alice@example.test"
CONFIG = """
subject_tag = "[SPAM]"
smtp = {{ listen = "127.0.0.1:{smtp}", relay = "127.0.0.1:{mailbox}" }}
lmtp = {{ listen = "127.0.0.1:{lmtp}", relay = "127.0.0.1:{mailbox}" }}
milter = {{ listen = "127.0.0.1:{milter}" }}
spamd = {{ listen = "127.0.0.1:{spamd}" }}
"""


def test_a_message_gets_the_same_headers_by_every_interface(scratch, trained_db, nbmilter):
    """The milter sees a public client's connection; the others see the Received line that Postfix wrote."""
    ports = {name: free_port() for name in ("smtp", "lmtp", "milter", "spamd")}
    spamc = [need("spamc", package="spamc"), "-x", "-d", "127.0.0.1", "-p", str(ports["spamd"]), "-u", ALICE]
    main_cf = "smtpd_authorized_xclient_hosts = 127.0.0.1\n"

    def deliver(client, raw):
        mailbox.deliveries.clear()
        with client:
            client.sendmail("bob@example.org", [ALICE], raw)
        return wait_until(lambda: mailbox.deliveries)[0].content

    def from_outside(port):
        client = postfix.client(port)
        client.docmd("XCLIENT", "ADDR=203.0.113.138 NAME=global-award.example.com")
        return client

    verdicts = set()
    with (
        NextHop() as mailbox,
        Postfix(scratch, "milter", mailbox.port, ports["milter"], main_cf) as postfix,
        Daemon(scratch, CONFIG.format(mailbox=mailbox.port, **ports), trained_db) as daemon,
    ):
        for message in demo_mail("unseen-spam")[:3] + demo_mail("unseen-ham")[:3]:
            sent = FORGED + crlf(message)
            raw = deliver(from_outside(postfix.submission_port), sent)
            expected = nbmilter(
                "--config", daemon.config_file, "filter", "--user", ALICE, input=raw
            ).stdout_bytes
            assert subprocess.check_output(spamc, input=raw) == expected
            assert deliver(smtplib.SMTP("127.0.0.1", ports["smtp"], "mx.example.test"), raw) == expected
            assert deliver(smtplib.LMTP("127.0.0.1", ports["lmtp"], "mx.example.test"), raw) == expected
            by_milter = deliver(from_outside(postfix.port), sent)
            assert spam_headers(by_milter) == spam_headers(expected)
            assert by_milter.partition(b"\r\nFrom:")[2] == expected.partition(b"\r\nFrom:")[2] != b""
            verdicts.add(verdict_of(expected))
    assert verdicts >= {"spam", "ham"}


@pytest.fixture
def interfaces(scratch, trained_db, nbmilter):
    """Starts a daemon with more config. Gives, by interface, a function from a message to its tagged copy."""
    ports = {name: free_port() for name in ("smtp", "lmtp", "milter", "spamd")}
    spamc = [need("spamc", package="spamc"), "-x", "-d", "127.0.0.1", "-p", str(ports["spamd"]), "-u", ALICE]

    def relayed(client, raw):
        with client:
            client.sendmail("bob@example.org", [ALICE], raw)
        return mailbox.deliveries[-1].content

    def by_milter(raw):
        with MilterClient(ports["milter"]) as client:
            return client.filter(raw)

    def start(more=""):
        config = more + CONFIG.format(mailbox=mailbox.port, **ports)
        for name in ("smtp", "milter"):
            config = config.replace(f"\n{name} = {{", f"\n{name} = {{ reject_score = 5,")
        file = stack.enter_context(Daemon(scratch, config, trained_db)).config_file
        return {
            "smtp": lambda raw: relayed(smtplib.SMTP("127.0.0.1", ports["smtp"], "mx.test"), raw),
            "lmtp": lambda raw: relayed(smtplib.LMTP("127.0.0.1", ports["lmtp"], "mx.test"), raw),
            "milter": by_milter,
            "spamd": lambda raw: subprocess.check_output(spamc, input=raw),
            "filter": lambda raw: (
                nbmilter("--config", file, "filter", "--user", ALICE, input=raw).stdout_bytes
            ),
        }

    with NextHop() as mailbox, ExitStack() as stack:
        yield start


def test_a_trial_adds_only_its_own_headers_and_is_recorded_by_every_interface(interfaces, nbmilter, scratch):
    theirs = b"X-Spam-Flag: YES\r\nX-Spam-Score: 12\r\n"
    senders = interfaces("trial = true\nhistory = {}")
    for send in senders.values():
        tagged = send(b"X-Nbmilter-Verdict: ham\r\n" + theirs + SPAM)
        ours = tagged.removesuffix(theirs + SPAM).splitlines()
        assert all(line.startswith(b"X-Nbmilter-") for line in ours)
        assert ours[-2:] == [b"X-Nbmilter-Reason: gtube", b"X-Nbmilter-Verdict: spam"]

    def recorded():
        lines = nbmilter("--config", scratch / "nbmilter.toml", "history", "--json").stdout.splitlines()
        return len(lines) == len(senders) and [json.loads(line) for line in lines]

    entries = wait_until(recorded)
    assert {entry["interface"] for entry in entries} == set(senders)
    for entry in entries:
        assert (entry["verdict"], entry["other_flag"], entry["rejected"]) == ("spam", True, False)
        assert (entry["from"], entry["subject"], entry["users"]) == ("bob@example.org", "Lunch", [ALICE])


def test_a_flood_of_forged_headers_is_refused_and_no_history_is_kept_unasked(interfaces, trained_db):
    senders, flood = interfaces(), b"A: 1\r\nX-Spam-Flag: NO\r\n" * 1001 + HAM
    for name in ("smtp", "lmtp"):
        with pytest.raises(smtplib.SMTPDataError, match=r"552.*over 1000 X-Spam"):
            senders[name](flood)
    with pytest.raises(subprocess.CalledProcessError):
        senders["spamd"](flood)
    assert all(send(HAM).endswith(HAM) for send in senders.values())
    assert not list(trained_db.parent.glob("*history*"))
