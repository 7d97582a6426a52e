"""Logging in, and failing to."""

import re
import socket

import pytest

from milter.config import ImapAccount
from milter.errors import NbmilterError
from milter.imap import connection, download, retrainer
from milter.imap.folders import survey
from tests.harness.cli import run_cli
from tests.harness.dovecot import MASTER, MASTER_PASSWORD, PASSWORD, Dovecot
from tests.harness.person import Person, letter
from tests.harness.programs import free_port
from tests.harness.provider import Customer, Provider, make_certificate


def configure(person, more="", **changes):
    """The person's account with some keys changed, or with None taken out."""
    keys = dict(line.split(" = ") for line in person.dovecot.account(person.address).splitlines()[1:])
    keys |= {key: repr(value) for key, value in changes.items()}
    table = "".join(f"{key} = {value}\n" for key, value in keys.items() if value != "None")
    person.config.write_text(f"[[imap]]\n{table}{more}")


def by_command(command):
    return {"password_file": None, "password_command": command}


def test_starttls_a_command_a_credential_and_a_file_from_windows_all_log_in(person, tmp_path, monkeypatch):
    (tmp_path / "imap").write_bytes(f"\ufeff{PASSWORD}\r\n".encode())
    monkeypatch.setenv("CREDENTIALS_DIRECTORY", str(tmp_path))
    for changes in (
        {"port": person.dovecot.starttls_port, "tls": "starttls"},
        by_command(f"echo {PASSWORD}"),
        {"password_file": None, "password_credential": "imap"},
        {"password_file": "imap"},
    ):
        raw = person.put("Junk", letter())
        configure(person, **changes)
        person.run("retrain")
        assert person.label(raw) == "spam"


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        (by_command("echo wrong-secret"), "login refused"),
        (by_command("echo wrong-secret; exit 3"), "exit status 3"),
        (by_command("true"), "empty password"),
        ({"password_file": "absent"}, "absent: No such file"),
        ({"password_file": None, "password_credential": "imap"}, "LoadCredential"),
        ({"ca_file": None}, "bad certificate"),
        ({"ca_file": "absent.pem"}, "absent.pem: No such file"),
        ({"spam": ["Absent"]}, 'no folder "Absent"; there are: Archive, INBOX'),
        ({"spam": ["inbox"], "ham": ["INBOX"]}, "in both"),
        (lambda dovecot: {"port": free_port()}, "Connection refused"),
        (lambda dovecot: {"port": dovecot.starttls_port}, 'try tls = "starttls"'),
    ],
)
def test_a_failing_account_gives_one_line_and_the_next_goes_on(person, changes, cause, monkeypatch):
    monkeypatch.delenv("CREDENTIALS_DIRECTORY", raising=False)
    raw = person.put("Junk", letter())
    changes = changes(person.dovecot) if callable(changes) else changes
    configure(person, more=person.dovecot.account(person.address), **changes)
    result = person.run("retrain", status=1)
    (line,) = result.stderr.splitlines()
    assert cause in line
    assert "secret" not in result.output
    assert PASSWORD not in result.output
    assert person.label(raw) == "spam"


def test_outside_systemd_a_credential_is_read_from_where_the_units_load_it(tmp_path, monkeypatch):
    monkeypatch.delenv("CREDENTIALS_DIRECTORY", raising=False)
    monkeypatch.setattr(connection, "SYSTEM_CREDENTIALS", tmp_path)
    (tmp_path / "alice").write_text("secret\n")
    assert (
        connection.read_password(ImapAccount("host", "alice", password_credential="imap_alice")) == "secret"
    )


def test_a_silent_server_is_given_up_on(person, monkeypatch):
    monkeypatch.setattr(connection, "CONNECT_SECONDS", 0.1)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        configure(person, port=silent.getsockname()[1])
        assert "timed out" in person.run("retrain", status=1).stderr


def test_no_password_is_sent_to_a_server_without_starttls(tmp_path):
    with Dovecot() as dovecot:
        person = Person(dovecot, tmp_path)
        dovecot.stop()
        dovecot.config.write_text(dovecot.config.read_text() + "ssl = no\n")
        dovecot.start()
        configure(person, port=dovecot.starttls_port, tls="starttls")
        assert "no STARTTLS" in person.run("retrain", status=1).stderr


def test_a_server_that_takes_only_xoauth2_gets_a_token_from_a_command(tmp_path):
    with Dovecot() as dovecot:
        person = Person(dovecot, tmp_path)
        raw = person.put("Junk", letter())
        dovecot.stop()
        dovecot.config.write_text(dovecot.config.read_text() + "auth_mechanisms = xoauth2\n")
        dovecot.start()
        assert 'try auth = "xoauth2"' in person.run("retrain", status=1).stderr
        configure(person, auth="xoauth2", **by_command("echo old-token"))
        assert "the token may have expired" in person.run("retrain", status=1).stderr
        configure(person, auth="xoauth2", **by_command(f"echo {PASSWORD}"))  # this Dovecot's token
        person.run("retrain")
    assert person.label(raw) == "spam"


def test_a_master_login_learns_for_each_user_under_their_one_name(person, tmp_path):
    other = Person(person.dovecot, tmp_path)
    person.put("Junk", letter())
    other.put("Junk", letter())
    aliases = f'[aliases]\n"{other.address}" = "boss@example.org"\n'
    users = [person.address.upper(), other.address]
    configure(person, aliases, user=MASTER, users=users, **by_command(f"echo {MASTER_PASSWORD}"))
    person.run("retrain", "--user", "boss@example.org")
    assert [events[0].user for events in person.labels().values()] == ["boss@example.org"]
    person.run("retrain")
    assert {events[0].user for events in person.labels().values()} == {person.address, "boss@example.org"}

    configure(person, user=MASTER, users=users, password_file="absent")
    assert len(person.run("retrain", status=1).stderr.splitlines()) == 1


@pytest.mark.parametrize("checked_by", ["passdb", "userdb"])
def test_users_who_have_left_are_reported_and_passed_over(tmp_path, checked_by):
    with Dovecot(users=["ann"]) as dovecot:
        if checked_by == "userdb":  # Dovecot then hangs up on a user that it lacks
            (dovecot.folder / "users").write_text(f"ann:{{PLAIN}}{PASSWORD}::::::\n")
            userdb = f"driver = passwd-file\n  args = {dovecot.folder}/users\n  default_fields = uid="
            config = re.sub(r"driver = static\s+args = uid=", userdb, dovecot.config.read_text())
            dovecot.config.write_text(config.replace("result_success = continue", ""))
            dovecot.stop()
            dovecot.start()
        with dovecot.login("ann") as ann:
            ann.append("Junk", letter())
        gone = [f"gone{number}" for number in range(retrainer.MAX_WRONG_PASSWORDS)]
        account = dovecot.account(MASTER) + f"users = {[*gone, 'ann']}"
        dovecot.password_file.write_text(MASTER_PASSWORD)
        (tmp_path / "config.toml").write_text(account)
        result = run_cli(tmp_path / "db", "--config", tmp_path / "config.toml", "retrain")
    assert result.exit_code == 0
    assert re.findall(r"(gone\d) .*no such user", result.stderr) == gone
    assert result.stdout.splitlines()[1].split()[:2] == ["ann", "1"]


def test_a_wrong_master_password_is_not_tried_for_every_user(provider, customer):
    customer.config.write_text(provider.account() + 'users_command = "seq 100"')
    provider.override = lambda command: command.startswith("AUTH") and "NO [AUTHENTICATIONFAILED] no"
    assert "check the user and password" in customer.run("retrain", status=1).stderr
    assert provider.count("AUTH") == retrainer.MAX_WRONG_PASSWORDS


def test_a_list_of_users_that_cannot_be_read_stops_no_other_account(person):
    raw = person.put("Junk", letter())
    configure(person, more=person.dovecot.account(person.address), users_file="absent")
    assert "cannot read the users" in person.run("retrain", status=1).stderr
    assert person.label(raw) == "spam"


def test_a_server_that_makes_no_sense_stops_no_other_account(provider, person):
    provider.override = lambda command: command.startswith("EXAMINE") and "OK but no facts"
    raw = person.put("Junk", letter())
    person.config.write_text(provider.account() + person.config.read_text())
    assert "ann@example.org at 127.0.0.1: unexpected" in person.run("retrain", status=1).stderr
    assert person.label(raw) == "spam"


@pytest.mark.parametrize("trusted", ["ca.pem", "server.pem", "other.pem"])
def test_ca_file_may_hold_a_plain_ca_or_the_servers_own_certificate_but_no_other(tmp_path, trusted):
    make_certificate(tmp_path, "ca", "/CN=authority")
    make_certificate(tmp_path, "other")
    with Provider(tmp_path, make_certificate(tmp_path, "server", signer="ca")) as provider:
        provider.ca_file = tmp_path / trusted
        result = Customer(provider, tmp_path).run("retrain", status=int(trusted == "other.pem"))
    assert ("other.pem must hold the server's" in result.stderr) == (trusted == "other.pem")


def test_it_resumes_where_the_connection_dropped(person, monkeypatch):
    person.imap.multiappend("Junk", [letter() for _ in range(100)])
    real, asked = download._fetch, []

    def dropping(client, uids, *rest):
        asked.extend(uids)
        if 91 in uids and asked.count(91) == 1:
            client.socket().shutdown(socket.SHUT_RDWR)
        return real(client, uids, *rest)

    monkeypatch.setattr(download, "BATCH", 10)
    monkeypatch.setattr(download, "_fetch", dropping)
    assert person.run("retrain").stdout.splitlines()[1].split()[1] == "100"
    assert (asked.count(90), asked.count(91)) == (1, 2)


def test_a_survey_proposes_folders_given_a_password(person):
    dovecot = person.dovecot
    account = ImapAccount(
        "127.0.0.1", person.address, dovecot.port, ca_file=dovecot.ca_file, password_command="false"
    )
    assert survey(account, PASSWORD) == (
        ["Archive", "INBOX", "Junk", "Trash"],
        ["Junk"],
        ["INBOX", "Archive"],
        [],
        False,
    )
    with pytest.raises(NbmilterError, match="login refused"):
        survey(account, "wrong")


def test_without_an_account_it_says_so(nbmilter):
    result = nbmilter("retrain")
    assert result.exit_code == 1
    assert "no [[imap]] account" in result.stderr
