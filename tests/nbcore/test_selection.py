import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn import naive_bayes
from sklearn.model_selection import StratifiedKFold, cross_val_score

from nbcore import BernoulliNB, MultinomialNB, select, stratified_folds
from tests.nbcore.samples import COUNTING, assert_same, data, every_kind, new, random_weights


@pytest.mark.filterwarnings("ignore:The least populated class")
@settings(max_examples=40)
@given(st.lists(st.sampled_from("abcd"), min_size=20, max_size=60), st.integers(2, 5))
def test_folds_equal_scikit_learns(y, folds):
    ours = stratified_folds(y, folds)
    for number, (_, held) in enumerate(StratifiedKFold(folds).split(y, y)):
        assert np.flatnonzero(ours == number).tolist() == held.tolist()


def test_a_seed_shuffles_within_each_class():
    y = np.arange(100) < 20
    fold = stratified_folds(y, 5, seed=1)
    assert np.bincount(fold[y]).tolist() == [4] * 5
    assert (fold == stratified_folds(y, 5, seed=1)).all()
    assert (fold != stratified_folds(y, 5, seed=2)).any()


@every_kind
@pytest.mark.parametrize(
    ("scoring", "theirs"), [("accuracy", "accuracy"), ("f1", "f1_macro"), ("neg_log_loss", "neg_log_loss")]
)
def test_scores_equal_refitting_for_every_fold(kind, scoring, theirs):
    X, y = data(kind)
    X = sparse.coo_array(X) if kind in COUNTING else X
    model, trials = select(X, y, [new(kind)], [0.1, 40], scoring=scoring)
    for trial in trials:
        params = {} if trial.alpha is None else {"alpha": trial.alpha}
        expected = cross_val_score(getattr(naive_bayes, kind)(**params), X, y, scoring=theirs)
        np.testing.assert_allclose(trial.fold_scores, expected, rtol=1e-9)
    assert trials[0].score == max(trial.score for trial in trials)
    assert getattr(model, "alpha", None) == trials[0].alpha
    assert_same(model, new(kind, **model.get_params()).fit(X, y), X)


def test_the_variant_that_can_see_the_difference_wins():
    # Long and short documents have the same words in the same proportions.
    y = np.arange(200) % 2
    X = np.random.default_rng(0).poisson(np.where(y, 2, 0.2)[:, None], (200, 20))
    model, trials = select(X, y)
    assert isinstance(model, BernoulliNB)
    assert len(trials) == 30


def test_weights_and_a_scorer_of_ones_own_are_used_and_the_candidate_is_untouched():
    (X, y), weight, candidate = data("MultinomialNB"), random_weights(120), MultinomialNB(fit_prior=False)
    found = select(X, y, [candidate], [3, 5], scoring=lambda model, X, y: model.alpha, sample_weight=weight)
    assert_same(found.model, MultinomialNB(alpha=5, fit_prior=False).fit(X, y, weight), X)
    assert candidate.alpha == 1
    assert not hasattr(candidate, "classes_")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"folds": 1}, "folds must be"),
        ({"folds": 41}, "largest class, 40"),
        ({"alphas": []}, "at least one"),
        ({"alphas": [-1]}, "alpha"),
        ({"scoring": "best"}, "scoring must be"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        select(*data("MultinomialNB"), **options)
