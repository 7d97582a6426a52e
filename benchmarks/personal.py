"""Users who disagree, through the real ledger and trainer: `python -m benchmarks.personal INDEX`.

The corpus needs whole messages, since its most frequent senders of ham stand for the newsletters.
"""

import argparse
import random
import tempfile
from collections import Counter
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np

from benchmarks.accuracy import heading, load, row, split
from milter.config import Settings
from milter.store.database import Database
from milter.store.ledger import Act, Run
from milter.store.models import StoredModel
from milter.training.trainer import Trainer

NEWSLETTERS, CORRECTIONS, MARKED = 8, 5, 500


@contextmanager
def site(trained):
    """Two functions: one to label mail as a user, and one for the share of some mail that they lose."""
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
            return np.mean([stored.model.verdict(each.features, user).is_spam for each in mail])

        tell("", [(each, each.spam) for each in trained])
        yield tell, flagged


def sender(mail):
    return next((line for line in mail.extract.headers.split(b"\n") if line.startswith(b"from:")), b"")


def disagree(trained, ham):
    """Ann wants each newsletter and Bob does not. Each corrects the issues that go the wrong way."""
    names = [name for name, _ in Counter(map(sender, ham)).most_common(NEWSLETTERS)]
    later, others = [], [each for each in ham if sender(each) not in names]
    with site(trained) as (tell, flagged):
        for name in names:
            issues = [each for each in ham if sender(each) == name]
            later += issues[CORRECTIONS:]
            for issue in issues[:CORRECTIONS]:
                for user, spam in ("bob", True), ("ann", False):
                    if flagged(user, [issue]) != spam:
                        tell(user, [(issue, spam)])
        for user in "bob", "ann":
            row(f"{len(later)} later issues, for {user}", f"{flagged(user, later):.2%}")
            row(f"{len(others)} other ham, for {user}", f"{flagged(user, others):.2%}")


def flood(trained, ham, at_a_time):
    marked, others = ham[:MARKED], ham[MARKED:]
    with site(trained) as (tell, flagged):
        before = flagged("ann", others)
        for start in range(0, MARKED, at_a_time):
            tell("bob", [(each, True) for each in marked[start : start + at_a_time]])
        what = f"ann's {len(others)} ham, after bob marks {MARKED} as spam, {at_a_time} at a time"
        row(what, f"{flagged('ann', others):.2%} ({before:.2%} before)")


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("index", type=Path)
    trained, rest = split(load(parser.parse_args(arguments).index), random.Random(0), 1 / 2, 1 / 3)
    ham = [each for each in rest if not each.spam]
    heading("Mail", "Flagged")
    disagree(trained, ham)
    for at_a_time in MARKED, 10:
        flood(trained, ham, at_a_time)


if __name__ == "__main__":
    main()
