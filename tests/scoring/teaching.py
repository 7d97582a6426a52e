"""Models and mail for the scoring tests."""

import random

import numpy as np

from milter.config import ModelSettings
from milter.labels.label import ADMIN, Label, Strength
from milter.message.extract import extract, read
from milter.message.features import features
from milter.scoring.lesson import in_learning_order, new_lessons
from milter.scoring.model import Model
from milter.scoring.replay import train
from tests.mail import demo_mail, synthetic


def samples_of(*raws):
    return features([extract(raw) for raw in raws]).samples


def lessons_for(raws, spam, strength=Strength.BULK, **more):
    return new_lessons(Label(read(raw).identity, ADMIN, spam, strength, **more) for raw in raws)


def made_up(topic, count, start=0):
    return [synthetic(topic, number) for number in range(start, start + count)]


def rebuilt(spam, ham, **settings):
    """A model and its lessons, as a rebuild makes them."""
    raws = {read(raw).identity: raw for raw in (*spam, *ham)}
    lessons = in_learning_order(np.concatenate([lessons_for(spam, True), lessons_for(ham, False)]))
    model = Model(ModelSettings(**settings))
    train(model, [samples_of(*map(raws.get, lessons["identity"].tolist()))], lessons)
    return model, lessons


def demo_model(spam=(), ham=(), **settings):
    return rebuilt([*demo_mail("train-spam"), *spam], [*demo_mail("train-ham"), *ham], **settings)[0]


def verdicts(model, raws, *users):
    return model.verdicts([extract(raw) for raw in raws], [users] * len(raws))


def kinds(model, raws, *users):
    return {verdict.kind for verdict in verdicts(model, raws, *users)}


def near_copy(raw):
    head, _, body = raw.partition(b"\n\n")
    return head.replace(b"Subject: ", b"Subject: Reminder: ") + b"\n\n" + body + b"\nReference 55810\n"


def written_in(letters, number, separator=" "):
    """A message of words made of some letters: 40 words to choose from, in an order of its own."""
    vocabulary, rng = random.Random(letters), random.Random(f"{letters} {number}")
    words = ["".join(vocabulary.choices(letters, k=vocabulary.randint(2, 5))) for _ in range(40)]
    subject, body = (separator.join(rng.choices(words, k=count)) for count in (3, 30))
    return f"Subject: {subject}\nContent-Type: text/plain; charset=utf-8\n\n{body}\n".encode()
