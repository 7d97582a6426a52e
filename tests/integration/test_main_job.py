import random

from tests.harness.main_job import Site
from tests.harness.wire import header
from tests.life import LAZY
from tests.mail import demo_mail, overlapping


def test_folders_train_the_filter_sieve_files_the_spam_and_a_move_corrects_the_running_daemon(scratch):
    ham, spam = demo_mail("unseen-ham"), demo_mail("unseen-spam")
    with Site(scratch) as site:
        [untrained] = site.send([b"Subject: Too early\n\nBuy now!\n"])
        assert (untrained.label, header(untrained.content, "X-Spam-Verdict")) == ("ham", "untrained")

        site.store((label, raw) for label in ("spam", "ham") for raw in demo_mail(f"train-{label}"))
        site.retrain()
        arrivals = site.send(ham + spam)
        assert not site.altered(ham + spam, arrivals)
        assert all(arrival.label == "ham" for arrival in arrivals[: len(ham)])
        caught = [n for n, arrival in enumerate(arrivals) if arrival.label == "spam"]
        assert len(caught) > len(spam) / 2

        # This reader wants one of the offers, and has had enough of one of the good senders.
        site.correct([arrivals[caught[0]], arrivals[0]])
        assert [arrival.label for arrival in site.send([(ham + spam)[caught[0]], ham[0]])] == ["ham", "spam"]


def test_it_goes_on_catching_spam_for_someone_who_leaves_some_of_the_misses_in_the_inbox(scratch):
    mail = overlapping(800)
    with Site(scratch) as site:
        site.store(mail[:200])
        site.retrain()
        filed = list(site.live([mail[200:400], mail[400:600], mail[600:]], LAZY, random.Random(0)))
    first, last = (filed[start : start + 200] for start in (0, 400))
    assert first.count(("spam", "ham")) >= 5, "with no misses to leave, this could not fail"
    assert last.count(("spam", "ham")) < first.count(("spam", "ham"))
    assert filed.count(("ham", "spam")) <= 1
