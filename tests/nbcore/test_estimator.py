"""Contributions, degenerate data and bad input."""

import pickle
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from scipy import sparse

from nbcore import BernoulliNB, CategoricalNB, ComplementNB, GaussianNB, MultinomialNB, NotFittedError
from tests.nbcore.samples import COUNTING, KINDS, counting_kinds, data, documents, every_kind, new


class Frame:
    """As much of a data frame as the estimators look at."""

    def __init__(self, values, columns):
        self.values, self.columns = values, columns

    def __array__(self, dtype=None, copy=None):
        return np.array(self.values, dtype)


def refused(model, message, method, *args, error=ValueError, **kwargs):
    before = pickle.dumps(model)
    with pytest.raises(error, match=message):
        getattr(model, method)(*args, **kwargs)
    assert pickle.dumps(model) == before


@every_kind
def test_contributions_and_the_prior_sum_to_the_joint_score(kind):
    X, y = data(kind)
    model = new(kind).fit(X, y)
    prior = 0 if kind == "ComplementNB" else model.class_log_prior_
    np.testing.assert_allclose(model.contributions(X).sum(axis=2) + prior, model.predict_joint_log_proba(X))


@pytest.mark.parametrize("x", [[2, 0, 1], sparse.csr_array([[2, 0, 1]]), sparse.coo_array([2, 0, 1])])
def test_explain_ranks_the_features_by_the_log_odds_they_add(x):
    model = MultinomialNB().fit([[5, 0, 0], [0, 3, 2]], ["spam", "ham"])
    assert model.explain(x, ["free", "meeting", "agenda"]) == [
        ("free", pytest.approx(2 * np.log(6))),
        ("agenda", pytest.approx(-np.log(3))),
    ]
    assert model.explain(x, top=1)[0][0] == 0


def test_an_absent_feature_contributes_to_bernoulli():
    assert BernoulliNB().fit([[0], [1]], [0, 1]).explain([0]) == [(0, pytest.approx(np.log(2)))]


def test_column_names_are_kept_and_must_match():
    model = MultinomialNB().fit(Frame([[3, 0], [0, 3]], ["free", "meeting"]), [1, 0])
    assert model.feature_names_in_.tolist() == ["free", "meeting"]
    assert model.explain([0, 1])[0][0] == "meeting"
    refused(model, "feature names", "predict", Frame([[3, 0]], ["meeting", "free"]))
    assert not hasattr(model.fit([[1]], [0]), "feature_names_in_")


@pytest.mark.parametrize("kind", KINDS[:4])
def test_without_smoothing_an_impossible_sample_gives_no_nan(kind):
    model = new(kind, alpha=0).fit([[1, 0], [0, 1]], [0, 1])
    np.testing.assert_allclose(model.predict_proba([[1, 0], [1, 1]]), [[1, 0], [0.5, 0.5]], atol=1e-12)


def test_gaussian_features_that_never_vary_leave_the_priors():
    model = GaussianNB().fit([[0.1, 7]] * 4, [0, 0, 0, 1])
    np.testing.assert_allclose(model.predict_proba([[0.1, 7]]), [[0.75, 0.25]])
    refused(model.set_params(var_smoothing=0), "no variance", "predict", [[0.1, 7]])


def test_a_long_document_does_not_underflow():
    model = MultinomialNB().fit([[3, 1], [1, 3]], [0, 1])
    assert model.predict_log_proba([[1e6, 0]])[0] == pytest.approx([0, -1e6 * np.log(2)])


@counting_kinds
def test_one_document_takes_no_memory_to_speak_of_in_a_wide_model(kind):
    X, y = documents(features=500_000)
    model, document = new(kind).fit(X, y), X[[0]]
    model.predict(document)
    tracemalloc.start()
    model.partial_fit(document, y[:1]).predict_proba(document)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100_000


@every_kind
@pytest.mark.parametrize("method", ["fit", "partial_fit", "unlearn", "predict", "contributions"])
@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_nan_and_infinity_are_refused(kind, method, value):
    X, y = data(kind, samples=6000)
    model, X = new(kind).fit(X, y), X.astype(float)
    X[-1, -1] = value
    for form in (X, sparse.csr_array(X)) if kind in COUNTING else (X,):
        labels = () if method in ("predict", "contributions") else (y,)
        refused(model, "NaN or infinity", method, form, *labels)


@pytest.mark.parametrize(
    "model", [MultinomialNB(), ComplementNB(), CategoricalNB(), BernoulliNB(binarize=None)], ids=repr
)
def test_negative_counts_are_refused_but_negative_zero_is_not(model):
    model.fit([[1, -0.0], [0, 1]], [0, 1])
    refused(model, "negative", "fit", [[1, -1]], [0])
    refused(model, "negative", "partial_fit", [[1, 1], [0, -1.0]], [0, 0])
    refused(model, "negative", "predict", [[1, -1]])


@every_kind
def test_malformed_batches_are_refused(kind):
    X, y = data(kind)
    model = new(kind).fit(X, y)
    for method in ("partial_fit", "unlearn"):
        refused(model, "X has 6 features.*expecting 7", method, X[:, 1:], y)
        refused(model, "unseen label 3", method, X, y + 1)
        refused(model, "unseen label '0'", method, X, y.astype(str))
    for method in ("fit", "partial_fit", "unlearn"):
        refused(model, "120 samples, but y has 119", method, X, y[1:])
        refused(model, "continuous", method, X, y / 2)
        refused(model, "missing", method, X[:2], [0, None])
        refused(model, "Reshape", method, X[:0], y[:0])
        refused(model, "TextVectorizer", method, ["free money"], [0])
        refused(model, "sample_weight must not be negative", method, X, y, sample_weight=-1)
        refused(model, "sample_weight has shape", method, X, y, sample_weight=[1, 2])
    refused(model, "X has 6 features", "predict", X[:, 1:])
    refused(model, "differ from the model's", "partial_fit", X, y, [0, 1, 2, 3])
    refused(new(kind), "classes must be passed", "partial_fit", X, y)
    refused(new(kind), "unseen label 2", "partial_fit", X, y, [0, 1])


@every_kind
def test_an_unfitted_model_says_so(kind):
    model = new(kind)
    for method, *args in (("predict", [[1]]), ("unlearn", [[1]], [0]), ("merge", new(kind)), ("save", "")):
        refused(model, "not fitted", method, *args, error=NotFittedError)
    assert not hasattr(model, "classes_")


@every_kind
def test_unlearning_more_than_was_learnt_is_refused(kind):
    model = new(kind).fit([[1, 0], [1, 0], [0, 1]], [0, 0, 1])
    for X, y in (([[1, 0]] * 3, [0] * 3), ([[0, 1]], [0]), ([[0, 0]], [1]), ([[1, 0], [1, 1]], [0, 1])):
        refused(model, "more than was learnt", "unlearn", X, y)
    refused(model, "more than was learnt", "unlearn", [[0, 1]], [1], 1.000001)


def test_bernoulli_cannot_unlearn_an_absence_it_never_learnt():
    model = BernoulliNB().fit([[1, 1], [1, 0]], [0, 0])
    refused(model, "more than was learnt", "unlearn", [[0, 1]], [0])


def test_unseen_fractional_and_huge_categories_are_refused():
    model = CategoricalNB().fit([[0, 1], [1, 2]], [0, 1])
    refused(model, "unseen category 3 in feature 1", "predict", [[0, 0], [1, 3]])
    refused(model, "whole numbers", "predict", [[0.5, 0]])
    refused(model, "whole numbers", "partial_fit", [[0, 10**12]], [0])
    refused(model, "number them from 0", "partial_fit", [[0, 2**28]], [0])
    refused(model, "no sparse input", "predict", sparse.eye_array(2), error=TypeError)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("kind", ["MultinomialNB", "GaussianNB"])
def test_values_that_overflow_are_refused(kind):
    model = new(kind).fit([[900, 0], [0, 900]] * 2, [0, 1, 0, 1])
    refused(model, "too large", "partial_fit", [[1e308, 1e308], [0, 0]], [0, 0])
    refused(model, "too large", "predict", [[0, 1.7e308]])


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (MultinomialNB(alpha=-1), "alpha"),
        (MultinomialNB(alpha="1"), "alpha"),
        (MultinomialNB(alpha=[1, 1, 1]), "3 values for 2 features"),
        (MultinomialNB(fit_prior="no"), "fit_prior"),
        (MultinomialNB(class_prior=[1]), "1 priors for 2 classes"),
        (ComplementNB(norm=2), "norm"),
        (BernoulliNB(alpha=np.nan), "alpha"),
        (BernoulliNB(binarize=-1), "binarize"),
        (BernoulliNB(binarize=None), "above 1"),
        (CategoricalNB(min_categories=2.5), "min_categories"),
        (GaussianNB(priors=[0.5, 0.6]), "sum to 1"),
        (GaussianNB(var_smoothing=-1), "var_smoothing"),
    ],
    ids=repr,
)
def test_bad_parameters_are_refused_by_fit(model, message):
    refused(model, message, "fit", [[2, 0], [0, 1]], [0, 1])


def test_bad_merges_priors_and_requests_are_refused():
    X, y = [[1, 0], [0, 1]], [0, 1]
    model = BernoulliNB(class_prior=[0.5, 0.5]).fit(X, y)
    refused(model, "cannot merge a MultinomialNB", "merge", MultinomialNB().fit(X, y))
    refused(model, "binarize", "merge", BernoulliNB(binarize=0.5).fit(X, y))
    refused(model, "1 features", "merge", BernoulliNB().fit([[1]], [0]))
    refused(model, "one type", "merge", BernoulliNB().fit(X, ["0", "1"]))
    refused(model, "2 priors for 3 classes", "merge", BernoulliNB().fit(X, [1, 2]))
    refused(model, "sum to 1", "set_priors", [0.5, 0.6])
    refused(model, "the classes are", "set_priors", {0: 0.5, 2: 0.5})
    refused(ComplementNB().fit(X, y), "no use of priors", "set_priors", [0.5, 0.5])
    refused(model, "no parameter 'alfa'", "set_params", alpha=2, alfa=2)
    refused(model, "one sample", "explain", X)
    refused(model, "1 names for 2 features", "explain", X[0], ["free"])
    wide, labels = documents(features=2_000_000)
    refused(MultinomialNB().fit(wide, labels), "fewer samples", "contributions", wide)


@pytest.mark.parametrize(
    ("code", "unwanted"),
    [
        ("import nbcore", "numpy"),
        ("import nbcore.online, nbcore.calibration, nbcore.metrics", "nbcore.estimator scipy sqlalchemy"),
        (f"import nbcore; [getattr(nbcore, k)().fit([[1]], [0]).predict([[1]]) for k in {KINDS}]", "scipy"),
        ("from nbcore import *", "sklearn sqlalchemy"),
    ],
)
def test_nothing_is_imported_before_it_is_needed(code, unwanted):
    script = f"{code}; import sys; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert not set(loaded.split()) & set(unwanted.split())
