"""Mail for tests."""

import random
from functools import cache
from importlib.resources import files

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
