"""Postfix, the LMTP proxy, and a real Dovecot with the documented Sieve rule."""

import pytest

from milter.snippets import snippet
from tests.harness.daemon import Daemon
from tests.harness.dovecot import Dovecot, installed
from tests.harness.postfix import Postfix
from tests.harness.programs import free_port, wait_until
from tests.harness.wire import header, sendable
from tests.mail import demo_mail

ALICE, BOB = "alice@example.test", "bob@example.test"


@pytest.fixture
def site(scratch, trained_db):
    port, relay_port = free_port(), free_port()
    extra = installed().snippet("lmtp", {"2424": relay_port})
    with (
        Dovecot(sieve=snippet("spam.sieve"), extra=extra, users=[ALICE, BOB]) as dovecot,
        Daemon(scratch, snippet("lmtp.toml", {"10024": port, "2424": relay_port}), trained_db) as daemon,
        Postfix(scratch, None, port) as postfix,
    ):
        yield postfix, daemon, dovecot


def test_each_recipient_gets_dovecots_answer_and_sieve_files_the_spam(site):
    postfix, daemon, dovecot = site
    ham, spam = sendable(demo_mail("unseen-ham")[0]), sendable(demo_mail("train-spam")[0])
    postfix.send(b"x-spam-flag: YES\r\n" + ham, recipients=[ALICE, "nobody@example.test", BOB])
    postfix.send(spam, recipients=[ALICE, BOB])
    wait_until(lambda: postfix.log().count("status=sent") == 4)
    assert "550 5.1.1 <nobody@example.test> User doesn't exist" in postfix.log()
    for user in (ALICE, BOB):
        [in_inbox], [in_junk] = dovecot.messages(user), dovecot.messages(user, "Junk")
        assert in_inbox.endswith(ham)
        assert in_junk.endswith(spam)
    queue_ids = [line.split(":")[0] for line in daemon.log().splitlines() if "interface=lmtp" in line]
    assert len(queue_ids) == 2
    assert all(f"{queue_id}: to=<{BOB}>" in postfix.log() for queue_id in queue_ids)


def test_two_people_who_disagree_each_get_their_way_with_one_message(site, nbmilter):
    postfix, _, dovecot = site
    newsletter = demo_mail("unseen-ham")[0]
    issues = [newsletter.replace(b"Subject: ", b"Subject: %d " % number) for number in range(6)]
    for issue in issues[:5]:
        assert nbmilter("learn", "ham", "-", "--user", ALICE, input=issue).exit_code == 0
        assert nbmilter("learn", "spam", "-", "--user", BOB, input=issue).exit_code == 0

    def reaches_bobs_junk():
        sent = postfix.log().count("status=sent")
        postfix.send(sendable(issues[5]), recipients=[ALICE, BOB])
        wait_until(lambda: postfix.log().count("status=sent") == sent + 2)
        return dovecot.messages(BOB, "Junk")

    wait_until(reaches_bobs_junk)  # as soon as the daemon has the new model
    assert not dovecot.messages(ALICE, "Junk")
    assert header(dovecot.messages(ALICE)[-1], "X-Spam-Verdict") != "spam"
