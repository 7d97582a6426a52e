"""Rules by every interface, and what is learnt of senders from a real mailbox."""

import smtplib
import subprocess

import pytest

from tests.harness.daemon import Daemon
from tests.harness.milter_client import MilterClient
from tests.harness.next_hop import NextHop
from tests.harness.programs import free_port, need, wait_until
from tests.harness.wire import crlf, verdict_of
from tests.mail import demo_mail
from tests.senders import NEWS, RuledSite, bounce_of, issues, sent_by

ALICE, BOB, CLIENT = "alice@example.test", "bob@example.test", "client@customer.example"
LISTENERS = """
alias_files = ["virtual"]
smtp = {{ listen = "127.0.0.1:{smtp}", relay = "127.0.0.1:{mailbox}", reject_score = 6 }}
lmtp = {{ listen = "127.0.0.1:{lmtp}", relay = "127.0.0.1:{mailbox}" }}
milter = {{ listen = "127.0.0.1:{milter}", reject_score = 6 }}
spamd = {{ listen = "127.0.0.1:{spamd}" }}
"""


def demo_from(sender, name):
    return crlf(sent_by(sender, demo_mail(name)[0].partition(b"From:")[2]))


def reason_of(tagged):
    return tagged.partition(b"X-Spam-Reason: ")[2].split()[0].decode()


class Served:
    def __init__(self, ports, mailbox, daemon):
        self.ports, self.mailbox, self.daemon = ports, mailbox, daemon

    def relayed(self, interface, raw, *recipients):
        """The copy that each recipient gets."""
        self.mailbox.deliveries.clear()
        kind = smtplib.SMTP if interface == "smtp" else smtplib.LMTP
        with kind("127.0.0.1", self.ports[interface], "mx.test") as client:
            client.sendmail("bounces@example.org", recipients, raw)
            for _ in recipients[1:] if interface == "lmtp" else ():
                client.getreply()
        return [delivery.content for delivery in self.mailbox.deliveries]

    def by_spamd(self, raw):
        spamc = [need("spamc", package="spamc"), "-x", "-d", "127.0.0.1", "-p", str(self.ports["spamd"])]
        return subprocess.check_output([*spamc, "-u", ALICE], input=raw)

    def by_each(self, raw):
        with MilterClient(self.ports["milter"]) as client:
            yield client.filter(raw)
        yield from self.relayed("smtp", raw, ALICE) + self.relayed("lmtp", raw, ALICE)
        yield self.by_spamd(raw)
        yield subprocess.check_output([*self.daemon.command, "filter", "--user", ALICE], input=raw)


@pytest.fixture
def served(scratch, trained_db):
    ports = {name: free_port() for name in ("smtp", "lmtp", "milter", "spamd")}
    with (
        NextHop() as mailbox,
        Daemon(scratch, LISTENERS.format(mailbox=mailbox.port, **ports), trained_db) as d,
    ):
        yield Served(ports, mailbox, d)


def test_rules_reach_a_running_daemon_and_hold_by_every_interface(served, nbmilter):
    promotion, letter = demo_from(NEWS, "train-spam"), demo_from("pest@example.org", "train-ham")
    with pytest.raises(smtplib.SMTPDataError, match="550"):
        served.relayed("smtp", promotion, ALICE)
    nbmilter("allow", "@shop.example")
    nbmilter("block", "pest@example.org", "--user", ALICE)
    wait_until(lambda: verdict_of(served.by_spamd(letter)) == "spam")
    for raw, expected in (promotion, ("ham", "site-allow")), (letter, ("spam", "user-block")):
        assert [(verdict_of(each), reason_of(each)) for each in served.by_each(raw)] == [expected] * 5
    wait_until(lambda: served.daemon.log().count("reason=site-allow") == 4)
    nbmilter("rules", "--remove", 2)
    wait_until(lambda: verdict_of(served.by_spamd(letter)) == "ham")


def test_a_block_holds_wherever_recipients_can_be_told_apart(served, nbmilter, scratch):
    letter = demo_from(NEWS, "train-ham")

    def verdicts(interface, *recipients):
        return sorted(map(verdict_of, served.relayed(interface, letter, *recipients)))

    nbmilter("block", NEWS, "--user", ALICE)
    wait_until(lambda: verdicts("smtp", ALICE) == ["spam"])
    assert (verdicts("lmtp", ALICE, BOB), verdicts("smtp", ALICE, BOB)) == (["ham", "spam"], ["ham"])
    assert "cannot read the alias file" in served.daemon.log()
    (scratch / "virtual").write_text(f"sales@example.test {ALICE}\n")
    served.daemon.reload()
    wait_until(lambda: verdicts("smtp", "sales@example.test") == ["spam"])
    nbmilter("block", NEWS, "--user", BOB)
    wait_until(lambda: verdicts("smtp", ALICE, BOB) == ["spam"])
    nbmilter("block", NEWS)
    nbmilter("allow", NEWS, "--user", BOB)
    wait_until(lambda: verdicts("smtp", ALICE, BOB) == ["ham"])


@pytest.fixture
def site(person, tmp_path):
    return RuledSite(tmp_path, person.dovecot.account(person.address)).train(100)


def test_sort_follows_the_rules(person, site):
    site.run("allow", NEWS)
    site.run("block", "@pest.example", "--user", person.address)
    allowed, blocked = (
        person.put("INBOX", raw) for raw in issues("spam", 1) + issues("ham", 1, "a@pest.example")
    )
    site.run("sort")
    assert person.find("INBOX", allowed)
    assert person.find("Junk", blocked)


def test_whoever_junks_three_issues_on_separate_days_does_not_see_the_fourth(person, site, days_pass):
    *junked, fourth = issues("ham", 4)
    for day, issue in enumerate(junked):
        assert "spam" not in site.kinds([fourth], person.address)
        days_pass(day)
        person.put("INBOX", b"X-Spam-Verdict: ham\n" + issue)
        site.run("retrain")
        person.move(issue, "INBOX", "Junk")
        site.run("retrain")
    assert site.reasons([fourth], person.address) == {"learnt-block"}
    assert "spam" not in site.kinds([fourth], BOB)


def write(person, to, message_id="offer-17@example.org", more=""):
    """It reads like spam, as a salesperson's mail may."""
    if not person.imap.folder_exists("Sent"):
        person.imap.create_folder("Sent")
    headers = f"To: {to}\nMessage-ID: <{message_id}>\n{more}"
    return person.put("Sent", issues("spam", 1, person.address, start=7000, more=headers)[0])


def reply_from(sender, parent="offer-17@example.org", **headers):
    return issues("spam", 1, sender, more=f"In-Reply-To: <{parent}>\n", **headers)


def test_replies_to_a_users_mail_and_bounces_of_it_are_ham(person, site):
    site.run("retrain")  # with no folder of sent mail
    assert site.kinds(reply_from(CLIENT), person.address) == {"spam"}
    sent = write(person, f"Client <{CLIENT.title()}>", more="Bcc: hidden@customer.example\n")
    site.run("retrain")
    answers = reply_from(CLIENT) + reply_from("hidden@customer.example") + [bounce_of(sent)]
    assert site.check(answers, "--user", person.address, field="reason") == ["reply", "reply", "bounce"]
    assert site.kinds(answers, person.address) == {"ham"}
    others = reply_from("stranger@example.org") + reply_from(CLIENT, dmarc="fail")
    assert site.kinds([*others, bounce_of(sent.replace(b"offer-17", b"other"))], person.address) == {"spam"}


def test_a_watch_counts_each_junking_as_an_occasion_and_reads_sent_mail(person, site):
    write(person, "first@example.org", "first@example.org")
    junked = [person.put("INBOX", b"X-Spam-Verdict: ham\n" + raw) for raw in issues("ham", 3)]
    with person.running("retrain", "--watch"):
        wait_until(lambda: site.reasons(reply_from("first@example.org", "first@example.org")) == {"reply"})
        for issue in junked:
            person.move(issue, "INBOX", "Junk")
            wait_until(lambda issue=issue: site.reasons([issue], person.address) == {"learnt-block"})
        assert site.ruled() == [("block", NEWS, person.address)]


def test_mail_from_a_correspondent_starts_ahead_for_that_user_unless_it_is_forged(person, site):
    def score(user, **headers):
        return site.check(issues("spam", 1, CLIENT, **headers), "--user", user, field="score")[0]

    before, forged = score(person.address), score(person.address, dmarc="fail")
    write(person, CLIENT)
    site.run("retrain")
    assert score(person.address) < before - 1
    assert (score(BOB), score(person.address, dmarc="fail")) == pytest.approx((before, forged))


def test_notes_to_oneself_and_automatic_replies_make_no_correspondent(person, site):
    write(person, person.address.replace("@", "+notes@"))
    write(person, CLIENT, "away@example.org", "Auto-Submitted: auto-replied\n")
    site.run("retrain")
    mail = reply_from(person.address.replace("@", "+notes@")) + reply_from(CLIENT, "away@example.org")
    assert site.reasons(mail, person.address) == {"model"}


def test_nothing_readable_is_kept_of_sent_mail_and_forgetting_the_user_erases_it(person, site, tmp_path):
    sent = write(person, CLIENT)
    site.run("retrain")
    assert site.reasons(reply_from(CLIENT), person.address) == {"reply"}
    stored = b"".join(file.read_bytes() for file in tmp_path.glob("nbmilter.db*"))
    assert not any(text in stored for text in (b"customer.example", b"offer-17", sent[-40:]))
    assert site.counts() == (100, 100)
    assert person.downloads("retrain") == (0, 0)
    site.run("forget", "--user", person.address)
    site.run("retrain")
    assert site.reasons(reply_from(CLIENT), person.address) == {"model"}
