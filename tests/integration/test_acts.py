"""What looks like a person's act in a real mailbox, and is none; and folders that are wrongly configured."""

import itertools
import os
import shutil
import time
from smtplib import LMTP

import pytest

from milter.message.extract import read
from tests.harness.dovecot import SIEVE, Dovecot
from tests.harness.person import SEEN, Person, letter
from tests.mail import demo_mail, synthetic
from tests.saved_mail import wrapped
from tests.site import Site, mail

FLAGGED, PASSED = b"X-Spam-Flag: YES\nX-Spam-Verdict: spam\n", b"X-Spam-Verdict: ham\n"
LISTENER = '[milter]\nlisten = "127.0.0.1:8893"\n'
_names = itertools.count()


@pytest.fixture
def spam(nbmilter, trained_db):
    """Unseen messages that the model flags."""
    return [raw for raw in demo_mail("unseen-spam") if "Flag: YES" in nbmilter("filter", input=raw).stdout]


def write_as_postfix(person, *raws):
    """Into the Maildir's `new`, ten seconds ago. Then a mail program opens the inbox, which renames them."""
    person.imap.select_folder("INBOX")
    person.imap.select_folder("Trash")
    for raw in raws:
        file = person.dovecot.folder / "mail" / person.address / f"Maildir/new/1.V{next(_names)}.mx"
        file.write_bytes(raw)
        shutil.chown(file, "nobody")
        os.utime(file, (time.time() - 10,) * 2)
    person.imap.select_folder("INBOX")
    dates = person.imap.fetch(person.imap.search()[-1], ["INTERNALDATE", "SAVEDATE"]).popitem()[1]
    assert dates[b"INTERNALDATE"].strftime("%M:%S").encode() not in dates[b"SAVEDATE"]


def deliver(person, raws):
    with LMTP("127.0.0.1", person.dovecot.lmtp_port) as client:
        for raw in raws:
            client.sendmail("sender@example.net", [person.address], raw.replace(b"\n", b"\r\n"))


def junk_and_empty(person):
    person.flag("Junk", person.put("Junk", letter()), b"\\Deleted")
    person.imap.expunge()


@pytest.mark.parametrize("scanned_before", [False, True])
@pytest.mark.parametrize("junk_emptied", [False, True])
def test_opening_a_maildir_that_postfix_writes_rescues_nothing(person, scanned_before, junk_emptied):
    if scanned_before:
        person.run("retrain")
    write_as_postfix(person, FLAGGED + synthetic("spam", 1), FLAGGED + synthetic("spam", 2))
    if junk_emptied:
        junk_and_empty(person)
    assert "2 flagged by us, and not rescued" in person.run("retrain").stdout
    assert not person.labels()


@pytest.mark.parametrize(("header", "config"), [(b"", ""), (FLAGGED, ""), (FLAGGED, LISTENER)])
def test_sort_moves_spam_from_a_maildir_that_postfix_writes(person, spam, header, config):
    person.configure(config)
    for moved, raw in enumerate(spam[:2], 1):
        write_as_postfix(person, header + raw)
        person.run("sort")
        assert (len(person.flags("INBOX")), len(person.flags("Junk")), person.label(raw)) == (0, moved, None)


def test_a_rescue_from_an_otherwise_empty_spam_folder_is_known_by_the_uid_that_it_used(person, days_pass):
    days_pass(-0.001)
    person.run("retrain")
    days_pass(0)
    rescued = person.put("Junk", letter("spam"), days=0.0005)
    person.move(rescued, "Junk", "INBOX")
    person.run("retrain")
    assert person.label(rescued) == "ham"


def test_what_sort_passed_is_not_ham_as_soon_as_it_is_opened(person, trained_db, days_pass):
    passed = person.put("INBOX", demo_mail("unseen-ham")[0])
    person.run("sort")
    person.flag("INBOX", passed, SEEN)
    assert "1 passed by us under 7 days ago" in person.run("sort").stdout
    days_pass(8)
    person.run("sort")
    assert [each["strength"] for each in Site(person.database).labels("--user", person.address)] == ["left"]


@pytest.mark.parametrize("command", ["sort", "retrain"])
def test_a_senders_own_verdict_header_does_not_delay_a_move_under_sort(person, trained_db, command):
    forged = person.put("INBOX", FLAGGED + demo_mail("unseen-ham")[0])
    person.run("sort")
    person.move(forged, "INBOX", "Junk")
    person.run(command)
    assert person.labels()[read(forged).identity][0].is_correction
    assert person.label(forged) == "spam"


def note(number):
    """Ordinary good mail, from one colleague."""
    text = synthetic("ham", 5000 + number).partition(b"\n")[2]
    return b"From: colleague@example.org\n" + text


@pytest.mark.parametrize("count", [1, 10, 30])
def test_good_mail_that_a_sieve_rule_files_in_junk_is_not_learnt(tmp_path, count):
    rule = 'if address :is "from" "colleague@example.org" { fileinto "Junk"; }\n'
    with Dovecot(sieve=SIEVE + rule) as dovecot:
        person = Person(dovecot, tmp_path)
        site = Site(person.database).train(400)
        deliver(person, [PASSED + note(number) for number in range(count)])
        person.run("retrain")
    for _ in ("as learnt", "rebuilt"):
        theirs = site.labels("--user", person.address)
        assert [each["strength"] for each in theirs] == ["found"] * count
        assert {each["state"] for each in theirs} == {"doubtful"}
        assert "spam" not in site.check([note(number) for number in range(100, 120)], "--user", "bob")
        site.run("rebuild")


def test_good_mail_that_is_dragged_to_junk_flags_none_like_it(person):
    site = Site(person.database)
    site.retrain(**{person.address: (mail("spam", 200), mail("ham", 200))})
    person.imap.multiappend("INBOX", [PASSED + note(number) for number in range(19)])
    person.run("retrain")
    person.imap.select_folder("INBOX")
    person.imap.move(person.imap.search(), "Junk")
    assert person.run("retrain").stdout.splitlines()[1].split()[1] == "19"
    for _ in ("as learnt", "rebuilt"):
        assert "spam" not in site.check([note(n) for n in range(100, 150)], "--user", person.address)
        site.run("rebuild")


def test_a_first_account_with_swapped_folders_is_held_until_they_are_mended(person):
    person.configure('spam = ["INBOX"]\nham = ["Junk"]\n')
    site = Site(person.database)
    for start in (0, 12):
        for folder, topic in (("INBOX", "ham"), ("Junk", "spam")):
            for raw in mail(topic, 12, start):
                person.put(folder, raw, SEEN)
        assert "look swapped" in person.run("retrain").stderr
    site.run("undo", "last")
    site.learn("ham", mail("other", 1), "--user", person.address)
    assert site.counts() == (0, 1)
    person.configure()
    person.run("retrain")
    assert site.counts() == (24, 25)
    assert set(site.check(mail("spam", 5, 100))) <= {"spam", "unsure"}


def test_erased_mail_stays_erased_when_the_account_gets_another_address(person):
    person.put("Junk", letter())
    person.run("retrain")
    person.run("forget", "--user", person.address)
    person.config.write_text(person.config.read_text().replace("127.0.0.1", "localhost"))
    later = person.put("Junk", letter())
    assert person.downloads("retrain")[0] == 2
    assert list(person.labels()) == [read(later).identity]


def test_mail_that_spamassassin_wrapped_is_learnt_as_the_original(person):
    original = synthetic("spam", 1)
    person.put("Junk", wrapped(original))
    person.run("retrain")
    assert list(person.labels()) == [read(original).identity]
