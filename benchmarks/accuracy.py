"""The figures of docs/accuracy.md with tidy labels: `python -m benchmarks.accuracy INDEX...`.

The replay is the one that `nbmilter evaluate` makes. The scenarios train as a bulk `learn` does, on
seeded samples, and are judged on the rest of each corpus.
"""

import argparse
import random
import re
import tempfile
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np

from milter.config import ModelSettings, Settings
from milter.labels.label import ADMIN, Label, Strength
from milter.message.extract import MAX_TEXT, Extract, extract, read
from milter.message.features import features
from milter.scoring.classifier import ALPHAS
from milter.scoring.lesson import in_learning_order, new_lessons
from milter.scoring.model import Model
from milter.scoring.replay import score_then_learn, train
from milter.store.database import Database
from milter.training.current import current_model
from milter.training.files import read_index, read_message
from milter.training.teaching import Message, teach
from nbcore.metrics import expected_calibration_error, roc_auc, roc_curve

RESCUES = 10


class Mail(NamedTuple):
    identity: bytes
    spam: bool
    extract: Extract
    raw: bytes


def load(index):
    raws = [(label == "spam", read_message(path)) for label, path in read_index(index)]
    return [Mail((reading := read(raw)).identity, spam, reading.extract, raw) for spam, raw in raws]


def batches(extracts):
    return (features(extracts[at : at + 256]).samples for at in range(0, len(extracts), 256))


def lessons_of(mail, strength):
    return new_lessons(Label(each.identity, ADMIN, each.spam, strength) for each in mail)


def replay(mail, settings):
    """1-ROCA%, spam missed at 0.1% of ham lost, ham lost, spam missed, and calibration error in %."""
    samples, lessons = batches([each.extract for each in mail]), lessons_of(mail, Strength.ACT)
    verdicts = list(score_then_learn(Model(settings), samples, lessons))
    spam, flagged = lessons["spam"], np.array([each.is_spam for each in verdicts])
    scores = [each.score for each in verdicts]
    lost, caught, _ = roc_curve(spam, scores)
    return (
        100 * (1 - roc_auc(spam, scores)),
        100 * (1 - caught[lost <= 0.001].max()),
        np.sum(flagged & ~spam),
        np.sum(~flagged & spam),
        100 * expected_calibration_error(spam, [each.probability for each in verdicts]),
    )


def rebuilt(mail, settings):
    distinct = {each.identity: each for each in mail}
    model, lessons = Model(settings), in_learning_order(lessons_of(distinct.values(), Strength.BULK))
    train(model, batches([distinct[identity].extract for identity in lessons["identity"].tolist()]), lessons)
    return model


def flagged_by(model, mail):
    return [verdict.is_spam for verdict in model.verdicts([each.extract for each in mail])]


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
    return mail._replace(extract=extract(head + gap + body))


def padded(spam, good, size, rng, quote=b""):
    """With that many bytes of other good mail after its text."""
    padding = b""
    while len(padding) < size:
        padding += b"\n" + rng.choice(good).extract.text
    text = spam.extract.text + padding[:size].replace(b"\n", b"\n" + quote)
    return spam._replace(
        extract=msgspec.structs.replace(spam.extract, text=text[:MAX_TEXT].decode(errors="ignore").encode())
    )


def scenarios(mail, rng):
    """The mail to train on, with the mail to judge by name."""
    for name, spam, ham in (
        ("10 of each", 10, 10),
        ("50 of each", 50, 50),
        ("200 ham, up to 3,000 spam", 3000, 200),
        ("200 spam, up to 3,000 ham", 200, 3000),
    ):
        chosen, rest = split(mail, rng, spam, ham)
        yield chosen, {name: rest}
    chosen, rest = split(mail, rng, 2 / 3, 2 / 3)
    good, tests = [each for each in rest if not each.spam], {"two thirds": rest}
    for name, size, quote in ("1 KB", 1000, b""), ("5 KB", 5000, b""), ("5 KB quoted", 5000, b"> "):
        tests[f"the same, spam padded with {name}"] = [
            padded(each, good, size, rng, quote) if each.spam else each for each in rest
        ]
    yield chosen, tests
    yield [each._replace(spam=each.spam ^ (rng.random() < 0.03)) for each in chosen], {"3% mislabelled": rest}
    skewed = [dated(each, 2027 if each.spam else rng.randint(2015, 2022)) for each in chosen]
    yield skewed, {"old ham and new spam": [dated(each, 2027) for each in rest]}


def only_conversation(mail, rng):
    """A site whose good mail is all replies meets other good mail, and its admin rescues some, one by one.

    The shares of that mail flagged and of spam caught, before and after.
    """
    chosen, rest = split(mail, rng, 2 / 3, 2 / 3)
    chosen = [each for each in chosen if each.spam or each.extract.origin.replies_to]
    bulk = [
        each
        for each in mail
        if not each.spam and (each.extract.markup and not each.extract.origin.replies_to)
    ]
    spam = [each for each in rest if each.spam]
    rng.shuffle(bulk)
    arriving, tested = bulk[::2], bulk[1::2]
    with tempfile.TemporaryDirectory() as folder:
        database, settings = Database(f"{folder}/site.db"), Settings()

        def learn(some, is_spam):
            teach(
                database, settings, [Message.of(each.identity, each.extract, None) for each in some], is_spam
            )
            return current_model(database, settings)

        for is_spam in (True, False):
            model = learn([each for each in chosen if each.spam == is_spam], is_spam)
        before, rescued = model, 0
        for each in arriving:
            if rescued < RESCUES and flagged_by(model, [each])[0]:
                model, rescued = learn([each], False), rescued + 1
    return [np.mean(flagged_by(each, some)) for each in (before, model) for some in (tested, spam)]


def row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def heading(*cells):
    print()
    row(*cells)
    row(*["---"] * len(cells))


def shares(by_corpus, digits):
    each = ", ".join(f"{100 * np.mean(flags):.{digits}f}" for flags in by_corpus.values())
    return f"{np.concatenate(list(by_corpus.values())).mean():.{digits}%}", each


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("indexes", nargs="+", type=Path, metavar="INDEX")
    parser.add_argument("--variant", choices=ALPHAS, default="multinomial")
    parser.add_argument("--samples", type=int, default=3, help="of each scenario")
    parser.add_argument("--only", choices=("replay", "scenarios", "conversation"), action="append")
    options = parser.parse_args(arguments)
    settings, parts = ModelSettings(variant=options.variant), options.only or ("replay", "scenarios")
    corpora = {index.parent.name: load(index) for index in options.indexes}

    if "replay" in parts:
        heading("Corpus", "1-ROCA%", "Missed at 0.1%", "Ham lost", "Spam missed", "Calibration error")
        for name, mail in corpora.items():
            roca, missed_at, lost, missed, error = replay(mail, settings)
            row(name, f"{roca:.4f}", f"{missed_at:.1f}%", lost, missed, f"{error:.2f}%")
    if "scenarios" in parts:
        flagged = defaultdict(lambda: defaultdict(list))
        for corpus, mail in corpora.items():
            for seed in range(options.samples):
                for chosen, tests in scenarios(mail, random.Random(seed)):
                    model = rebuilt(chosen, settings)
                    for name, rest in tests.items():
                        for each, is_flagged in zip(rest, flagged_by(model, rest), strict=True):
                            flagged[name, each.spam][corpus].append(is_flagged)
        heading("Trained on", "Ham lost", "By corpus", "Spam caught", "By corpus")
        for name in dict.fromkeys(name for name, _ in flagged):
            row(name, *shares(flagged[name, False], 2), *shares(flagged[name, True], 0))
    if "conversation" in parts:
        heading("Corpus", "Bulk ham flagged", "Spam caught", f"After {RESCUES} rescues", "Spam caught")
        for name, mail in corpora.items():
            trials = [only_conversation(mail, random.Random(seed)) for seed in range(options.samples)]
            row(name, *(f"{share:.1%}" for share in np.mean(trials, axis=0)))


if __name__ == "__main__":
    main()
