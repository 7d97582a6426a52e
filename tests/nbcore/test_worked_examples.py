import numpy as np
import pytest

from nbcore import BernoulliNB, GaussianNB, MultinomialNB, TextVectorizer

SPAM = ["free money money", "free money", "free free money", "free money"]
HAM = ["meeting meeting", "free meeting", "meeting meeting", "meeting", "free meeting", "meeting"]


def fitted_on_mail(model):
    words = TextVectorizer()
    model.fit(words.fit_transform(SPAM + HAM), ["spam"] * 4 + ["ham"] * 6)
    return model, words.transform(["free money"])


def test_multinomial_calls_free_money_spam():
    model, query = fitted_on_mail(MultinomialNB(alpha=1))
    assert model.predict_joint_log_proba(query)[0] == pytest.approx([-4.54, -2.46], abs=0.005)
    assert model.predict_proba(query)[0, 1] == pytest.approx(0.89, abs=0.005)


def test_bernoulli_is_surer_because_meeting_is_absent():
    model, query = fitted_on_mail(BernoulliNB(alpha=1))
    assert model.predict_proba(query)[0, 1] == pytest.approx(0.985, abs=0.0005)


def test_the_joint_score_is_the_prior_times_the_likelihoods():
    X = np.vstack([np.arange(10)[:, None] < [8, 7], np.arange(10)[:, None] < [3, 2]])
    model = BernoulliNB(alpha=0, class_prior=[0.4, 0.6]).fit(X, [0] * 10 + [1] * 10)
    assert np.exp(model.predict_joint_log_proba([[1, 1]]))[0] == pytest.approx([0.224, 0.036])


def test_laplace_smoothing_adds_one_to_each_word():
    model = MultinomialNB(alpha=1).fit([[90, 10, 400, 500]], ["spam"])
    assert np.exp(model.feature_log_prob_[0, 0]) == pytest.approx(91 / 1004)


def test_the_wider_gaussian_wins_in_between():
    model = GaussianNB().fit([[1.3], [1.7], [3.8], [4.8]], [0, 0, 1, 1])
    first, second = np.exp(model.predict_joint_log_proba([[2.5]]))[0]
    assert second / first == pytest.approx(165, abs=1)
    assert model.predict([[2.5]]).tolist() == [1]
