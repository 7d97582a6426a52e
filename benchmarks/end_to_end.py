"""The main job on a corpus, with a real Postfix and Dovecot. Run it as root.

    python -m benchmarks.end_to_end INDEX [--life]

Two thirds of the mail go into Junk and INBOX and are learnt by `retrain`. The rest is sent through
Postfix, the proxy and a Sieve rule. Then the mistakes are moved, learnt and sent again.

With --life only a tenth is there at first. The rest comes in twelve rounds, once to a user who
corrects everything, and once to one who junks 70% of the misses and rescues half of what is lost.
"""

import argparse
import random
import sys
from collections import Counter
from pathlib import Path

from benchmarks.workload import scratch
from milter.training.files import read_index
from tests.harness.main_job import Site
from tests.life import DILIGENT, LAZY

ROUNDS = 12


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("index", type=Path)
    parser.add_argument("--life", action="store_true")
    options = parser.parse_args(arguments)
    corpus = [(label, path.read_bytes()) for label, path in read_index(options.index)]
    (life if options.life else once)(corpus)


def life(corpus):
    first = len(corpus) // 10
    size = -(-(len(corpus) - first) // ROUNDS)
    rounds = [corpus[start : start + size] for start in range(first, len(corpus), size)]
    for name, habits in (("tidy", DILIGENT), ("70% junked", LAZY)):
        with scratch() as folder, Site(folder) as site:
            site.store(corpus[:first])
            site.retrain()
            filed = Counter(site.live(rounds, habits, random.Random(0)))
        spam, ham = (filed[label, "spam"] + filed[label, "ham"] for label in ("spam", "ham"))
        print(
            f"{name}: {filed['spam', 'ham']} of {spam} spam missed, {filed['ham', 'spam']} of {ham} ham lost"
        )


def once(corpus):
    split = len(corpus) * 2 // 3
    labels, mail = zip(*corpus[split:], strict=True)
    with scratch() as folder, Site(folder) as site:
        site.store(corpus[:split])
        site.retrain()
        arrivals = site.send(mail)
        for label in ("ham", "spam"):
            filed = [arrival.label for arrival, truth in zip(arrivals, labels, strict=True) if truth == label]
            junked = filed.count("spam")
            print(f"{label} in Junk: {junked} of {len(filed)} ({junked / len(filed):.2%})")
        if mistakes := [n for n, arrival in enumerate(arrivals) if arrival.label != labels[n]]:
            site.correct([arrivals[n] for n in mistakes])
            again = site.send([mail[n] for n in mistakes])
            mended = sum(arrival.label == labels[n] for n, arrival in zip(mistakes, again, strict=True))
            print(f"mistakes that were filed rightly after a move and a retrain: {mended} of {len(mistakes)}")
        altered = site.altered(mail, arrivals)
    print(f"sent and delivered: {len(mail)}; altered: {len(altered)}")
    if altered:
        sys.exit(1)


if __name__ == "__main__":
    main()
