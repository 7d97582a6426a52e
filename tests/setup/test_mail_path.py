"""Exim's and Sendmail's own renderings of the snippets, as `doctor` reads them."""

import subprocess

from milter.config import Address
from milter.setup.checks.mail_path import check_exim, check_sendmail
from tests.harness import unpacked


def test_exim_is_seen_to_ask_this_listener_and_no_other(scratch):
    unpacked.exim(scratch, 783, 2424)
    config = subprocess.check_output(
        [unpacked.ROOT / "usr/sbin/exim4", "-C", scratch / "exim.conf", "-bP", "config"], text=True
    )
    assert [check_exim(config, Address(f"127.0.0.1:{port}")).grade for port in (783, 78)] == ["ok", "FAIL"]
    assert check_exim(config.replace("spam =", "domains ="), Address("127.0.0.1:783")).grade == "FAIL"


def test_sendmail_is_seen_to_call_this_listener_and_no_other(scratch):
    unpacked.sendmail(scratch, 8894, 2424)
    config, ours = (scratch / "sendmail.cf").read_text(), Address("127.0.0.1:8894")
    assert [check_sendmail(config, each).grade for each in (ours, Address("127.0.0.1:8891"))] == [
        "ok",
        "FAIL",
    ]
    assert check_sendmail(config.replace("InputMailFilters=nbmilter", ""), ours).grade == "FAIL"
