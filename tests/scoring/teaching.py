"""Models and mail for the scoring tests."""

import random

from milter.config import ModelSettings
from milter.message.extract import extract, read
from milter.message.features import features
from milter.scoring.model import Model
from milter.scoring.replay import train
from tests.mail import demo_mail, synthetic


def features_of(raw):
    return features([extract(raw)])[0]


def made_up(topic, count, start=0):
    return [synthetic(topic, number) for number in range(start, start + count)]


def rebuilt(spam, ham, **settings):
    """A model and its lessons, as a rebuild makes them."""
    labelled = [(raw, label) for raws, label in ((spam, True), (ham, False)) for raw in raws]
    labelled.sort(key=lambda each: read(each[0]).identity)
    examples = [(features_of(raw), label, "meant") for raw, label in labelled]
    model = Model(ModelSettings(**settings))
    return model, train(model, examples, lambda positions: [examples[at][0] for at in positions])


def demo_model(spam=(), ham=(), **settings):
    return rebuilt([*demo_mail("train-spam"), *spam], [*demo_mail("train-ham"), *ham], **settings)[0]


def kinds(model, raws, user=""):
    return {model.verdict(features_of(raw), user).kind for raw in raws}


def near_copy(raw):
    head, _, body = raw.partition(b"\n\n")
    return head.replace(b"Subject: ", b"Subject: Reminder: ") + b"\n\n" + body + b"\nReference 55810\n"


def written_in(letters, number, separator=" "):
    """A message of words made of some letters: 40 words to choose from, in an order of its own."""
    vocabulary, rng = random.Random(letters), random.Random(f"{letters} {number}")
    words = ["".join(vocabulary.choices(letters, k=vocabulary.randint(2, 5))) for _ in range(40)]
    subject, body = (separator.join(rng.choices(words, k=count)) for count in (3, 30))
    return f"Subject: {subject}\nContent-Type: text/plain; charset=utf-8\n\n{body}\n".encode()
