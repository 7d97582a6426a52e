"""Mail for tests."""

import random
from functools import cache
from importlib.resources import files
from itertools import islice

from milter.message.tagging import retag_head
from milter.training.files import messages


def demo_mbox(name):
    return files("milter") / "demo_mail" / f"{name}.mbox"


def demo_mail(name):
    """The messages of `train-spam`, `train-ham`, `unseen-spam` or `unseen-ham`, with LF line ends."""
    return [raw for _, raw in messages([demo_mbox(name)])]


def synthetic(topic, number):
    """A message whose words are partly common ones, and partly those of its topic. The same every time."""
    rng, common, own = random.Random(f"{topic} {number}"), words_of("common", 300), words_of(topic, 120)
    subject = " ".join(rng.choices(own, k=2) + rng.choices(common, k=2))
    body = " ".join(rng.choice(own if rng.random() < 0.4 else common) for _ in range(60))
    return f"From: {rng.choice(own)}@example.net\nSubject: {subject}\n\n{body}\n".encode()


@cache
def words_of(seed, count):
    rng = random.Random(seed)
    return ["".join(rng.choices("abcdefghijklmnopqrstuvwxyz", k=rng.randint(3, 8))) for _ in range(count)]


def tag(raw, headers, subject_tag=""):
    """The whole of the tagged message."""
    head, rest = retag_head(raw, headers, subject_tag)
    return head + raw[rest:]


def as_mbox(raws):
    return b"".join(b"From sender@example.net Mon Jan  4 10:00:00 2027\n" + raw + b"\n" for raw in raws)


def overlapping(count):
    """(label, raw) pairs on a few topics, in which some spam says little of its own and is hard to tell."""
    rng, mail = random.Random(0), []
    for number in range(count):
        spam = rng.random() < 0.4
        own, other = (words_of(f"{each} {number % 4}", 150) for each in (spam, not spam))
        shares = (rng.uniform(0.04, 0.5), 0.04) if spam else (0.45, 0.01)
        words = map(rng.choice, rng.choices((own, other, words_of("common", 600)), (*shares, 0.6), k=84))
        subject, text = " ".join(islice(words, 4)), " ".join(words)
        mail.append(("spam" if spam else "ham", f"Subject: {subject}\n\n{text}\n".encode()))
    return mail
