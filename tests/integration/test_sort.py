"""`sort` on a real mailbox."""

import json
import sys

import pytest

from milter.imap import sorting
from milter.labels.label import Strength
from tests.harness.dovecot import Dovecot
from tests.harness.person import SEEN, Person
from tests.mail import demo_mail, demo_mbox


@pytest.fixture
def spam(nbmilter, trained_db):
    """Unseen messages that the model flags."""
    mail = demo_mail("unseen-spam")
    flagged = [raw for raw in mail if "X-Spam-Flag: YES" in nbmilter("filter", input=raw).stdout]
    assert len(flagged) >= 4
    return flagged


def count(person, folder):
    return len(person.flags(folder))


def test_it_moves_new_spam_unchanged_and_unread_and_leaves_the_rest(person, spam):
    ham = [person.put("INBOX", raw) for raw in demo_mail("unseen-ham")[:3]]
    person.put("INBOX", spam[0])
    person.put("INBOX", spam[1], SEEN)
    person.put("INBOX", spam[2], b"\\Deleted")
    first = person.dovecot.messages(person.address)[3]

    dry = person.run("sort", "--dry-run").stdout
    assert count(person, "Junk") == 0
    assert person.run("sort").stdout == dry

    assert person.dovecot.messages(person.address, "Junk") == [first]
    assert count(person, "INBOX") == 5
    assert sum(SEEN in flags for folder in ("INBOX", "Junk") for flags in person.flags(folder).values()) == 1
    assert person.downloads("sort")[0] == 1  # the moved copy
    assert person.downloads("sort")[0] == 0
    assert {person.label(raw) for raw in (spam[0], *ham)} == {None}


def test_the_first_run_leaves_old_mail_and_a_later_one_catches_up(person, spam, days_pass):
    person.put("INBOX", spam[0])
    days_pass(8)
    person.run("sort")
    assert count(person, "Junk") == 0

    person.database.unlink()
    for label in ("spam", "ham"):
        person.run("learn", label, demo_mbox(f"train-{label}"))
    days_pass(0)
    person.run("sort")
    person.put("INBOX", spam[1])
    days_pass(30)
    person.run("sort")
    assert count(person, "Junk") == 2


def test_its_own_move_becomes_a_label_only_after_two_weeks(person, spam, days_pass):
    person.put("INBOX", spam[0])
    person.run("sort")
    person.run("retrain")
    assert person.label(spam[0]) is None
    days_pass(15)
    person.run("sort")
    assert [e.strength for events in person.labels().values() for e in events if e.user] == [Strength.LEFT]


def test_it_keeps_its_state_in_postgresql_too(person, spam, postgresql, days_pass):
    person.database = postgresql.new_database()
    for label in ("spam", "ham"):
        person.run("learn", label, demo_mbox(f"train-{label}"))
    for raw in spam[:2]:
        person.put("INBOX", raw)
    person.run("sort")
    person.move(spam[0], "Junk", "INBOX")
    person.move(spam[1], "Junk", "Trash")
    for days in (0, 61):
        days_pass(days)
        person.run("sort")
    assert (count(person, "INBOX"), person.label(spam[0]), person.label(spam[1])) == (1, "ham", None)


@pytest.mark.parametrize("seen_in_junk", [True, False])
def test_what_is_rescued_is_learnt_and_never_moved_back(person, spam, seen_in_junk):
    person.put("INBOX", spam[0])
    person.run("sort")
    if seen_in_junk:
        person.run("sort")
    person.move(spam[0], "Junk", "INBOX")
    person.run("sort")
    assert person.label(spam[0]) == "ham"
    person.run("learn", "spam", "-", input=spam[0])
    person.run("sort")
    assert count(person, "Junk") == 0


def test_what_is_rescued_from_another_filter_is_not_moved_back(person, spam):
    person.put("INBOX", spam[0], days=1)
    person.put("INBOX", spam[1], "$NotJunk")
    person.run("sort")
    assert count(person, "Junk") == 0


def test_many_rescues_between_two_runs_all_stay(person, spam):
    person.run("sort")
    for number in range(10):
        person.put("INBOX", b"To: %d@example.org\n%s" % (number, spam[0]), days=1)
    person.run("sort")
    assert count(person, "Junk") == 0


def test_spam_that_comes_twice_is_moved_twice_and_is_not_taken_for_a_rescue(person, spam):
    person.put("INBOX", spam[0])
    person.run("sort")
    person.put("INBOX", spam[0], days=-0.01)
    person.run("sort")
    assert (count(person, "INBOX"), count(person, "Junk"), person.label(spam[0])) == (0, 2, None)


def test_a_move_that_was_cut_short_is_finished_and_is_no_rescue(person, spam, monkeypatch):
    person.put("INBOX", spam[0])
    with monkeypatch.context() as patch:
        patch.setattr(sorting, "_move", lambda *_: sys.exit(9))
        person.run("sort", status=9)
    person.run("sort")
    assert (count(person, "INBOX"), count(person, "Junk"), person.label(spam[0])) == (0, 1, None)


@pytest.mark.parametrize(("capabilities", "left"), [("IMAP4rev1 UIDPLUS", 1), ("IMAP4rev1", 2)])
def test_without_move_it_expunges_nothing_of_the_owners(tmp_path, spam, capabilities, left):
    with Dovecot(extra=f"imap_capability = {capabilities}") as dovecot:
        person = Person(dovecot, tmp_path)
        person.put("INBOX", spam[0], b"\\Deleted")
        person.put("INBOX", spam[1])
        person.run("sort")
        person.run("sort")
        assert (count(person, "INBOX"), count(person, "Junk"), person.label(spam[1])) == (left, 1, None)
        assert person.find("INBOX", spam[0])


def test_mail_that_came_before_there_was_a_model_is_sorted_once_the_mailbox_has_taught_one(person):
    for raw in demo_mail("unseen-spam"):
        person.put("INBOX", raw)
    assert "too little has been learnt" in person.run("sort").stderr
    assert person.downloads("sort")[0] == 0
    person.imap.multiappend("Junk", demo_mail("train-spam"))
    person.imap.multiappend("Archive", [{"msg": raw, "flags": [SEEN]} for raw in demo_mail("train-ham")])
    person.run("sort")
    assert count(person, "INBOX") < len(demo_mail("unseen-spam")) / 2


@pytest.mark.parametrize(
    ("config", "cause"), [("spam = []", "no spam folder"), ('ham = ["Archive"]', "INBOX")]
)
def test_it_refuses_folders_that_it_cannot_sort_with(person, spam, config, cause):
    person.configure(config)
    assert cause in person.run("sort", status=1).stderr


def test_its_verdicts_are_recorded_once_and_a_rescue_shows_in_the_report(person, spam):
    person.configure("\n[history]")
    person.put("INBOX", spam[0])
    for options in (["--dry-run"], [], []):
        person.run("sort", *options)
    person.move(spam[0], "Junk", "INBOX")
    person.run("sort")
    theirs = json.loads(person.run("report", "--json").stdout)["users"][person.address]
    assert (theirs["scored"], theirs["flagged"], theirs["rescued"]) == (1, 1, 1)


def test_a_trial_records_its_verdicts_and_moves_nothing_then_or_later(person, spam):
    person.config.write_text(f"trial = true\nhistory = {{}}\n{person.config.read_text()}")
    person.put("INBOX", spam[0])
    for _ in range(2):
        assert "nothing is moved" in person.run("sort").stderr
    [entry] = map(json.loads, person.run("history", "--json").stdout.splitlines())
    assert (entry["verdict"], entry["interface"], entry["other_flag"]) == ("spam", "sort", False)
    person.configure()
    person.run("sort")
    assert count(person, "Junk") == 0


def test_a_damaged_history_does_not_stop_the_sorting(person, spam):
    person.configure("\n[history]")
    person.database.with_name("nbmilter.db-history").write_bytes(b"not a database" * 100)
    person.put("INBOX", spam[0])
    assert "not kept in the history" in person.run("sort").stderr
    assert count(person, "Junk") == 1
