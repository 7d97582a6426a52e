import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from milter.config import ModelSettings
from milter.message.extract import extract
from milter.message.features import GTUBE
from milter.scoring.lesson import Lesson
from milter.scoring.model import VARIANTS, Model, model_key
from milter.scoring.replay import score_then_learn
from tests.mail import demo_mail
from tests.scoring.teaching import demo_model, features_of, kinds, made_up, near_copy, rebuilt

variants = pytest.mark.parametrize("variant", VARIANTS)
UNSEEN = [(raw, label == "spam") for label in ("spam", "ham") for raw in demo_mail(f"unseen-{label}")]


def verdicts(model, user=""):
    return model.judge_many([extract(raw) for raw, _ in UNSEEN], user)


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
def test_with_too_little_training_nothing_is_flagged_and_the_outlook_says_why(spam, ham, missing):
    model, _ = rebuilt(made_up("spam", spam), made_up("ham", ham))
    assert kinds(model, made_up("spam", 5) + made_up("ham", 5)) == {"untrained"}
    assert (model.counts, *model.outlook()[1:]) == ((spam, ham), None, None, missing)


@variants
@pytest.mark.parametrize(("spam", "ham"), [(400, 20), (20, 400)])
def test_imbalance_loses_no_ham_and_catches_most_spam(variant, spam, ham):
    model, _ = rebuilt(made_up("spam", spam), made_up("ham", ham), variant=variant)
    assert "spam" not in kinds(model, made_up("ham", 300, 1000))
    assert sum(model.verdict(features_of(raw)).is_spam for raw in made_up("spam", 20, 1000)) >= 10


def test_the_test_string_is_spam_even_when_untrained():
    assert kinds(Model(ModelSettings()), [b"Subject: a test\n\nSee\n" + GTUBE + b"\n"]) == {"spam"}


def test_between_ham_and_spam_lies_an_unsure_band_and_probability_rises_with_points():
    model, _ = rebuilt(made_up("spam", 50), made_up("ham", 50))
    spam, ham = (
        b"".join(raw.split(b"\n\n")[1] for raw in made_up(t, 3, 99)).split() for t in ("spam", "ham")
    )
    mixed = [b"\n" + b" ".join(sorted(spam[:n] + ham[n:], key=lambda word: word[::-1])) for n in range(181)]
    found = sorted((model.verdict(features_of(raw)) for raw in mixed), key=lambda verdict: verdict.score)
    assert list(dict.fromkeys(verdict.kind for verdict in found)) == ["ham", "unsure", "spam"]
    assert found == sorted(found, key=lambda verdict: verdict.probability)
    threshold = model.outlook().threshold
    assert all(each.is_spam == (each.score >= 5) == (each.probability >= threshold) for each in found)


@variants
def test_a_message_scores_the_same_alone_and_in_a_batch(variant):
    model = demo_model(variant=variant)
    assert verdicts(model) == [model.verdict(features_of(raw)) for raw, _ in UNSEEN]


@variants
def test_one_correction_turns_a_message_and_its_near_copy_and_can_be_taken_back(variant):
    model, lessons = rebuilt(demo_mail("train-spam"), demo_mail("train-ham"), variant=variant)
    before = model.dump(True)
    for raw, spam in UNSEEN:
        lesson = model.learn(features_of(raw), not spam)
        model.calibrate([*lessons, lesson])
        assert kinds(model, [raw, near_copy(raw)]) == {"ham" if spam else "spam"}
        model.unlearn(features_of(raw), Lesson.unpack(lesson.pack()))
        model.calibrate(lessons)
        assert model.dump(True) == before


def test_corrections_outlast_a_rebuild():
    as_spam, as_ham = made_up("ham", 3, 900), made_up("spam", 3, 900)
    model, _ = rebuilt(made_up("spam", 300) + as_spam, made_up("ham", 300) + as_ham)
    assert kinds(model, as_spam + [near_copy(raw) for raw in as_spam]) == {"spam"}
    assert "spam" not in kinds(model, as_ham + [near_copy(raw) for raw in as_ham])
    assert "spam" not in kinds(model, made_up("ham", 100, 1000))


def test_only_a_meant_label_is_insisted_on_and_an_assumed_one_is_not_calibrated_on():
    [raw] = made_up("ham", 1)
    model, lessons = rebuilt(made_up("spam", 20), [raw] * 3 + made_up("ham", 20))
    for _ in range(3):
        model.insist(features_of(raw), model.learn(features_of(raw), True))
        model.learn(features_of(raw), False)
    outlook, assumed = model.outlook(), model.learn(features_of(raw), True, "assumed")
    model.calibrate([*lessons, assumed])
    assert model.outlook() == outlook
    model.unlearn(features_of(raw), assumed)
    found = model.learn(features_of(raw), True, "found")
    model.unlearn(features_of(raw), found)
    assert found.score is not None
    assert sum(assumed.weights) == sum(found.weights) < sum(model.learn(features_of(raw), True).weights)


@variants
@settings(max_examples=8)
@given(steps=st.lists(st.tuples(st.integers(0, 5), st.sampled_from([True, False, None])), max_size=12))
def test_learning_relabelling_and_forgetting_across_restarts_leaves_nothing_behind(variant, steps):
    model, mail = demo_model(variant=variant), [features_of(raw) for raw, _ in UNSEEN[3:9]]
    blobs, lessons = [model.dump(True)], {}
    for at, spam in [*steps, *((at, None) for at in range(6))]:
        if at in lessons:
            model.unlearn(mail[at], lessons.pop(at))
        if spam is not None:
            lessons[at] = model.learn(mail[at], spam)
            blobs.append(model.dump(False))
            expected, model = verdicts(model), Model(model.settings)
            for blob in blobs:
                model.apply(blob)
            assert verdicts(model) == expected
    assert model.dump(True) == blobs[0]


def test_the_budget_applies_when_a_model_is_loaded():
    blob, thresholds = demo_model().dump(True), []
    for budget in 0.0001, 0.001, 0.05:
        model = Model(ModelSettings(ham_loss=budget))
        model.apply(blob)
        assert model_key(model.settings) == model_key(ModelSettings())
        assert model.outlook().ham_loss <= budget
        thresholds.append(model.outlook().threshold)
    assert thresholds[0] > thresholds[1] > thresholds[2]


def test_the_key_tells_variants_and_alphas_apart():
    choices = {}, {"alpha": 1.0}, {"variant": "bernoulli"}, {"variant": "bernoulli", "alpha": 1.0}
    assert len({model_key(ModelSettings(**each)) for each in choices}) == 4


def test_an_endless_stream_of_new_words_levels_off(monkeypatch):
    for module in "message.features", "scoring.model":
        monkeypatch.setattr(f"milter.{module}.BITS", 12)
    monkeypatch.setattr("milter.message.features._CONSTANT", features_of(b"").slots[:3] << 12)
    model, rng, sizes = Model(ModelSettings()), random.Random(0), []
    for _ in range(3):
        for _ in range(150):
            words = " ".join("".join(rng.choices("abcdefghijklm", k=7)) for _ in range(200))
            model.learn(features_of(f"Subject: {words}\n\n{words}".encode()), rng.random() < 0.5)
        sizes.append(len(model.dump(True)))
    assert sizes[2] - sizes[1] < sizes[0] / 10


def test_a_replay_scores_each_message_before_it_is_learnt():
    mail = [
        (features_of(raw), topic == "spam", "meant")
        for topic in ("spam", "ham")
        for raw in made_up(topic, 60)
    ]
    random.Random(0).shuffle(mail)
    last = mail[-1][0], not mail[-1][1], False
    found, flipped = (
        list(score_then_learn(Model(ModelSettings()), [*mail[:-1], end])) for end in (mail[-1], last)
    )
    assert found == flipped
    assert found[0].kind == "untrained"
    assert [each.is_spam for each in found[-30:]] == [spam for _, spam, _ in mail[-30:]]
