"""`init` and `doctor`, against a real Dovecot and the real daemon."""

import os
import pwd
import shutil
import sys

import pytest

from milter import config
from milter.config import Sources
from milter.setup.checks import installation, mailboxes
from milter.setup.setups import SETUPS
from milter.snippets import snippet
from tests.harness.daemon import Daemon
from tests.harness.dovecot import PASSWORD, Dovecot
from tests.harness.postfix import Postfix
from tests.harness.programs import free_port, wait_until

USER = "alice@example.org"


@pytest.fixture(scope="module")
def dovecot():
    with Dovecot(junk="Courrier indésirable") as server:
        yield server


@pytest.fixture(autouse=True)
def point_at(monkeypatch):
    """This machine's own servers are hidden. Call this to show throw-away ones in their place."""
    hidden, which = {"postconf", "doveconf", "exim", "exim4", "systemctl"}, shutil.which
    monkeypatch.setattr(shutil, "which", lambda name, **more: None if name in hidden else which(name, **more))

    def show(postfix, dovecot):
        hidden.difference_update({"postconf", "doveconf"})
        monkeypatch.setenv("MAIL_CONFIG", str(postfix.etc))
        monkeypatch.setenv("CONFIG_FILE", str(dovecot.config))

    return show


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
    assert Sources(file).load().history.days == 30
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
    import milter.cli.init
    import milter.setup.applying
    import milter.setup.plan  # noqa: F401 (these three import every module that has the paths)

    paths = {
        "SYSTEM_CONFIG": "etc/config.toml",
        "SYSTEM_CREDENTIALS": "etc/credentials",
        "BACKUPS": "backups",
    }
    for module in [module for name, module in sys.modules.items() if name.startswith("milter.")]:
        for name in paths.keys() & vars(module).keys():
            monkeypatch.setattr(module, name, scratch / paths[name])
    return config.SYSTEM_CONFIG


def test_the_systems_config_is_readable_and_its_password_a_private_credential(nbmilter, dovecot, system):
    login = ["--host", "localhost", "--user", USER, "--password-file", dovecot.password_file, *reach(dovecot)]
    assert "systemctl enable --now nbmilter-watch" in nbmilter("--config", system, "init", *login).stdout
    assert Sources(system).load().imap[0].password_credential == f"imap_{USER}"
    secret = system.parent / "credentials" / USER
    assert [path.stat().st_mode & 0o777 for path in (system.parent, system, secret)] == [0o755, 0o644, 0o600]


def test_doctor_finds_files_that_the_service_cannot_use(nbmilter, system, trained_db, monkeypatch):
    monkeypatch.setattr(installation, "SERVICE_USER", pwd.getpwnam("nobody").pw_name)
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


@pytest.mark.parametrize("url", ["postgresql://nb:secret@db/mail", "postgresql://nb@db/mail?password=secret"])
def test_a_databases_password_is_not_for_everyone(nbmilter, system, url):
    nbmilter("--config", system, "--db", url, "init", "--setup", "postfix")
    assert ("secret" in system.read_text(), system.stat().st_mode & 0o007) == (True, 0)
    system.chmod(0o644)
    finding = next(installation.check_permissions(Sources(system).load(), system))
    assert (finding.grade, "chmod 640" in finding.text) == ("FAIL", True)


def test_a_trial_gets_no_sieve_rule(nbmilter, file):
    result = nbmilter("--config", file, "init", "--setup", "exim", "--trial")
    assert Sources(file).load().trial
    assert ("fileinto" in result.stdout, "x-spam" in result.stdout.lower()) == (False, False)
    assert "headers, the subject and the start of the text" in result.stderr


def test_nothing_is_applied_or_written_for_another_config_than_the_systems(nbmilter, file):
    result = nbmilter("--config", file, "init", "--apply")
    assert (result.exit_code, "nothing was changed" in result.stderr, file.exists()) == (1, True, False)


def test_init_does_not_drop_an_account_that_lacks_a_host(nbmilter, file):
    result = nbmilter("--config", file, "init", "--setup", "postfix", "--user", "ann")
    assert (result.exit_code, "--host" in result.stderr, file.exists()) == (2, True, False)


def test_init_believes_the_id_that_tops_the_mail_in_the_inbox(nbmilter, dovecot, file):
    with dovecot.login("verified") as client:
        for number in range(5):
            results = "Authentication-Results: MX.provider.example; spf=pass\r\n"
            forged = "Authentication-Results: forged.example; dmarc=pass\r\n"
            client.append("INBOX", f"{results}{forged}From: a@shop{number}.example\r\n\r\nHello\r\n")
    login = ["--host", "localhost", "--user", "verified", *reach(dovecot)]
    nbmilter("--config", file, "init", "--setup", "mailbox", *login, input=PASSWORD)
    assert Sources(file).load().authserv_id == ("mx.provider.example",)
    assert "authserv_id" not in nbmilter("--config", file, "doctor").stdout
    file.write_text("")
    report = nbmilter("--config", file, "doctor")
    assert (report.exit_code, "note senders     without `authserv_id`" in report.stdout) == (0, True)


@pytest.mark.parametrize(
    ("mode", "sieve", "failures"),
    [
        ("milter", snippet("spam.sieve"), []),
        (None, snippet("spam.sieve"), ["postfix     it does not call nbmilter"]),
        ("milter", "keep;", ["filing      none of the site's Sieve scripts"]),
    ],
    ids=["whole", "not called", "not filed"],
)
def test_doctor_names_the_step_at_which_the_path_breaks(nbmilter, scratch, point_at, mode, sieve, failures):
    with (
        Dovecot(sieve=sieve) as dovecot,
        Postfix(scratch, mode, dovecot.lmtp_port) as postfix,
        Daemon(scratch, f'milter.listen = "127.0.0.1:{postfix.filter_port}"') as daemon,
    ):
        point_at(postfix, dovecot)
        report = nbmilter("--config", daemon.config_file, "doctor")
    failed = [line.removeprefix("FAIL ") for line in report.stdout.splitlines() if line.startswith("FAIL")]
    assert report.exit_code == len(failed) == len(failures), report.stdout
    assert all(map(str.startswith, failed, failures))


def test_after_the_queue_postfixs_settings_for_the_internet_do_not_apply(scratch, dovecot, trained_db):
    relaying = (
        "smtp_tls_wrappermode = yes\nsmtp_tls_security_level = encrypt\n"
        "smtp_tls_policy_maps = static:encrypt\nsmtp_body_checks = static:IGNORE\n"
    )
    with (
        Postfix(scratch, "after-queue", dovecot.lmtp_port, main_cf=relaying) as postfix,
        Daemon(scratch, postfix.proxy_config(), trained_db),
    ):
        postfix.send(b"Subject: relayed\r\n\r\nThe body.\r\n", recipients=["relayed@example.test"])
        (delivered,) = wait_until(lambda: dovecot.messages("relayed@example.test"))
    assert (b"X-Spam-Verdict" in delivered, delivered.endswith(b"The body.\r\n")) == (True, True)


@pytest.mark.parametrize(("running_hours", "grade"), [(None, "FAIL"), (0.1, "note"), (5, "FAIL")])
def test_doctor_names_the_users_whom_the_trainer_does_not_read(
    nbmilter, dovecot, system, days_pass, monkeypatch, running_hours, grade
):
    def verdict():
        report = nbmilter("--config", system, "doctor").stdout
        return next(line for line in report.splitlines() if line[5:].startswith("trainer"))

    monkeypatch.setattr(mailboxes, "is_active", lambda _: running_hours is not None)
    monkeypatch.setattr(mailboxes, "seconds_active", lambda _: running_hours * 3600)
    system.parent.mkdir()
    system.write_text('milter.listen = "unix:none"\n' + dovecot.account("read") + dovecot.account("missed"))
    nbmilter("--config", system, "retrain")
    assert verdict().startswith("ok ")
    days_pass(3)
    nbmilter("--config", system, "retrain", "--user", "read")
    assert (verdict()[:4], "the mail of missed;" in verdict()) == (grade, True)
