"""The servers' own renderings of their configs, as `doctor` reads them."""

import subprocess

import pytest

from milter.config import Address, Sources
from milter.setup.checks.mail_path import check_acl_plugin, check_exim, check_sendmail, check_size_limit
from milter.setup.postfix import read_postfix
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


def settings_from(folder, config):
    (folder / "config.toml").write_text(config)
    return Sources(folder / "config.toml").load()


@pytest.mark.parametrize(
    ("calling", "limit", "grades"),
    [
        ("content_filter = smtp:[127.0.0.1]:10025", 2**20, []),
        ("content_filter = smtp:[127.0.0.1]:10025", 2**20 + 1, ["FAIL"]),
        ("content_filter = smtp:[127.0.0.1]:10025", 0, ["FAIL"]),
        ("mailbox_transport = lmtp:inet:127.0.0.1:10024", 2**21, ["FAIL"]),
        ("smtpd_proxy_filter = 127.0.0.1:10025", 2**21, []),
    ],
)
def test_after_the_queue_our_size_limit_must_cover_postfixs(tmp_path, monkeypatch, calling, limit, grades):
    (tmp_path / "main.cf").write_text(f"{calling}\nmessage_size_limit = {limit}\n")
    (tmp_path / "master.cf").write_text("smtp inet n - n - - smtpd\n")
    monkeypatch.setenv("MAIL_CONFIG", str(tmp_path))
    config = '[limits]\nmessage_mb = 1\n[smtp]\nlisten = "127.0.0.1:10025"\nrelay = "127.0.0.1:10026"\n'
    config += '[lmtp]\nlisten = "127.0.0.1:10024"\nrelay = "127.0.0.1:10027"\n'
    findings = check_size_limit(read_postfix(), settings_from(tmp_path, config))
    assert [finding.grade for finding in findings] == grades


@pytest.mark.parametrize(
    ("plugins", "users", "grades"),
    [("acl", '["ann"]', ["note"]), ("quota", '["ann"]', []), ("acl", "[]", [])],
)
def test_the_acl_plugin_is_noted_for_a_master_login(tmp_path, monkeypatch, plugins, users, grades):
    (tmp_path / "dovecot.conf").write_text(f"protocol imap {{\n  mail_plugins = {plugins}\n}}\n")
    monkeypatch.setenv("CONFIG_FILE", str(tmp_path / "dovecot.conf"))
    config = f'[[imap]]\nhost = "localhost"\nuser = "master"\npassword_command = "true"\nusers = {users}\n'
    assert [finding.grade for finding in check_acl_plugin(settings_from(tmp_path, config))] == grades
