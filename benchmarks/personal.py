"""Corrections, and users who disagree, through the real ledger and trainer.

Run `python -m benchmarks.personal INDEX`. The corpus's most frequent senders of ham stand for the
newsletters, so one without From headers has no rows for those.
"""

import argparse
import random
import tempfile
from collections import Counter, defaultdict
from contextlib import closing, contextmanager
from itertools import chain
from pathlib import Path

from msgspec.structs import replace

from milter.config import Settings
from milter.labels.label import ADMIN
from milter.labels.rules import OCCASIONS_TO_BLOCK
from milter.message.extract import read
from milter.store.database import Database
from milter.store.models import StoredModel
from milter.training.files import read_index
from milter.training.teaching import Message, teach

NEWSLETTERS, MARKED, CORRECTIONS = 8, 500, 20
SMALL = 200  # messages of each class: a model that still makes mistakes to correct


class Site:
    def __init__(self, database):
        self._database, self._stored = database, StoredModel(database, Settings().model)

    def tell(self, user, mail, spam):
        """On one occasion."""
        messages = [Message.of(each.identity, each.extract, flagged=None) for each in mail]
        teach(self._database, Settings(), messages, spam, user=user)

    def flagged(self, user, mail):
        verdicts = self._stored.require().verdicts([each.extract for each in mail], [[user]] * len(mail))
        return [verdict.is_spam for verdict in verdicts]


@contextmanager
def trained_site(spam, ham):
    with tempfile.TemporaryDirectory() as folder, closing(Database(f"{folder}/site.db")) as database:
        site = Site(database)
        site.tell(ADMIN, spam, spam=True)
        site.tell(ADMIN, ham, spam=False)
        yield site


def disagree(site, ham):
    """Bob junks three issues of each newsletter. Ann rescues any that she loses, and Carol does nothing."""
    by_sender = defaultdict(list)
    for each in ham:
        by_sender[each.extract.origin.address].append(each)
    sizes = Counter({name: len(issues) for name, issues in by_sender.items() if name})
    newsletters = [by_sender.pop(name) for name, _ in sizes.most_common(NEWSLETTERS)]
    later = [issue for issues in newsletters for issue in issues[OCCASIONS_TO_BLOCK:]]
    others = list(chain(*by_sender.values()))
    if not later:
        return
    yield "later issues flagged, before anyone acts", site.flagged("bob", later)
    yield "other ham flagged, before anyone acts", site.flagged("bob", others)
    for issue in (issue for issues in newsletters for issue in issues[:OCCASIONS_TO_BLOCK]):
        site.tell("bob", [issue], spam=True)
        if site.flagged("ann", [issue]) == [True]:
            site.tell("ann", [issue], spam=False)
    for user in "bob", "ann", "carol":
        yield f"later issues flagged, for {user}", site.flagged(user, later)
        yield f"other ham flagged, for {user}", site.flagged(user, others)


def flood(site, ham, at_a_time):
    marked, others = ham[:MARKED], ham[MARKED:]
    if at_a_time == MARKED:
        yield f"ann's ham flagged, before bob junks {MARKED} good messages", site.flagged("ann", others)
    for start in range(0, len(marked), at_a_time):
        site.tell("bob", marked[start : start + at_a_time], spam=True)
    yield f"ann's ham flagged after, {at_a_time} at a time", site.flagged("ann", others)


def near_copy(mail, rng):
    """With a greeting, a reference number, and one word in twenty left out."""
    words = [word for word in mail.extract.text.split(b" ") if rng.random() > 0.05]
    text = b"Hello Kim,\n%b\nref %d" % (b" ".join(words), rng.randrange(10**6))
    return mail._replace(extract=replace(mail.extract, text=text))


def corrections(site, unseen_spam, unseen_ham, rng):
    """Bob corrects the model's mistakes. Where it loses too little ham, he rescues some spam as well."""

    def those(mail, flagged):
        return [each for each, its in zip(mail, site.flagged("bob", mail), strict=True) if its == flagged]

    yield "ham flagged, before the corrections", site.flagged("bob", unseen_ham[MARKED:])
    for name, mail, spam in [
        ("missed spam", those(unseen_spam, flagged=False), True),
        ("lost ham", those(unseen_ham[:MARKED], flagged=True), False),
        ("spam that bob wants", those(unseen_spam, flagged=True), False),
    ]:
        for each in mail[:CORRECTIONS]:
            site.tell("bob", [each], spam)
            itself, copy = site.flagged("bob", [each, near_copy(each, rng)])
            yield f"{name}: the correction holds", [itself == spam]
            yield f"{name}: it holds for a near copy", [copy == spam]
    yield "ham flagged, after the corrections", site.flagged("bob", unseen_ham[MARKED:])


def trials(spam, ham, rng):
    """Names, each with a yes or no for some messages."""
    spam, ham = rng.sample(spam, len(spam)), rng.sample(ham, len(ham))
    half = len(ham) // 2
    with trained_site(spam, ham[:half]) as site:
        yield from disagree(site, ham[half:])
    for at_a_time in MARKED, 10:
        with trained_site(spam, ham[:half]) as site:
            yield from flood(site, ham[half:], at_a_time)
    with trained_site(spam[:SMALL], ham[:SMALL]) as site:
        yield from corrections(site, spam[SMALL:], ham[SMALL:], rng)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("index", type=Path)
    parser.add_argument("--samples", type=int, default=3)
    options = parser.parse_args(arguments)
    mail, results = {"spam": {}, "ham": {}}, defaultdict(list)
    for label, path in read_index(options.index):
        reading = read(path.read_bytes())
        mail[label][reading.identity] = reading
    spam, ham = (list(distinct.values()) for distinct in mail.values())
    for seed in range(options.samples):
        for name, answers in trials(spam, ham, random.Random(seed)):
            results[name] += answers
    print("| Mail | Messages | Of them | Share |\n|---|---|---|---|")
    for name, answers in results.items():
        print(f"| {name} | {len(answers):,} | {sum(answers):,} | {sum(answers) / len(answers):.2%} |")


if __name__ == "__main__":
    main()
