"""`init` and `doctor`, against a real Dovecot and the real daemon."""

import os
import pwd

import pytest

from milter import config
from milter.cli import doctor, init
from milter.cli.setups import SETUPS
from milter.config import Sources
from milter.snippets import snippet
from tests.integration.daemon import Daemon
from tests.integration.dovecot import Dovecot
from tests.programs import free_port

USER = "alice@example.org"


@pytest.fixture(scope="module")
def dovecot():
    with Dovecot(junk="Courrier indésirable") as server:
        yield server


@pytest.fixture
def file(tmp_path):
    return tmp_path / "new folder" / "config.toml"


def reach(dovecot):
    return ["--port", dovecot.port, "--ca-file", dovecot.ca_file]


@pytest.mark.parametrize("name", [name for name in SETUPS if name != "mailbox"])
def test_init_prints_lines_that_match_the_config_it_writes(nbmilter, file, name):
    printed = nbmilter("--config", file, "init", "--setup", name).stdout
    (listener,) = Sources(file).load().listeners.values()
    assert str(listener.listen.port) in printed
    assert str(getattr(listener, "relay", listener.listen).port) in printed
    assert snippet("spam.sieve") in printed
    assert "exists" in nbmilter("--config", file, "init", "--setup", name).stderr


def test_init_asks_tries_the_login_and_proposes_folders(nbmilter, dovecot, file):
    answers = ["mailbox", "localhost", USER, dovecot.password_file.read_text().strip(), "", "inbox"]
    result = nbmilter("--config", file, "init", *reach(dovecot), input="\n".join(answers) + "\n")
    assert "sort --watch" in result.stdout
    (account,) = Sources(file).load().imap
    assert (account.spam, account.ham) == (("Courrier indésirable",), ("inbox",))
    assert account.password_file.stat().st_mode & 0o077 == 0
    assert nbmilter("--config", file, "doctor").exit_code == 0


def test_init_writes_nothing_if_the_login_fails(nbmilter, dovecot, file):
    result = nbmilter(
        "--config", file, "init", "--host", "localhost", "--user", USER, *reach(dovecot), input="no\n"
    )
    assert (result.exit_code, "login refused" in result.stderr, file.parent.exists()) == (1, True, False)


@pytest.fixture
def system(scratch, monkeypatch):
    """A stand-in for /etc/nbmilter."""
    for module in (config, init, doctor):
        monkeypatch.setattr(module, "SYSTEM_CONFIG", scratch / "etc" / "config.toml")
    monkeypatch.setattr(init, "SYSTEM_CREDENTIALS", scratch / "etc" / "credentials")
    return config.SYSTEM_CONFIG


def test_the_systems_config_is_readable_and_its_password_a_private_credential(nbmilter, dovecot, system):
    login = ["--host", "localhost", "--user", USER, "--password-file", dovecot.password_file, *reach(dovecot)]
    assert (
        "systemctl enable --now nbmilter nbmilter-watch"
        in nbmilter("--config", system, "init", *login).stdout
    )
    assert Sources(system).load().imap[0].password_credential == f"imap_{USER}"
    secret = system.parent / "credentials" / USER
    assert [path.stat().st_mode & 0o777 for path in (system.parent, system, secret)] == [0o755, 0o644, 0o600]


def test_doctor_finds_files_that_the_service_cannot_use(nbmilter, system, trained_db, monkeypatch):
    monkeypatch.setattr(doctor, "SERVICE_USER", pwd.getpwnam("nobody").pw_name)
    nbmilter("--config", system, "init", "--setup", "postfix")
    report = nbmilter("--config", system, "doctor").stdout
    assert f"cannot use {system}" not in report
    assert (f"chown nobody {trained_db}`" in report) == (os.geteuid() == 0)


def test_doctor_passes_a_healthy_site_and_says_how_to_mend_each_fault(nbmilter, dovecot, scratch, trained_db):
    text = "".join(
        f'{name}.listen = "127.0.0.1:{free_port()}"\n' for name in ("lmtp", "milter", "spamd", "metrics")
    )
    text += f'lmtp.relay = "127.0.0.1:{dovecot.lmtp_port}"\n{dovecot.account(USER)}'
    dovecot.password_file.chmod(0o600)
    with Daemon(scratch, text, trained_db) as daemon:
        healthy = nbmilter("--config", daemon.config_file, "doctor")
    assert (healthy.exit_code, healthy.stdout.count("\nok ")) == (0, 8), healthy.stdout
    assert dovecot.messages(USER, "INBOX") == []

    trained_db.write_bytes(b"rubbish" * 100)
    dovecot.password_file.chmod(0o644)
    daemon.config_file.write_text(
        text.replace(f":{dovecot.lmtp_port}", f":{dovecot.starttls_port}") + 'spam = ["X"]'
    )
    sick = nbmilter("--config", daemon.config_file, "doctor")
    assert (sick.exit_code, sick.stdout.count("\nFAIL ")) == (1, 7), sick.stdout
    for advice in (
        "restore a backup",
        "chmod o=",
        "systemctl enable",
        "change `lmtp.relay`",
        'no folder "X"',
    ):
        assert advice in sick.stdout


def test_a_certificate_for_another_name_is_not_called_private(nbmilter, dovecot, file):
    """127.1 reaches the same server, under a name that its certificate lacks."""
    result = nbmilter(
        "--config", file, "init", "--host", "127.1", "--user", USER, *reach(dovecot), input="no\n"
    )
    assert "the name that is on its certificate" in result.stderr


def test_doctor_notes_logins_that_no_address_leads_to(nbmilter, dovecot, tmp_path):
    accounts = "".join(dovecot.account(user) for user in ("ann", "bob", USER))
    (file := tmp_path / "config.toml").write_text(
        f'milter.listen = "unix:none"\naliases."bob@example.org" = "bob"\n{accounts}'
    )
    assert "these logins have none: ann;" in nbmilter("--config", file, "doctor").stdout
