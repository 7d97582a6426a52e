"""`--watch`, as a real process."""

import signal
import socket

import pytest

from milter.config import ModelSettings
from milter.store.database import Database
from milter.store.models import StoredModel
from tests.integration.daemon import Daemon
from tests.integration.dovecot import MASTER, MASTER_PASSWORD, Dovecot
from tests.integration.person import SEEN, Person, letter
from tests.mail import demo_mail
from tests.programs import wait_until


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


def test_a_master_login_follows_dozens_of_users(person, tmp_path):
    people = [Person(person.dovecot, tmp_path) for _ in range(30)]
    (tmp_path / "master").write_text(MASTER_PASSWORD)
    account = person.dovecot.account(MASTER).replace(str(person.dovecot.password_file), "master")
    person.config.write_text(f"{account}users = {[each.address for each in people]}")
    with person.running("retrain", "--watch") as process:
        started(process)
        for each in people:
            each.put("Junk", letter())
            each.imap.logout()
        wait_until(lambda: len(person.events()) == len(people))
        assert "trying again" not in stop(process)
    assert {events[0].user for events in person.events().values()} == {each.address for each in people}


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
    assert [e.label for events in person.events().values() for e in events if e.user] == ["ham"]
