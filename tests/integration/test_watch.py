"""`--watch`."""

import signal
import socket
from contextlib import contextmanager
from threading import Event, Thread
from unittest import mock

import pytest

from milter.config import ModelSettings, Sources
from milter.imap import backoff, follower, watch
from milter.imap.retrainer import MailboxResult, Retrainer
from milter.imap.roster import Roster
from milter.store.database import Database
from milter.store.models import StoredModel
from tests.harness.daemon import Daemon
from tests.harness.dovecot import MASTER, MASTER_PASSWORD, Dovecot
from tests.harness.person import SEEN, Person, letter
from tests.harness.programs import wait_until
from tests.harness.provider import SPAM
from tests.mail import demo_mail


def started(process):
    assert any(line.startswith("Watching") for line in process.stderr)


def stop(process):
    """What it printed, once it has ended cleanly."""
    process.send_signal(signal.SIGTERM)
    assert process.wait(30) == 0
    messages = process.stderr.read()
    assert "Traceback" not in messages
    return process.stdout.read() + messages


def test_moves_and_flags_reach_the_stored_model_on_one_connection(person):
    moved, unread = person.put("Junk", letter()), person.put("INBOX", letter())
    stored = StoredModel(Database(str(person.database)), ModelSettings())
    # Dovecot now and then leaves the user's name out of this line.
    logouts = person.dovecot.log().count("Logged out")
    with person.running("retrain", "--watch") as process:
        started(process)
        person.move(moved, "Junk", "Archive")
        wait_until(lambda: stored.refresh().counts == (0, 1))
        logins = person.dovecot.log().count(f"Login: user=<{person.address}>")
        person.flag("INBOX", unread, SEEN)
        wait_until(lambda: stored.refresh().counts == (0, 2))
        assert "relabelled 1" in stop(process)
    assert person.dovecot.log().count(f"Login: user=<{person.address}>") == logins
    wait_until(lambda: person.dovecot.log().count("Logged out") >= logouts + 2)


def test_a_move_changes_the_running_daemons_verdict(person, trained_db, scratch):
    raw = person.put("Junk", demo_mail("unseen-spam")[0])

    def is_flagged():
        with socket.socket(socket.AF_UNIX) as spamd:
            spamd.connect(str(scratch / "spamd"))
            spamd.sendall(b"CHECK SPAMC/1.5\r\nContent-length: %d\r\n\r\n%s" % (len(raw), raw))
            return b"Spam: True" in spamd.makefile("rb").read()

    config = '[spamd]\nlisten = "unix:spamd"'
    with Daemon(scratch, config, trained_db), person.running("retrain", "--watch") as process:
        started(process)
        wait_until(is_flagged)
        person.move(raw, "Junk", "INBOX")
        wait_until(lambda: not is_flagged())


@pytest.mark.parametrize("extra", ["", "imap_capability = IMAP4rev1"], ids=["idle", "no idle"])
def test_it_waits_for_a_server_that_is_away_and_comes_back_after_a_restart(tmp_path, extra):
    with Dovecot(extra=extra) as dovecot:
        person = Person(dovecot, tmp_path)
        dovecot.stop()
        with person.running("retrain", "--watch") as process:
            started(process)
            for _ in range(2):
                assert "trying again" in process.stderr.readline()
                dovecot.start()
                person.imap = dovecot.login(person.address)
                for _ in range(2):  # the first may be found by the scan that follows the login
                    raw = person.put("Junk", letter())
                    wait_until(lambda raw=raw: person.label(raw))
                dovecot.stop()
            stop(process)


def master_account(person, users):
    """Configure a master login that lists its users in a file, and return that."""
    (person.config.parent / "master").write_text(MASTER_PASSWORD)
    account = person.dovecot.account(MASTER).replace(str(person.dovecot.password_file), "master")
    person.config.write_text(f'{account}users_file = "users"\n')
    (file := person.config.parent / "users").write_text("\n".join(users))
    return file


@contextmanager
def watching(person, monkeypatch, gather_seconds=0):
    """A watch in this process, with short pauses. Yields what it has said."""
    monkeypatch.setattr(follower, "VISIT_PAUSE", (0.3, 0.3))
    monkeypatch.setattr(watch, "RELOAD_SECONDS", 0.1)
    monkeypatch.setattr(watch, "GATHER_SECONDS", gather_seconds)
    sources, said = Sources(person.config, str(person.database)), []
    roster, retrainer = Roster((), said.append), Retrainer(sources.load(), said.append, sorts=False)
    running = watch.Watch(retrainer, roster, sources.load, report=said.append, announce=said.append)
    thread = Thread(target=running.run, args=[roster.read_first(sources.load())])
    thread.start()
    try:
        yield said
    finally:
        running.stop()
        thread.join()


def times_said(said, text):
    return sum(text in line for line in said if isinstance(line, str))


def scanned(said):
    return {result.mailbox.address for result in said if isinstance(result, MailboxResult)}


def test_more_users_than_login_processes_are_followed_and_people_can_still_log_in(tmp_path, monkeypatch):
    with Dovecot(extra="service imap-login {\nprocess_limit = 8\n}") as dovecot:
        person, users = Person(dovecot, tmp_path), [f"user{number}" for number in range(20)]
        master_account(person, users)
        with watching(person, monkeypatch) as said:
            wait_until(lambda: scanned(said) == set(users))
            for user in users:
                with dovecot.login(user) as client:
                    client.append("Junk", letter())
            wait_until(lambda: len(person.labels()) == len(users))
        assert "process_limit" not in dovecot.log()
    assert not times_said(said, "trying again")
    assert {events[0].user for events in person.labels().values()} == set(users)


def test_changes_found_together_are_a_run_each_and_one_training(person, monkeypatch):
    users = [f"{number}{person.address}" for number in range(watch.MAX_HELD + 1)]
    for user in users:
        with person.dovecot.login(user) as client:
            client.append("Junk", letter())
    master_account(person, users)
    stored = StoredModel(Database(str(person.database)), ModelSettings())
    with mock.patch.object(Retrainer, "train", autospec=True, side_effect=Retrainer.train) as train:
        with watching(person, monkeypatch, gather_seconds=3600) as said:
            wait_until(lambda: scanned(said) == set(users))
            assert train.call_count == 0
            replace(person.config, f"trial = true\n{person.config.read_text()}")  # new settings end the wait
            wait_until(lambda: train.call_count)
        assert (train.call_count, stored.refresh().counts) == (1, (len(users), 0))
    person.run("undo", "last")
    assert stored.refresh().counts == (len(users) - 1, 0)


def test_users_and_accounts_come_and_go_without_a_restart(person, tmp_path, monkeypatch):
    newcomer, outsider = Person(person.dovecot, tmp_path), Person(person.dovecot, tmp_path)
    file = master_account(person, [person.address])
    with watching(person, monkeypatch) as said, newcomer.imap, outsider.imap:
        file.write_text(newcomer.address)
        wait_until(lambda: times_said(said, f"{person.address} at 127.0.0.1 is no longer listed"))

        file.unlink()
        wait_until(lambda: times_said(said, "cannot read the users"))
        raw = newcomer.put("Junk", letter())
        wait_until(lambda: person.label(raw))

        config = person.config.read_text()
        replace(person.config, "[[imap")
        wait_until(lambda: times_said(said, "keeping the last config"))
        replace(person.config, config + person.dovecot.account(outsider.address))
        ignored, raw = person.put("Junk", letter()), outsider.put("Junk", letter())
        wait_until(lambda: person.label(raw))
    assert person.label(ignored) is None
    assert times_said(said, "keeping the last config") == 1


def replace(file, text):
    (new := file.with_suffix(".new")).write_text(text)
    new.replace(file)


def test_sighup_reads_the_config_at_once(person):
    with person.running("retrain", "--watch") as process:
        started(process)
        person.configure(person.dovecot.account(f"another{person.address}"))
        process.send_signal(signal.SIGHUP)
        assert process.stderr.readline() == "Watching 2 mailboxes.\n"
        stop(process)


def test_new_settings_end_the_pause_after_a_refusal(provider, customer, monkeypatch):
    mail = provider.put(SPAM, letter())
    provider.override = lambda command: command.startswith(("AUTH", "LOGIN")) and "NO wrong"
    monkeypatch.setattr(backoff, "REFUSED", (3600, 3600))
    with watching(customer, monkeypatch) as said:
        wait_until(lambda: times_said(said, "login refused"))
        provider.override = lambda _: None
        replace(customer.config, f"trial = true\n{provider.account()}")
        wait_until(lambda: customer.label(mail.raw))


def test_a_user_who_has_left_is_reported_once_and_the_others_are_followed(provider, customer, monkeypatch):
    monkeypatch.setattr(backoff, "REFUSED", (0.01, 0.01))
    customer.config.write_text(provider.account("trainer") + 'users = ["ann", "gone"]')
    provider.unknown_users = ["gone"]
    with watching(customer, monkeypatch) as said:
        mail = provider.put(SPAM, letter())
        wait_until(lambda: customer.label(mail.raw) and provider.count("AUTH") > 3)
    assert times_said(said, "gone at 127.0.0.1: login refused: there is no such user") == 1


def test_a_server_that_hangs_holds_up_no_other(person, provider, monkeypatch):
    users = [f"{number}{person.address}" for number in range(watch.MAX_HELD + 1)]
    master_account(person, users)
    hanging = provider.account("trainer") + 'users_command = "seq 50"\n'
    person.config.write_text(hanging + person.config.read_text())
    answer = Event()
    provider.override = lambda command: command.startswith("EXAMINE") and answer.wait() and "NO too late"
    with watching(person, monkeypatch) as said:
        wait_until(lambda: scanned(said) == set(users) and provider.count("EXAMINE") == watch.VISITORS)
        answer.set()


@pytest.mark.parametrize("reply", ["BAD unknown", "* BYE crashed"])
def test_a_server_that_fails_at_notify_is_followed_without_it(provider, customer, monkeypatch, reply):
    provider.capabilities += " NOTIFY"
    provider.override = lambda command: command.startswith("NOTIFY") and reply
    with watching(customer, monkeypatch):
        wait_until(lambda: provider.count("IDLE"))
    assert provider.count("NOTIFY") == 1


def test_a_watch_leaves_a_throttling_server_alone_for_a_while(provider, customer, monkeypatch):
    provider.put(SPAM, letter())
    provider.override = lambda command: "FETCH" in command and "NO [LIMIT] slow down"
    with watching(customer, monkeypatch) as said:
        wait_until(lambda: times_said(said, "throttling"))
    assert int(said[-1].removesuffix(" s").split()[-1]) >= 15
    assert provider.count("UID FETCH") == 1


def test_it_ends_at_once_if_no_account_can_ever_work(person):
    person.configure('spam = ["Absent"]')
    with person.running("retrain", "--watch") as process:
        assert process.wait(30) == 1
        assert len(process.stderr.readlines()) == 1


def test_sort_moves_spam_as_it_comes_and_learns_from_the_rescue(person, trained_db):
    with person.running("sort", "--watch") as sorter, person.running("retrain", "--watch") as trainer:
        started(sorter)
        started(trainer)
        person.imap.multiappend("INBOX", demo_mail("unseen-spam"))
        raw = wait_until(lambda: person.dovecot.messages(person.address, "Junk"))[0]
        person.move(raw, "Junk", "INBOX")
        wait_until(lambda: person.label(raw) == "ham")
        stop(sorter)
        stop(trainer)
    assert person.find("INBOX", raw)
    assert [e.spam for events in person.labels().values() for e in events if e.user] == [False]
