"""What `retrain` learns from a real mailbox."""

import random
import signal
import sqlite3
from contextlib import closing

import pytest

from milter.imap import folders
from milter.labels.label import Strength
from milter.message.extract import read
from milter.store.imap_state import MailboxState
from milter.store.ledger import Run
from tests.harness.cli import run_cli
from tests.harness.dovecot import Dovecot
from tests.harness.person import SEEN, Person, letter
from tests.harness.programs import wait_until
from tests.mail import demo_mail
from tests.site import Site


def test_it_learns_both_kinds_of_folder_says_what_it_skipped_and_changes_no_flag(person):
    spam = person.put("Junk", letter())
    ham = [person.put("INBOX", letter(), SEEN), person.put("Archive", letter(), SEEN)]
    skipped = [
        person.put("INBOX", letter()),
        person.put("Junk", letter("spam")),
        person.put("Trash", letter()),
    ]
    before = [person.flags(folder) for folder in ("INBOX", "Junk", "Archive")]
    assert b"\\Recent" in before[1][1]

    row = person.run("retrain").stdout.splitlines()[1]

    assert row.split()[:5] == [person.address, "1", "2", "0", "2"]
    assert "1 unread" in row
    assert "1 flagged by us under 14 days ago" in row
    assert [person.label(raw) for raw in (spam, *ham, *skipped)] == ["spam", "ham", "ham", None, None, None]
    assert [person.flags(folder) for folder in ("INBOX", "Junk", "Archive")] == before


def test_a_dry_run_shows_the_same_table_and_keeps_nothing(person):
    person.put("Junk", letter())
    person.put("Junk", person.put("INBOX", letter()))
    dry = person.run("retrain", "--dry-run").stdout
    assert not person.labels()
    assert person.run("retrain").stdout == dry
    assert len(person.labels()) == 2


def test_waiting_mail_is_downloaded_again_only_when_it_qualifies(person, days_pass):
    unread, passed = person.put("INBOX", letter()), person.put("INBOX", letter("ham"), SEEN)
    flagged, unfiled = person.put("Junk", letter("spam")), person.put("INBOX", letter("spam"), SEEN)
    assert person.downloads("retrain")[0] == 4
    assert person.downloads("retrain")[0] == 0
    person.flag("INBOX", unread, SEEN)
    for days, raw, label in ((0, unread, "ham"), (8, passed, "ham"), (15, flagged, "spam")):
        assert person.label(raw) is None
        days_pass(days)
        assert person.downloads("retrain")[0] == 1
        assert person.label(raw) == label
    assert person.labels()[read(flagged).identity][0].strength == Strength.LEFT
    assert person.label(unfiled) is None


def test_messages_that_share_a_message_id_or_have_none_are_each_learnt(person):
    for head in (b"Message-ID: <same@example.org>\r\n", b""):
        for body in (b"one", b"two"):
            person.put("Junk", head + b"Subject: hello\r\n\r\n" + body)
    person.run("retrain")
    assert len(person.labels()) == 4


def test_a_message_that_is_moved_about_counts_once_with_its_last_label(person):
    raw = person.put("Junk", letter())
    person.run("retrain")
    steps = [("INBOX", "ham"), ("Archive", "ham"), ("Junk", "spam"), ("Trash", "spam"), ("Archive", "ham")]
    source = "Junk"
    for target, label in steps:
        person.move(raw, source, source := target)
        person.run("retrain")
        assert person.label(raw) == label
    (labels,) = person.labels().values()
    assert [(e.spam, e.is_correction) for e in labels] == [
        (True, False),
        (False, True),
        (True, True),
        (False, True),
    ]


def test_expunged_spam_stays_spam(person):
    raw = person.put("Junk", letter())
    person.run("retrain")
    person.flag("Junk", raw, b"\\Deleted")
    person.imap.expunge()
    person.run("retrain")
    assert person.label(raw) == "spam"


def test_a_message_in_both_kinds_of_folder_is_ham_unless_that_copy_is_deleted(person):
    both = person.put("Junk", person.put("INBOX", letter()))
    moved = person.put("Junk", person.put("INBOX", letter(), SEEN, b"\\Deleted"))
    person.run("retrain")
    assert (person.label(both), person.label(moved)) == ("ham", "spam")
    assert [len(labels) for labels in person.labels().values()] == [1, 1]


def test_a_rescue_that_no_scan_saw_is_known_by_its_save_date_where_flagged_mail_is_filed(person):
    person.put("Junk", letter("spam"))
    rescued = person.put("INBOX", letter("spam"), days=0.5)
    person.run("retrain")
    assert person.label(rescued) == "ham"


def test_save_dates_prove_nothing_where_the_whole_inbox_has_late_ones(person):
    for _ in range(8):
        person.put("INBOX", letter("ham"), SEEN, days=30)
    unfiled = person.put("INBOX", letter("spam"), SEEN, days=30)
    person.run("retrain")
    assert person.label(unfiled) is None


@pytest.mark.parametrize(
    ("command", "label"), [(("learn", "ham", "-"), "ham"), (("forget", "-"), None), (("undo", "1"), None)]
)
def test_what_was_corrected_by_hand_stands_when_the_folder_is_made_anew(person, command, label):
    person.configure('spam = ["Spam"]\n')
    person.imap.create_folder("Spam")
    raw, later = person.put("Spam", letter()), letter()
    person.run("retrain")
    person.run(*command, input=raw)
    person.run("retrain")
    assert person.label(raw) == label

    person.imap.delete_folder("Spam")
    person.imap.create_folder("Spam")  # a new UIDVALIDITY, and the old UID for another message
    person.put("Spam", later)
    person.put("Spam", raw)
    assert person.run("retrain").stdout.splitlines()[1].split()[1:4] == ["1", "0", "0"]
    assert (person.label(raw), person.label(later)) == (label, "spam")


def test_an_erased_user_does_not_come_back_and_leaves_no_name_or_text(person):
    person.imap.create_folder("Private matters")
    person.configure('ham = ["Private matters"]\n')
    person.put("Private matters", letter(), SEEN)
    person.run("retrain")
    assert person.address.encode() in person.database.read_bytes()
    person.run("forget", "--user", person.address)
    person.run("retrain")
    assert not person.labels()
    stored = b"".join(file.read_bytes() for file in person.database.parent.glob("nbmilter.db*"))
    assert person.address.encode() not in stored
    assert b"Private" not in stored


def test_what_has_left_the_mailbox_is_forgotten_in_time(person, days_pass):
    def rows():
        with closing(sqlite3.connect(person.database)) as db:
            return [
                len(db.execute(f"SELECT 1 FROM imap_{table}").fetchall()) for table in ("copies", "histories")
            ]

    raw = person.put("Junk", letter())
    person.put("Junk", letter())
    person.run("retrain")
    person.move(raw, "Junk", "Trash")
    person.run("retrain")
    assert rows() == [1, 2]
    days_pass(61)
    person.run("retrain")
    assert rows() == [1, 1]
    days_pass(500)
    Person(person.dovecot, person.database.parent).run("retrain")  # the first is no longer in the config
    assert rows() == [0, 0]


def test_folders_with_any_name_work_and_junk_is_found_by_its_special_use(tmp_path):
    with Dovecot(junk="Courrier indésirable") as dovecot:
        person = Person(dovecot, tmp_path)
        spam, ham = person.put("Courrier indésirable", letter()), letter()
        for name in ("迷惑メール", "R&D", 'a "b"', "2024"):
            person.imap.create_folder(name)
            person.put(name, ham, SEEN)
        person.configure("ham = ['迷惑メール', 'R&D', 'a \"b\"', '2024', 'inbox']\n")
        person.run("retrain")
    assert (person.label(spam), person.label(ham)) == ("spam", "ham")
    assert [len(labels) for labels in person.labels().values()] == [1, 1]


def test_keywords_follow_one_precedence_in_any_letter_case(person):
    cases = [
        ("INBOX", None, ["$Junk"], "spam"),
        ("Archive", None, ["JUNK", SEEN], "spam"),
        ("INBOX", None, ["$junk", "NonJunk", SEEN], "ham"),
        ("INBOX", "spam", ["$NOTJUNK"], "ham"),
        ("Junk", None, ["$NotJunk", "NonJunk"], "spam"),
    ]
    mail = [person.put(folder, letter(verdict), *flags) for folder, verdict, flags, _ in cases]
    stale = person.put("Junk", letter(), "$Junk")
    person.run("retrain")
    assert [person.label(raw) for raw in mail] == [case[3] for case in cases]

    person.move(stale, "Junk", "INBOX")
    person.flag("INBOX", mail[0], "$NotJunk")
    person.flag("INBOX", mail[2], "$Junk")
    person.run("retrain")
    person.flag("INBOX", stale, "$Junk", SEEN)
    person.run("retrain")
    assert [person.label(raw) for raw in (stale, mail[0], mail[2])] == ["ham", "ham", "spam"]


def test_a_folder_that_changes_kind_is_looked_at_afresh(person):
    mail = [
        person.put("Junk", letter(), SEEN),
        person.put("INBOX", letter(), SEEN),
        person.put("INBOX", letter()),
    ]
    person.configure('spam = ["INBOX"]\nham = ["Junk"]\n')
    person.run("retrain")
    assert [person.label(raw) for raw in mail] == ["ham", "spam", "spam"]
    person.configure()
    person.run("retrain")
    assert [person.label(raw) for raw in mail] == ["spam", "ham", "ham"]
    assert {label.strength for labels in person.labels().values() for label in labels} == {Strength.FOUND}


def test_swapped_folders_are_held_back_unless_forced(person, trained_db):
    for raw in demo_mail("unseen-spam") + demo_mail("train-spam")[:20]:
        person.put("INBOX", raw, SEEN)
    for raw in demo_mail("unseen-ham") + demo_mail("train-ham")[:20]:
        person.put("Junk", raw)

    def states():
        return {each["state"] for each in Site(person.database).labels("--user", person.address)}

    assert "--force" in person.run("retrain").stderr
    assert states() == {"held"}
    person.run("retrain", "--force")
    assert states() == {"forced"}


def test_a_folder_is_listed_in_pages(person, monkeypatch):
    monkeypatch.setattr(folders, "PAGE", 2)
    for _ in range(5):
        person.put("INBOX", letter(), SEEN)
    person.run("retrain")
    assert len(person.labels()) == 5


def test_random_moves_end_in_the_model_of_the_final_folders(person, tmp_path):
    chance = random.Random(1)
    places = {person.put("Junk", raw, SEEN): "Junk" for raw in demo_mail("train-spam")[:15]}
    places |= {person.put("INBOX", raw, SEEN): "INBOX" for raw in demo_mail("train-ham")[:15]}
    for _ in range(4):
        for raw in chance.sample(sorted(places), 4):
            target = chance.choice(sorted({"INBOX", "Junk", "Archive"} - {places[raw]}))
            person.move(raw, places[raw], target)
            places[raw] = target
        person.run("retrain")
    person.run("rebuild")
    run_cli(tmp_path / "fresh.db", "--config", person.config, "retrain")

    assert {raw: person.label(raw) == "spam" for raw in places} == {
        raw: at == "Junk" for raw, at in places.items()
    }
    # A move is stronger than a find. Once the admin has forced them all, that too is the same.
    ours, fresh = Site(person.database), Site(tmp_path / "fresh.db")
    assert ours.counts() == fresh.counts()
    for site in (ours, fresh):
        site.learn("spam", [raw for raw, at in places.items() if at == "Junk"], "--force")
        site.learn("ham", [raw for raw, at in places.items() if at != "Junk"], "--force")
    assert ours.scores() == fresh.scores()


@pytest.mark.parametrize("step", [(Run, "record"), (MailboxState, "save"), (MailboxState, "finish_scan")])
@pytest.mark.parametrize("calls", [0, 1])
def test_a_move_is_not_lost_if_the_run_dies_at_any_step(person, monkeypatch, step, calls):
    raw = person.put("Junk", letter("spam"))
    person.run("retrain")
    person.move(raw, "Junk", "INBOX")
    real, left = getattr(*step), iter(range(calls))

    def dying(*args):
        result = real(*args) if calls else None
        if next(left, None) is None or step[1] != "save":
            raise SystemExit(9)
        return result

    with monkeypatch.context() as patch:
        patch.setattr(*step, dying)
        person.run("retrain", status=9)
    person.run("retrain")
    assert [[label.spam for label in labels] for labels in person.labels().values()] == [[False]]


def test_two_trainers_at_once_finish_what_a_killed_one_began(person):
    person.imap.multiappend("Junk", [letter() for _ in range(2500)])
    with person.running("retrain") as killed:
        wait_until(lambda: person.database.exists() and person.labels())
        killed.send_signal(signal.SIGKILL)
    with person.running("retrain") as one, person.running("retrain") as other:
        assert (one.wait(), other.wait()) == (0, 0), one.stderr.read() + other.stderr.read()
    assert [len(labels) for labels in person.labels().values()] == [1] * 2500
    assert person.downloads("retrain")[0] == 0
