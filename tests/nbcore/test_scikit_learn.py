"""scikit-learn is the oracle for the numbers, and its tools must accept the estimators."""

import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn import exceptions, naive_bayes
from sklearn.calibration import CalibratedClassifierCV
from sklearn.datasets import load_digits
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

from nbcore import MultinomialNB, TextVectorizer
from tests.nbcore.samples import (
    assert_same,
    counting_kinds,
    data,
    documents,
    every_kind,
    new,
    random_weights,
)


def both(kind, X, y, sample_weight=None, **params):
    models = new(kind, **params), getattr(naive_bayes, kind)(**params)
    return [model.fit(X, y, sample_weight=sample_weight) for model in models]


@every_kind
@settings(max_examples=30)
@given(st.integers(0, 999), st.integers(1, 40), st.integers(1, 14), st.booleans())
def test_probabilities_equal_scikit_learns(kind, seed, features, classes, weighted):
    X, y = data(kind, seed, features=features, classes=classes)
    assert_same(*both(kind, X, y, random_weights(len(y), seed) if weighted else None), X)


@every_kind
@pytest.mark.parametrize("classes", [2, 30])
def test_data_of_many_blocks_gives_the_same(kind, classes):
    X, y = data(kind, samples=3000, features=50, classes=classes)
    ours, theirs = both(kind, X, y, random_weights(len(y)))
    assert_same(ours, theirs, X)
    assert (ours.predict(X) == theirs.predict(X)).all()
    assert ours.score(X, y, y + 1) == pytest.approx(theirs.score(X, y, y + 1))


@every_kind
def test_digits_with_their_blank_pixels_give_the_same(kind):
    X, y = load_digits(return_X_y=True)
    assert_same(*both(kind, X, y), X)


@every_kind
def test_fitted_attributes_equal_scikit_learns(kind):
    ours, theirs = both(kind, *data(kind), random_weights(120))
    assert ours.get_params() == theirs.get_params()
    for name in (name for name in vars(theirs) if name.endswith("_")):
        values = [getattr(model, name) for model in (ours, theirs)]
        np.testing.assert_allclose(*(np.hstack(v) if isinstance(v, list) else v for v in values), rtol=1e-10)


@pytest.mark.filterwarnings("ignore:alpha too small")
@pytest.mark.parametrize(
    ("kind", "params"),
    [
        ("MultinomialNB", {"alpha": 0.03, "fit_prior": False}),
        ("MultinomialNB", {"alpha": np.linspace(0.1, 2, 7)}),
        ("MultinomialNB", {"alpha": 0}),
        ("MultinomialNB", {"class_prior": [1, 2, 3], "fit_prior": False}),
        ("ComplementNB", {"norm": True, "alpha": 0.5}),
        ("ComplementNB", {"alpha": list(range(1, 8)), "class_prior": [0.1, 0.1, 0.8]}),
        ("BernoulliNB", {"binarize": 1.2, "alpha": np.float32(0.25)}),
        ("CategoricalNB", {"min_categories": 6, "alpha": 0.2}),
        ("CategoricalNB", {"min_categories": [1, 9, 2, 3, 4, 5, 6]}),
        ("CategoricalNB", {"min_categories": 6, "alpha": 0, "force_alpha": False}),
        ("GaussianNB", {"var_smoothing": 0.1, "priors": [0.7, 0.2, 0.1]}),
        ("GaussianNB", {"var_smoothing": 0}),
    ],
)
def test_parameters_mean_the_same(kind, params):
    X, y = data(kind)
    assert_same(*both(kind, X, y, random_weights(120), **params), X)


def test_bernoulli_takes_fractions_as_they_are_without_a_threshold():
    X, y = np.random.default_rng(0).random((50, 4)), np.arange(50) % 2
    assert_same(*both("BernoulliNB", X, y, binarize=None), X)


@counting_kinds
@pytest.mark.parametrize("form", ["csr", "csc", "coo", "lil", "dok", "bsr", "dia"])
@pytest.mark.parametrize("family", ["array", "matrix"])
@pytest.mark.filterwarnings("ignore::scipy.sparse.SparseEfficiencyWarning")
def test_every_sparse_format_gives_the_same(kind, form, family):
    X, y = data(kind, samples=30)
    stored = getattr(sparse, f"{form}_{family}")(X)
    assert_same(new(kind).fit(stored, y), both(kind, X, y)[1], stored)


@counting_kinds
@pytest.mark.parametrize("classes", [1, 2, 9])
@pytest.mark.parametrize("rows", [1, 5, 60])
def test_few_documents_are_scored_like_many(kind, classes, rows):
    X, y = documents(classes=classes)
    ours, theirs = both(kind, X, y, random_weights(60), **({"norm": True} if kind == "ComplementNB" else {}))
    empty = sparse.csr_array((rows, X.shape[1]))
    for query in (X[:rows], empty, sparse.vstack([empty, X[:rows], empty])):
        assert_same(ours, theirs, query)


@counting_kinds
@pytest.mark.parametrize("words", [[3, 0, 3, 1, 2, 1], [3, 0, 2, 1, 2, 0]], ids=["repeated", "unsorted"])
def test_sparse_entries_of_one_cell_add_up_and_the_input_stays_as_it_was(kind, words):
    X = sparse.csr_array((np.ones(6), words, [0, 3, 6]), (2, 4))
    ours, theirs = new(kind).fit(X, [0, 1]), both(kind, X.toarray(), [0, 1])[1]
    np.testing.assert_allclose(ours.predict_proba(X), theirs.predict_proba(X.toarray()))
    assert X.indices.tolist() == words


@every_kind
@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int64, np.float16, np.float32, ">f8", object])
@pytest.mark.parametrize("arrange", [np.asfortranarray, np.ndarray.tolist, lambda X: X.repeat(2, 1)[:, ::2]])
def test_any_number_type_and_layout_gives_the_same(kind, dtype, arrange):
    X, y = data("CategoricalNB")
    X = X.astype(dtype)
    ours, theirs = new(kind).fit(arrange(X), y), both(kind, X.astype(float), y)[1]
    np.testing.assert_allclose(
        ours.predict_proba(arrange(X)), theirs.predict_proba(X.astype(float)), atol=1e-9
    )


@pytest.mark.parametrize(
    "names",
    [
        np.array(["spam", "ham", "später"]),
        np.array(["b", "c", "a"], dtype=object),
        np.array([7, -1, 3]),
        np.array([100, -100, 0], dtype=np.int8),
        np.array([10**12, 0, 5]),
        np.array([2.0, 1.0, 0.0]),
        np.array([True, False, True]),
    ],
)
@pytest.mark.parametrize("samples", [30, 300])
def test_labels_come_back_as_they_were_given(names, samples):
    X, y = data("MultinomialNB", samples=samples)
    ours, theirs = both("MultinomialNB", X, names[y])
    assert ours.predict(X).tolist() == theirs.predict(X).tolist()
    assert ours.classes_.dtype == names.dtype


@every_kind
def test_grid_search_and_calibration_wrappers_give_the_same(kind):
    X, y = data(kind)
    grid = {"var_smoothing" if kind == "GaussianNB" else "alpha": [0.01, 1, 30]}
    models = new(kind), getattr(naive_bayes, kind)()
    searches = [GridSearchCV(model, grid, scoring="neg_log_loss").fit(X, y) for model in models]
    np.testing.assert_allclose(*(search.cv_results_["mean_test_score"] for search in searches))
    np.testing.assert_allclose(
        *(CalibratedClassifierCV(model).fit(X, y).predict_proba(X) for model in models)
    )


def test_a_text_pipeline_can_be_searched_shown_and_pickled():
    texts, y = ["my invoice is wrong", "cannot log in"] * 6, ["billing", "login"] * 6
    pipeline = make_pipeline(TextVectorizer(), MultinomialNB())
    assert cross_val_score(pipeline, texts, y, cv=3).tolist() == [1, 1, 1]
    grid = {"textvectorizer__ngram_range": [(1, 2)], "multinomialnb__alpha": [0.5]}
    best = GridSearchCV(pipeline, grid, cv=3).fit(texts, y).best_estimator_
    assert "MultinomialNB(alpha=0.5)" in repr(best)
    assert "TextVectorizer" in best._repr_html_()
    assert pickle.loads(pickle.dumps(best)).predict(["invoice"]).tolist() == ["billing"]


def test_scikit_learns_not_fitted_error_catches_ours():
    with pytest.raises(exceptions.NotFittedError):
        MultinomialNB().predict([[1]])


@every_kind
@pytest.mark.filterwarnings("ignore")
def test_scikit_learns_estimator_checks_pass(kind):
    differences = {
        "check_complex_data": "refused in other words",
        "check_estimators_empty_data_messages": "refused in other words",
        "check_supervised_y_2d": "a column of labels is taken without a warning",
    }
    if kind == "CategoricalNB":
        for check in ("sample_weight_equivalence_on_dense_data", "classifiers_one_label_sample_weights"):
            differences[f"check_{check}"] = "fractional categories are refused, not rounded down"
    check_estimator(new(kind), expected_failed_checks=differences)
