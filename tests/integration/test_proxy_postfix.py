"""The proxy behind a real Postfix, as its smtpd_proxy_filter and its content_filter."""

import base64
import re
import smtplib
import subprocess
from contextlib import ExitStack
from tempfile import TemporaryDirectory
from types import SimpleNamespace

import dkim
import pytest

from tests.harness.daemon import Daemon
from tests.harness.next_hop import NextHop
from tests.harness.postfix import Postfix
from tests.harness.programs import need, wait_until
from tests.harness.wire import header, sendable
from tests.mail import demo_mail

SIZE_LIMIT = 2_000_000
HAM = sendable(demo_mail("unseen-ham")[0])
SPAM = sendable(demo_mail("train-spam")[0])


@pytest.fixture(scope="module", params=["before-queue", "after-queue"])
def shared_site(request, demo_database):
    main_cf = f"message_size_limit = {SIZE_LIMIT}\n"
    main_cf += "virtual_alias_maps = inline:{all@example.test=bob@example.test}\n"
    with ExitStack() as stack:
        folder = stack.enter_context(TemporaryDirectory(dir="/tmp"))
        box = stack.enter_context(NextHop())
        postfix = stack.enter_context(Postfix(folder, request.param, box.port, main_cf=main_cf))
        daemon = stack.enter_context(Daemon(folder, postfix.proxy_config(), demo_database))
        yield SimpleNamespace(mode=request.param, box=box, postfix=postfix, daemon=daemon)


@pytest.fixture
def site(shared_site):
    shared_site.box.deliveries.clear()
    yield shared_site
    wait_until(lambda: not shared_site.postfix.queued())
    assert "status=bounced" not in shared_site.postfix.log()


def arrival(site):
    return wait_until(lambda: site.box.deliveries).pop()


def test_mail_is_tagged_and_logged_with_postfixs_queue_id_and_the_real_client(site):
    site.postfix.send(b"X-Spam-Flag: YES\r\n" + HAM)
    content = arrival(site).content
    assert content.endswith(HAM)
    assert (header(content, "X-Spam-Verdict"), header(content, "X-Spam-Flag")) == ("ham", None)
    first_queue_id = re.findall(r"ESMTP id (\w+)", content.removesuffix(HAM).decode())[-1]
    wait_until(lambda: f"{first_queue_id}: interface=smtp verdict=ham" in site.daemon.log())
    wait_until(lambda: re.search(r"postfix/filtered/smtpd.*orig_client=", site.postfix.log()))


def test_the_submission_port_is_not_filtered(site):
    site.postfix.send(SPAM, port=site.postfix.submission_port)
    assert b"X-Spam" not in arrival(site).content


def test_a_strict_dkim_signature_over_awkward_bytes_still_verifies(site):
    openssl = need("openssl", package="openssl")
    key = subprocess.check_output([openssl, "genrsa", "-traditional", "1024"])
    public = subprocess.run(
        [openssl, "rsa", "-pubout", "-outform", "DER"], input=key, capture_output=True
    ).stdout
    message = (
        b"From: s@example.org\r\nSubject:  caf\xe9,\r\n\tfolded \r\nContent-Transfer-Encoding: 8bit\r\n\r\n"
        b"form\x0cfeed  \r\n.\r\n..\r\n.text\r\n\x93\xfa\x96\x7b\r\n" + b"x" * 1_000_000 + b"\r\n\r\n"
    )
    signed = dkim.sign(message, b"s", b"example.org", key, canonicalize=(b"simple", b"simple")) + message
    site.postfix.send(signed, mail_options=["BODY=8BITMIME"])
    content = arrival(site).content
    assert header(content, "X-Spam-Verdict") in ("ham", "unsure", "spam")
    assert content.endswith(signed)
    assert dkim.verify(content, dnsfunc=lambda *_, **__: b"v=DKIM1; p=" + base64.b64encode(public))


def test_a_null_sender_and_dsn_parameters_reach_the_mailbox(site):
    options = {
        "mail_options": ["RET=HDRS", "ENVID=MiXed", "AUTH=<>"],
        "rcpt_options": ["NOTIFY=NEVER", "ORCPT=rfc822;Al@example.test"],
    }
    site.postfix.send(HAM, "", ['"A b"@example.test'], **options)
    mail = arrival(site)
    assert {b"FROM:<>", b"RET=HDRS", b"ENVID=MiXed"} < set(mail.sender.split())
    assert mail.recipients == [b'RCPT TO:<"A b"@example.test> ORCPT=rfc822;Al@example.test NOTIFY=NEVER']


def test_non_ascii_addresses_pass_and_aliases_still_work(site):
    site.postfix.send(
        HAM, "jörg@example.org", ["用户@example.test", "all@example.test"], mail_options=["SMTPUTF8"]
    )
    mail = arrival(site)
    assert mail.sender.decode().startswith("MAIL FROM:<jörg@example.org>")
    assert {line.decode().split()[1] for line in mail.recipients} == {
        "TO:<用户@example.test>",
        "TO:<bob@example.test>",
    }


def test_our_headers_cannot_make_queued_mail_too_large(site):
    message = HAM + (b"x" * 98 + b"\r\n") * ((SIZE_LIMIT - len(HAM) - 2000) // 100)
    refused = 0
    for size in range(0, 24, 2):  # from well under Postfix's limit to just over it
        try:
            site.postfix.send(message + (b"x" * 98 + b"\r\n") * size)
        except smtplib.SMTPResponseException as refusal:
            assert refusal.smtp_code == 552
            refused += 1
        else:
            arrival(site)
    assert 0 < refused < 12


def test_a_reject_score_refuses_spam_before_the_queue_and_only_tags_it_after(site):
    site.daemon.reload(site.postfix.proxy_config() + "reject_score = 5\n")
    try:
        if site.mode == "before-queue":
            with pytest.raises(smtplib.SMTPDataError, match=r"550.*rejected as spam"):
                site.postfix.send(SPAM)
        else:
            site.postfix.send(SPAM)
            assert header(arrival(site).content, "X-Spam-Flag") == "YES"
    finally:
        site.daemon.reload(site.postfix.proxy_config())


def test_mail_waits_while_the_daemon_is_down(site):
    site.daemon.stop()
    try:
        if site.mode == "before-queue":
            with pytest.raises(smtplib.SMTPDataError, match="451"):
                site.postfix.send(HAM)
        else:
            site.postfix.send(HAM)
            wait_until(lambda: "status=deferred" in site.postfix.log())
    finally:
        site.daemon.start()
    if site.mode == "before-queue":
        site.postfix.send(HAM)
    assert header(arrival(site).content, "X-Spam-Verdict") == "ham"
