import smtplib
import subprocess

from tests.integration.daemon import Daemon
from tests.integration.postfix import Postfix
from tests.mail import demo_mail
from tests.next_hop import NextHop
from tests.programs import free_port, need, wait_until
from tests.wire import FORGED, crlf, spam_headers, verdict_of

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
