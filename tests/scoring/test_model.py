import random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from milter.config import ModelSettings
from milter.labels.label import Strength
from milter.message.features import FIELD_SIZES, GTUBE
from milter.scoring.classifier import ALPHAS
from milter.scoring.model import Model, model_key
from milter.scoring.outlook import outlook
from milter.scoring.replay import score_then_learn
from tests.mail import demo_mail
from tests.scoring.teaching import demo_model, kinds, lessons_for, made_up, rebuilt, samples_of, verdicts

variants = pytest.mark.parametrize("variant", ALPHAS)
UNSEEN = [(raw, label == "spam") for label in ("spam", "ham") for raw in demo_mail(f"unseen-{label}")]


def unseen_verdicts(model):
    return verdicts(model, [raw for raw, _ in UNSEEN])


@variants
@pytest.mark.parametrize("count", [10, 40])
def test_a_little_mail_is_enough_to_tell_obvious_spam_from_ham(variant, count):
    model, _ = rebuilt(demo_mail("train-spam")[:count], demo_mail("train-ham")[:count], variant=variant)
    assert kinds(model, demo_mail("unseen-spam")) == {"spam"}
    assert kinds(model, demo_mail("unseen-ham")) == {"ham"}


@pytest.mark.parametrize(
    ("spam", "ham", "missing"),
    [
        (0, 0, "10 more spam and 10 more ham"),
        (1, 0, "9 more spam and 10 more ham"),
        (5, 5, "5 more spam and 5 more ham"),
        (500, 0, "10 more ham"),
        (9, 50, "1 more spam"),
    ],
)
def test_with_too_little_training_nothing_is_flagged_and_it_says_why(spam, ham, missing):
    model, _ = rebuilt(made_up("spam", spam), made_up("ham", ham))
    assert kinds(model, made_up("spam", 5) + made_up("ham", 5)) == {"untrained"}
    assert (model.counts, model.missing) == ((spam, ham), missing)


@variants
@pytest.mark.parametrize(("spam", "ham"), [(400, 20), (20, 400)])
def test_imbalance_loses_no_ham_and_catches_most_spam(variant, spam, ham):
    model, _ = rebuilt(made_up("spam", spam), made_up("ham", ham), variant=variant)
    assert "spam" not in kinds(model, made_up("ham", 300, 1000))
    assert sum(verdict.is_spam for verdict in verdicts(model, made_up("spam", 20, 1000))) >= 10


def test_the_test_string_is_spam_even_when_untrained():
    assert kinds(Model(ModelSettings()), [b"Subject: a test\n\nSee\n" + GTUBE + b"\n"]) == {"spam"}


def test_between_ham_and_spam_lies_an_unsure_band_and_probability_rises_with_points():
    model, _ = rebuilt(made_up("spam", 50), made_up("ham", 50))
    spam, ham = (
        b"".join(raw.split(b"\n\n")[1] for raw in made_up(t, 3, 99)).split() for t in ("spam", "ham")
    )
    mixed = [b"\n" + b" ".join(sorted(spam[:n] + ham[n:], key=lambda word: word[::-1])) for n in range(181)]
    found = sorted(verdicts(model, mixed), key=lambda verdict: verdict.score)
    assert list(dict.fromkeys(verdict.kind for verdict in found)) == ["ham", "unsure", "spam"]
    assert found == sorted(found, key=lambda verdict: verdict.probability)
    threshold = model.probability(5)
    assert all(each.is_spam == (each.score >= 5) == (each.probability >= threshold) for each in found)


@variants
def test_a_message_scores_the_same_alone_and_in_a_batch(variant):
    model = demo_model(variant=variant)
    assert unseen_verdicts(model) == [verdicts(model, [raw])[0] for raw, _ in UNSEEN]


def test_labels_that_the_other_mail_contradicts_are_doubtful_and_teach_nothing():
    misplaced = made_up("ham", 9, 900), made_up("spam", 9, 900)
    model, lessons = rebuilt(made_up("spam", 300) + misplaced[0], made_up("ham", 300) + misplaced[1])
    doubtful = lessons[lessons["doubtful"]]
    assert set(doubtful["identity"].tolist()) == set(
        lessons_for(misplaced[0] + misplaced[1], True)["identity"].tolist()
    )
    assert not doubtful["weights"].any()
    assert kinds(model, made_up("ham", 100, 1000)) == {"ham"}
    assert kinds(model, made_up("spam", 100, 1000)) == {"spam"}


@pytest.mark.parametrize(
    ("label", "believed"),
    [
        ({"strength": Strength.LEFT}, False),
        ({"strength": Strength.FOUND}, False),
        ({"strength": Strength.BULK}, False),
        ({"strength": Strength.BULK, "taken_for_spam": True, "folder": "INBOX"}, True),
        ({"strength": Strength.BULK, "state": "forced"}, True),
        ({"strength": Strength.ACT}, True),
    ],
)
def test_mail_that_looks_like_spam_is_learnt_as_good_only_if_someone_asked_for_it(label, believed):
    model, raws = rebuilt(made_up("spam", 200), made_up("ham", 200))[0], made_up("spam", 1, 900)
    model.classifier.learn(samples_of(*raws), lessons := lessons_for(raws, False, **label))
    assert (lessons["weights"].any(), lessons["doubtful"][0]) == (believed, not believed)


def test_a_message_counts_less_the_better_it_is_known():
    model, raws = demo_model(), made_up("new", 1)
    weights = []
    for _ in range(6):
        model.classifier.learn(samples_of(*raws), lessons := lessons_for(raws, True, Strength.ACT))
        weights.append(lessons["weights"].sum())
    assert weights == sorted(weights, reverse=True)
    assert weights[-1] < weights[0] / 4


@variants
@pytest.mark.parametrize("quote", [b"", b"> "])
@pytest.mark.parametrize("size", [1000, 5000])
def test_good_text_after_spam_does_not_dilute_it(variant, quote, size):
    good = b"".join(raw.partition(b"\n\n")[2] for raw in demo_mail("train-ham"))[:size]
    padding = b"".join(quote + line for line in good.splitlines(keepends=True))
    assert kinds(demo_model(variant=variant), [raw + padding for raw in demo_mail("unseen-spam")]) == {"spam"}


@variants
@settings(max_examples=8)
@given(steps=st.lists(st.tuples(st.integers(0, 5), st.sampled_from([True, False, None])), max_size=12))
def test_learning_relabelling_and_forgetting_across_restarts_leaves_nothing_behind(variant, steps):
    model, mail = demo_model(variant=variant), [raw for raw, _ in UNSEEN[3:9]]
    blobs, lessons = [model.dump(True)], {}
    for at, spam in [*steps, *((at, None) for at in range(6))]:
        if at in lessons:
            model.classifier.unlearn(samples_of(mail[at]), lessons.pop(at))
        if spam is not None:
            lessons[at] = lessons_for([mail[at]], spam, state="forced")
            model.classifier.learn(samples_of(mail[at]), lessons[at])
            blobs.append(model.dump(False))
            expected, model = unseen_verdicts(model), Model(model.settings)
            for blob in blobs:
                model.apply(blob)
            assert unseen_verdicts(model) == expected
    assert model.dump(True) == blobs[0]


def test_the_budget_applies_when_a_model_is_loaded():
    blob, thresholds = demo_model().dump(True), []
    for budget in 0.0001, 0.001, 0.05:
        model = Model(ModelSettings(ham_loss=budget))
        model.apply(blob)
        assert model_key(model.settings) == model_key(ModelSettings())
        assert outlook(model).ham_loss <= budget
        thresholds.append(model.probability(5))
    assert thresholds[0] > thresholds[1] > thresholds[2]


def test_the_key_tells_variants_and_alphas_apart():
    choices = {}, {"alpha": 1.0}, {"variant": "bernoulli"}, {"variant": "bernoulli", "alpha": 1.0}
    assert len({model_key(ModelSettings(**each)) for each in choices}) == 4


def test_no_stream_of_new_words_makes_the_counts_grow():
    rng = random.Random(0)
    mail = [
        b"\n" + " ".join("".join(rng.choices("abcdefghijklm", k=7)) for _ in range(700)).encode()
        for _ in range(200)
    ]
    assert rebuilt(mail[:100], mail[100:])[0].classifier.bayes.counts.shape == (sum(FIELD_SIZES), 2)


def test_a_replay_scores_each_message_before_it_is_learnt():
    mail = [(raw, topic == "spam") for topic in ("spam", "ham") for raw in made_up(topic, 60)]
    random.Random(0).shuffle(mail)
    lessons = np.concatenate([lessons_for([raw], spam, Strength.ACT) for raw, spam in mail])
    other = lessons.copy()
    other["spam"][-1] ^= True
    samples = samples_of(*(raw for raw, _ in mail))
    found, flipped = (
        list(score_then_learn(Model(ModelSettings()), [samples], each)) for each in (lessons, other)
    )
    assert found == flipped
    assert found[0].kind == "untrained"
    assert [each.is_spam for each in found[-30:]] == [spam for _, spam in mail[-30:]]
