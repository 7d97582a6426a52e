"""The figures of docs/accuracy.md: `python -m benchmarks.accuracy INDEX...`, for TREC-style indexes.

The replay is the one that `nbmilter evaluate` makes. The scenarios train as `nbmilter rebuild` does,
on seeded samples, and are judged on the rest of each corpus.
"""

import argparse
import random
import re
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np

from milter.config import ModelSettings
from milter.message.extract import Extract, extract, read
from milter.message.features import Features, features
from milter.scoring.model import VARIANTS, Model
from milter.scoring.replay import score_then_learn, train
from milter.training.files import read_index
from nbcore.metrics import expected_calibration_error, roc_auc, roc_curve

CORRECTIONS = 40  # of each class, a corpus


class Mail(NamedTuple):
    identity: bytes
    spam: bool
    extract: Extract
    features: Features
    raw: bytes


def load(index):
    mail = []
    for label, path in read_index(index):
        reading = read(raw := path.read_bytes())
        mail.append(
            Mail(reading.identity, label == "spam", reading.extract, *features([reading.extract]), raw)
        )
    return mail


def replay(mail, settings):
    """1-ROCA%, spam missed at 0.1% of ham lost, ham lost, spam missed, and calibration error in %."""
    verdicts = list(score_then_learn(Model(settings), ((each.features, each.spam, "meant") for each in mail)))
    spam, flagged = np.array([each.spam for each in mail]), np.array([each.is_spam for each in verdicts])
    scores = [each.score for each in verdicts]
    lost, caught, _ = roc_curve(spam, scores)
    return (
        100 * (1 - roc_auc(spam, scores)),
        100 * (1 - caught[lost <= 0.001].max()),
        np.sum(flagged & ~spam),
        np.sum(~flagged & spam),
        100 * expected_calibration_error(spam, [each.probability for each in verdicts]),
    )


def rebuilt(mail, settings, basis="meant"):
    model, mail = Model(settings), sorted(mail, key=lambda each: each.identity)
    examples = ((each.features, each.spam, basis) for each in mail)
    return model, train(model, examples, lambda positions: (mail[at].features for at in positions))


def split(mail, rng, spam, ham):
    """So many of each class, but no more than three quarters, and the rest."""
    chosen, rest = [], []
    for label, wanted in (True, spam), (False, ham):
        ours = [each for each in mail if each.spam == label]
        rng.shuffle(ours)
        wanted = min(wanted if wanted >= 1 else int(wanted * len(ours)), 3 * len(ours) // 4)
        chosen, rest = chosen + ours[:wanted], rest + ours[wanted:]
    return chosen, rest


def dated(mail, year):
    """The message with every year and time stamp in its headers moved."""
    head, gap, body = mail.raw.partition(b"\n\n")
    head = re.sub(rb"(?<!\d)(?:199|200)\d(?=\d{4,}|\b)", b"%d" % year, head)
    return mail._replace(features=features([extract(head + gap + body)])[0])


def scenarios(mail, rng):
    """Names, with the mail to train on and the mail to judge."""
    yield "10 of each", *split(mail, rng, 10, 10)
    yield "50 of each", *split(mail, rng, 50, 50)
    yield "200 ham, up to 3,000 spam", *split(mail, rng, 3000, 200)
    yield "200 spam, up to 3,000 ham", *split(mail, rng, 200, 3000)
    chosen, rest = split(mail, rng, 2 / 3, 2 / 3)
    yield "two thirds", chosen, rest
    yield "two thirds, from IMAP", chosen, rest
    noisy = [each._replace(spam=each.spam ^ (rng.random() < 0.01)) for each in chosen]
    yield "two thirds, 1% mislabelled", noisy, rest
    yield "two thirds, 1% mislabelled, from IMAP", noisy, rest
    skewed = [dated(each, 2027 if each.spam else rng.randint(2015, 2022)) for each in chosen]
    yield "two thirds, old ham and new spam", skewed, [dated(each, 2027) for each in rest]


def near_copy(original, rng):
    """With a greeting, a reference number, and one word in twenty left out."""
    words = [word for word in original.text.split(b" ") if rng.random() > 0.05] or [original.text]
    text = b"Hello Kim,\n%b\nref %d" % (b" ".join(words), rng.randrange(10**6))
    return features([msgspec.structs.replace(original, text=text)])[0]


def corrections(mail, settings, rng):
    """Names, each with whether one verdict is right after the mistakes of a small model are corrected."""
    chosen, rest = split(mail, rng, 300, 300)
    model, lessons = rebuilt(chosen, settings)
    wrong = [each for each in rest if model.verdict(each.features).kind != ("spam" if each.spam else "ham")]
    wrong = [each for spam in (True, False) for each in [m for m in wrong if m.spam == spam][:CORRECTIONS]]

    def outcomes(how, judge, each):
        yield f"{how}: the message", judge.verdict(each.features).is_spam == each.spam
        yield f"{how}: a near copy", judge.verdict(near_copy(each.extract, rng)).is_spam == each.spam

    for each in wrong:
        lesson = model.learn(each.features, each.spam)
        model.calibrate([*lessons, lesson])
        yield from outcomes("after one `learn`", model, each)
        model.unlearn(each.features, lesson)
    model, _ = rebuilt(chosen + wrong, settings)
    for each in wrong:
        yield from outcomes("after a rebuild", model, each)


def row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def heading(*cells):
    print()
    row(*cells)
    row(*["---"] * len(cells))


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("indexes", nargs="+", type=Path, metavar="INDEX")
    parser.add_argument("--variant", choices=VARIANTS, default="multinomial")
    parser.add_argument("--samples", type=int, default=3, help="shuffled orders, and samples a scenario")
    parser.add_argument("--replay-only", action="store_true")
    options = parser.parse_args(arguments)
    settings = ModelSettings(variant=options.variant)
    flagged, stuck = defaultdict(lambda: defaultdict(list)), defaultdict(list)

    heading("Index", "1-ROCA%", "Shuffled", "Missed at 0.1%", "Ham lost", "Spam missed", "Calibration error")
    for index in options.indexes:
        mail, rngs = load(index), [random.Random(seed) for seed in range(options.samples)]
        roca, missed_at, lost, missed, error = replay(mail, settings)
        shuffled = np.mean([replay(rng.sample(mail, len(mail)), settings)[0] for rng in rngs])
        row(index, f"{roca:.4f}", f"{shuffled:.4f}", f"{missed_at:.1f}%", lost, missed, f"{error:.2f}%")
        for rng in () if options.replay_only else rngs:
            for name, chosen, rest in scenarios(mail, rng):
                model, _ = rebuilt(chosen, settings, "found" if "IMAP" in name else "meant")
                for each in rest:
                    flagged[name, each.spam][index].append(model.verdict(each.features).is_spam)
            for name, right in corrections(mail, settings, rng):
                stuck[name].append(right)
    if options.replay_only:
        return

    def shares(by_corpus, digits):
        each = ", ".join(f"{100 * np.mean(flags):.{digits}f}" for flags in by_corpus.values())
        return f"{np.concatenate(list(by_corpus.values())).mean():.{digits}%}", each

    heading("Trained on", "Ham lost", "By corpus", "Spam caught", "By corpus")
    for name in dict.fromkeys(name for name, _ in flagged):
        row(name, *shares(flagged[name, False], 2), *shares(flagged[name, True], 0))
    heading("Corrections", "Cases", "Right")
    for name, right in stuck.items():
        row(name, len(right), f"{np.mean(right):.1%}")


if __name__ == "__main__":
    main()
