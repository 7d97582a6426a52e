import pytest

from milter.message.extract import read
from tests.harness.dovecot import Dovecot
from tests.harness.postfix import Postfix
from tests.harness.programs import wait_until
from tests.message.samples import crlf, multipart, page, part

USER = "alice@example.test"
HEAD = (
    "From: ann@example.net\nTo: alice@example.test\nBcc: bob@example.test\nMIME-Version: 1.0\nSubject: {}\n"
)
# Postfix's own defaults, which the fixture turns off.
CHANGES = """
lmtp_line_length_limit = 998
message_drop_headers = bcc, content-length, resent-bcc, return-path
local_header_rewrite_clients = permit_inet_interfaces
"""


@pytest.mark.parametrize("more", ["", "lmtp_discard_lhlo_keywords = 8bitmime\n"], ids=["8 bits", "7 bits"])
def test_what_postfix_and_dovecot_change_leaves_identity_and_extract_alone(scratch, more):
    sent = [
        part("word" * 900 + "\n." + "dot" * 700 + "\n", headers=HEAD.format("long " * 300)),
        part("bare\rreturn, \0 and trailing space \nFrom here\n", headers=HEAD.format("odd bytes")),
        multipart(page("<p>Grüße " * 300), part(b"\xff\xfe", "image/gif"), headers=HEAD.format("eight bits")),
    ]
    with Dovecot() as dovecot, Postfix(scratch, None, dovecot.lmtp_port, main_cf=CHANGES + more) as postfix:
        assert dovecot.messages(USER) == []  # and the mailbox exists before three deliveries race for it
        for raw in sent:
            postfix.send(crlf(raw), mail_options=["BODY=8BITMIME"])
        wait_until(lambda: postfix.log().count("status=sent") == len(sent))
        served = dovecot.messages(USER)
    assert all(b"Message-Id" in raw and b"Bcc" not in raw for raw in served)
    assert any(b"quoted-printable" in raw for raw in served) == bool(more)
    assert set(map(read, served)) == set(map(read, sent))
