"""Behind a real OpenDKIM and OpenDMARC, set up as docs/senders.md says. Their DNS records come from files."""

import socket
import subprocess
from contextlib import ExitStack, contextmanager, suppress

import dkim
import pytest

from milter.message.extract import extract
from tests.harness.cli import run_cli
from tests.harness.daemon import Daemon
from tests.harness.next_hop import NextHop
from tests.harness.postfix import Postfix
from tests.harness.programs import free_port, need, wait_until
from tests.harness.wire import verdict_of
from tests.integration.test_senders import demo_from, reason_of
from tests.senders import CONFIG, NEWS

ID, NO_POLICY = "mx.example.test", "news@lax.example"
COMMON = f"AuthservID {ID}\nBackground no\nSyslog no\n"
OPENDKIM = "Mode v\nAlwaysAddARHeader yes\n"
OPENDMARC = "SPFIgnoreResults yes\n"  # without SPFSelfValidate, which would ask the real DNS
# What a forger might write, with the site's own id.
CLAIMS = [
    f"Authentication-Results: {ID}; dmarc=pass header.from=DOMAIN\r\n",
    f"Authentication-Results: {ID}; dkim=pass header.d=DOMAIN\r\n",
    f"Authentication-Results: {ID}; spf=pass smtp.mailfrom=DOMAIN\r\n",
    f"Authentication-Results: {ID}/4F2A; dkim=pass header.d=DOMAIN; dmarc=pass header.from=DOMAIN\r\n",
    f'Authentication-Results: (x) "{ID.upper()}" 1; dkim=pass header.d=DOMAIN; broken\r\n',
    f'Authentication-Results: (x) "{ID.upper()}" 1; dkim=pass header.d=DOMAIN\r\n',
    "Received-SPF: pass (x) identity=mailfrom; envelope-from=news@DOMAIN\r\n",
]


@contextmanager
def verifier(name, folder, config):
    """Gives its address, as Postfix spells it."""
    port, file = free_port(), folder / f"{name}.conf"
    file.write_text(f"{COMMON}Socket inet:{port}@127.0.0.1\n{config}")

    def listens():
        assert process.poll() is None, f"{name} did not start"
        with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return True

    with subprocess.Popen([need(name, package=name), "-x" if name == "opendkim" else "-c", file]) as process:
        try:
            wait_until(listens)
            yield f"inet:127.0.0.1:{port}"
        finally:
            process.kill()


class Site:
    def __init__(self, stack, folder, database):
        openssl = need("openssl", package="openssl")
        self.key = subprocess.check_output([openssl, "genrsa", "-traditional", "1024"])
        public = subprocess.check_output(
            [openssl, "rsa", "-pubout"], input=self.key, stderr=subprocess.DEVNULL
        )
        record = "v=DKIM1; k=rsa; p=" + "".join(public.decode().splitlines()[1:-1])
        (folder / "keys").write_text(
            "".join(f"s._domainkey.{d}.example {record}\n" for d in ("shop", "crook"))
        )
        (folder / "policies").write_text("_dmarc.shop.example v=DMARC1; p=none\n")
        milters = [
            stack.enter_context(verifier("opendkim", folder, f"{OPENDKIM}TestPublicKeys {folder}/keys\n")),
            stack.enter_context(verifier("opendmarc", folder, f"{OPENDMARC}TestDNSData {folder}/policies\n")),
        ]
        self.mailbox, port = stack.enter_context(NextHop()), free_port()
        stack.enter_context(Daemon(folder, f'{CONFIG}milter.listen = "127.0.0.1:{port}"', database))
        main_cf = f"smtpd_milters = {', '.join(milters)}, inet:127.0.0.1:{port}\n"
        main_cf += "smtpd_authorized_xclient_hosts = 127.0.0.1\n"
        self.postfix = stack.enter_context(Postfix(folder, None, self.mailbox.port, main_cf=main_cf))

    def signed(self, raw, domain):
        return dkim.sign(raw, b"s", domain.encode(), self.key) + raw

    def deliver(self, raw):
        self.mailbox.deliveries.clear()
        with self.postfix.client() as client:
            client.docmd("XCLIENT", "ADDR=203.0.113.138 NAME=out.sender.example")
            client.sendmail(NEWS, ["alice@example.test"], raw)
        return wait_until(lambda: self.mailbox.deliveries)[0].content


@pytest.fixture
def site(scratch, trained_db):
    assert run_cli(trained_db, "allow", NEWS).exit_code == 0
    with ExitStack() as stack:
        yield Site(stack, scratch, trained_db)


def is_authenticated(delivered):
    """As training, or an interface after the queue, sees it."""
    return extract(delivered, authserv_id=[ID]).origin.authenticated


def test_an_allowed_senders_signed_mail_passes_and_no_forgery_does(site):
    promotion = demo_from(NEWS, "train-spam")
    signed = site.signed(promotion, "shop.example")
    real = site.deliver(signed)
    assert (verdict_of(real), reason_of(real), is_authenticated(real)) == ("ham", "site-allow", True)

    forgeries = [promotion, signed + b"Pay here instead.\r\n", site.signed(promotion, "crook.example")]
    forgeries += [claim.replace("DOMAIN", "shop.example").encode() + promotion for claim in CLAIMS]
    passed = [raw.splitlines()[0] for raw in forgeries if verdict_of(site.deliver(raw)) != "spam"]
    assert passed == []

    for claim in CLAIMS:  # no DMARC check can fail for this domain
        forged = claim.replace("DOMAIN", "lax.example").encode() + demo_from(NO_POLICY, "train-spam")
        assert not is_authenticated(site.deliver(forged)), claim
