import smtplib

import pytest

from tests.harness.daemon import Daemon
from tests.harness.next_hop import NextHop
from tests.harness.programs import free_port, wait_until
from tests.harness.unpacked import exim, sendmail
from tests.harness.wire import FORGED, HAM, SPAM, crlf, spam_headers
from tests.mail import demo_mail


@pytest.mark.parametrize(("start", "table"), [(exim, "spamd"), (sendmail, "milter")])
def test_the_snippet_tags_incoming_mail_only_and_defers_while_we_are_down(
    start, table, scratch, trained_db, nbmilter
):
    port = free_port()

    def deliver(raw, port=None):
        mailbox.deliveries.clear()
        server.send(raw, port)
        return wait_until(lambda: mailbox.deliveries)[0].content

    with NextHop() as mailbox, start(scratch, port, mailbox.port) as server:
        with Daemon(scratch, f'[{table}]\nlisten = "127.0.0.1:{port}"', trained_db):
            for raw in (SPAM, *(crlf(demo_mail(name)[0]) for name in ("unseen-ham", "unseen-spam"))):
                arrived = deliver(FORGED + raw)
                assert spam_headers(arrived) == spam_headers(nbmilter("filter", input=raw).stdout_bytes)
                assert arrived.startswith(b"X-Spam-Status: ")
                assert arrived.endswith(raw.partition(b"\r\n\r\n")[2])
            assert not spam_headers(deliver(SPAM, server.submission_port))
        with pytest.raises(smtplib.SMTPResponseException, match=r"^\(451"):
            server.send(HAM)
