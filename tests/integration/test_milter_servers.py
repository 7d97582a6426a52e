"""The milter under Postfix and miltertest."""

import smtplib
import subprocess

import dkim
import pytest

from tests.harness.daemon import Daemon
from tests.harness.milter_client import MilterClient
from tests.harness.next_hop import NextHop
from tests.harness.postfix import Postfix
from tests.harness.programs import free_port, need, wait_until
from tests.harness.wire import FORGED, HAM, SPAM, spam_headers, verdict_of

CONFIG = 'subject_tag = "[SPAM]"\n[milter]\nlisten = "127.0.0.1:{port}"\n'


class Site:
    def __init__(self, daemon, postfix, mailbox):
        self.daemon, self.postfix, self.mailbox = daemon, postfix, mailbox

    def deliver(self, raw, port=None, xclient=""):
        self.mailbox.deliveries.clear()
        with self.postfix.client(port) as client:
            if xclient:
                assert client.docmd("XCLIENT", xclient)[0] == 220
            client.sendmail("bob@example.org", ["alice@example.test"], raw)
        return wait_until(lambda: self.mailbox.deliveries)[0].content


@pytest.fixture
def site(scratch):
    main_cf = "smtpd_authorized_xclient_hosts = 127.0.0.1\n"
    with (
        NextHop() as mailbox,
        Postfix(scratch, "milter", mailbox.port, main_cf=main_cf) as postfix,
        Daemon(scratch, CONFIG.format(port=postfix.filter_port)) as daemon,
    ):
        yield Site(daemon, postfix, mailbox)


def test_spam_is_tagged_and_only_our_headers_remain(site):
    arrived = site.deliver(FORGED + SPAM.replace(b"Lunch", b"Lunch\r\n\tat noon"))
    names = [field.partition(b":")[0].removeprefix(b"X-Spam-") for field in spam_headers(arrived)]
    assert names == [b"Status", b"Flag", b"Score", b"Level", b"Reason", b"Verdict"]
    assert arrived.startswith(b"X-Spam-Status: Yes, score=")
    assert arrived.endswith(SPAM.replace(b"Lunch", b"[SPAM] Lunch\r\n\tat noon"))
    queue_id = site.daemon.log().splitlines()[1].partition(":")[0]
    assert f"with ESMTP id {queue_id}\r\n".encode() in arrived


def test_a_strict_signature_still_verifies(site):
    openssl = need("openssl", package="openssl")
    key = subprocess.check_output([openssl, "genrsa", "-traditional", "1024"])
    public = subprocess.check_output([openssl, "rsa", "-pubout"], input=key, stderr=subprocess.DEVNULL)
    record = b"v=DKIM1; k=rsa; p=" + b"".join(public.splitlines()[1:-1])
    raw = HAM.replace(b"Lunch", b"  D\xe9jeuner \r\n  at noon") + b"form\x0cfeed  \r\n.\r\n..\r\n" * 9000
    signed = dkim.sign(raw, b"test", b"example.org", key, canonicalize=(b"simple", b"simple")) + raw
    arrived = site.deliver(signed)
    assert verdict_of(arrived) == "untrained"
    assert arrived.endswith(signed)
    assert dkim.verify(arrived, dnsfunc=lambda *_, **__: record)


def test_submitted_and_authenticated_mail_is_not_scored(site):
    assert not spam_headers(site.deliver(SPAM, port=site.postfix.submission_port))
    arrived = site.deliver(b"X-Spam-Flag: YES\r\n" + SPAM, xclient="LOGIN=bob")
    assert arrived.endswith(SPAM)
    assert not spam_headers(arrived)


def test_spam_is_rejected_on_request_and_all_mail_is_deferred_while_we_are_down(site):
    site.daemon.reload(CONFIG.format(port=site.postfix.filter_port) + "reject_score = 20")
    with pytest.raises(smtplib.SMTPDataError, match=r"550.*rejected as spam"):
        site.deliver(SPAM)
    assert site.deliver(HAM).endswith(HAM)
    site.daemon.stop()
    with pytest.raises(smtplib.SMTPSenderRefused, match="451"):
        site.deliver(HAM)


def test_a_stop_waits_for_a_sender_who_has_begun_the_message(site):
    with site.postfix.client() as client, MilterClient(site.postfix.filter_port) as idle:
        client.ehlo()
        client.mail("bob@example.org")
        client.rcpt("alice@example.test")
        assert client.docmd("DATA")[0] == 354
        site.daemon.process.terminate()
        assert idle.recv(1) == b""
        client.send(SPAM + b".\r\n")
        assert client.getreply()[0] == 250
    assert verdict_of(wait_until(lambda: site.mailbox.deliveries)[0].content) == "spam"


MILTERTEST = """
conn = mt.connect("inet:" .. port .. "@127.0.0.1")
assert(mt.conninfo(conn, "out.example.org", "203.0.113.9") == nil)
assert(mt.helo(conn, "out.example.org") == nil)
assert(mt.mailfrom(conn, "bob@example.org") == nil)
assert(mt.rcptto(conn, "alice@example.test") == nil)
assert(mt.header(conn, "X-Spam-Report", "forged") == nil)
assert(mt.header(conn, "Subject", "Lunch") == nil)
assert(mt.eoh(conn) == nil)
assert(mt.bodystring(conn, body) == nil)
assert(mt.eom(conn) == nil)
assert(mt.getreply(conn) == SMFIR_CONTINUE)
assert(mt.eom_check(conn, MT_HDRDELETE, "x-spam-report"))
mt.echo(mt.getheader(conn, "X-Spam-Flag", 0))
mt.disconnect(conn)
"""


def test_miltertest_sees_the_edits(scratch):
    miltertest, port = need("miltertest", package="miltertest"), free_port()
    command = [miltertest, "-D", f"port={port}", "-D", f"body={SPAM.decode().split()[-1]}"]
    with Daemon(scratch, CONFIG.format(port=port)):
        assert subprocess.check_output(command, input=MILTERTEST, text=True).strip() == "YES"
