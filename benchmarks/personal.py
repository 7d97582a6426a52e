"""Users who disagree, through the real ledger and trainer: `python -m benchmarks.personal INDEX`.

The corpus needs whole messages, since its most frequent senders of ham stand for the newsletters.
"""

import argparse
import random
import tempfile
from collections import Counter, defaultdict
from contextlib import closing, contextmanager
from email.utils import parseaddr
from itertools import chain
from pathlib import Path

from benchmarks.accuracy import heading, load, row, split
from milter.config import Settings
from milter.store.database import Database
from milter.store.ledger import Act, Run
from milter.store.models import StoredModel
from milter.training.trainer import Trainer

NEWSLETTERS, CORRECTIONS, MARKED = 8, 5, 500


@contextmanager
def site(trained):
    """Two functions: one to label mail as a user, and one for whether each message is spam for them."""
    with tempfile.TemporaryDirectory() as folder, closing(Database(f"{folder}/site.db")) as database:
        trainer, stored = Trainer(database, Settings()), StoredModel(database, Settings().model)

        def tell(user, labelled):
            acts = [
                Act(each.identity, each.extract.pack(), "spam" if spam else "ham", user, "told", "", 0, False)
                for each, spam in labelled
            ]
            Run(database, "benchmark").record(acts)
            trainer.update()
            stored.refresh()

        def flagged(user, mail):
            return [stored.model.verdict(each.features, user).is_spam for each in mail]

        tell("", [(each, each.spam) for each in trained])
        yield tell, flagged


def sender(mail):
    line = next((line for line in mail.extract.headers.decode().split("\n") if line.startswith("from:")), "")
    return parseaddr(line[5:])[1].lower()


def disagree(trained, ham):
    """Ann wants each newsletter and Bob does not. Each corrects the issues that go the wrong way."""
    senders = [sender(each) for each in ham]
    names = [name for name, _ in Counter(filter(None, senders)).most_common(NEWSLETTERS)]
    later, others = [], [each for each, name in zip(ham, senders, strict=True) if name not in names]
    with site(trained) as (tell, flagged):
        for name in names:
            issues = [each for each, its in zip(ham, senders, strict=True) if its == name]
            later += issues[CORRECTIONS:]
            for issue in issues[:CORRECTIONS]:
                for user, spam in ("bob", True), ("ann", False):
                    if flagged(user, [issue]) != [spam]:
                        tell(user, [(issue, spam)])
        for user in "bob", "ann":
            yield f"later issues, for {user}", flagged(user, later)
            yield f"other ham, for {user}", flagged(user, others)


def flood(trained, ham):
    marked, others = ham[:MARKED], ham[MARKED:]
    for at_a_time in MARKED, 10:
        with site(trained) as (tell, flagged):
            if at_a_time == MARKED:
                yield f"ann's ham, before bob marks {MARKED} as spam", flagged("ann", others)
            for start in range(0, MARKED, at_a_time):
                tell("bob", [(each, True) for each in marked[start : start + at_a_time]])
            yield f"after, {at_a_time} at a time", flagged("ann", others)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("index", type=Path)
    parser.add_argument("--samples", type=int, default=5)
    options = parser.parse_args(arguments)
    mail, results = load(options.index), defaultdict(list)
    for seed in range(options.samples):
        trained, rest = split(mail, random.Random(seed), 2 / 3, 1 / 2)
        ham = [each for each in rest if not each.spam]
        for name, flags in chain(disagree(trained, ham), flood(trained, ham)):
            results[name] += flags
    heading("Mail", "Messages", "Flagged")
    for name, flags in results.items():
        row(name, len(flags), f"{sum(flags) / len(flags):.2%}")


if __name__ == "__main__":
    main()
