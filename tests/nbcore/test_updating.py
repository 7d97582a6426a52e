"""However a model came by its samples, it equals one fitted to them at once."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nbcore import CategoricalNB, GaussianNB, MultinomialNB, NotFittedError
from tests.nbcore.samples import (
    assert_same,
    counting_kinds,
    data,
    documents,
    every_kind,
    new,
    random_weights,
)


@every_kind
@settings(max_examples=15)
@given(st.integers(0, 999), st.integers(1, 50))
def test_batches_add_up_to_one_fit(kind, seed, batch):
    (X, y), weight, model = data(kind, seed), random_weights(120, seed), new(kind)
    for start in range(0, 120, batch):
        part = slice(start, start + batch)
        model.partial_fit(X[part], y[part], [2, 0, 1], weight[part]).predict(X[part])
    assert_same(model, new(kind).fit(X, y, weight), X)


@every_kind
@settings(max_examples=15)
@given(st.integers(0, 999), st.integers(30, 119))
def test_unlearning_equals_never_having_learnt(kind, seed, kept):
    (X, y), weight = data(kind, seed), random_weights(120, seed)
    model = new(kind).fit(X, y, weight)
    model.predict(X)
    for part in (slice(kept, None, 2), slice(kept + 1, None, 2)):
        if len(y[part]):
            model.unlearn(X[part], y[part], weight[part])
    assert_same(model, new(kind).fit(X[:kept], y[:kept], weight[:kept]), X[:kept])


@every_kind
def test_unlearning_everything_one_by_one_leaves_a_model_as_good_as_new(kind):
    (X, y), weight = data(kind), random_weights(120) ** 6
    model = new(kind).fit(X, y, weight)
    for i in reversed(range(120)):
        model.unlearn(X[[i]], y[[i]], weight[[i]])
    assert model.class_count_.tolist() == [0, 0, 0]
    with pytest.raises(NotFittedError):
        model.predict(X)
    X, y = data(kind, seed=1)
    assert_same(model.partial_fit(X, y), new(kind).fit(X, y), X)


@every_kind
def test_a_class_unlearnt_whole_is_as_if_only_declared(kind):
    (X, y), weight = data(kind), random_weights(120)
    model = new(kind).fit(X, y, weight).unlearn(X[y == 1], y[y == 1], weight[y == 1])
    assert_same(model, new(kind).partial_fit(X[y != 1], y[y != 1], [0, 1, 2], weight[y != 1]), X)


@every_kind
def test_part_of_a_samples_weight_can_be_unlearnt(kind):
    X, y = data(kind)
    model = new(kind).fit(X, y, 3).unlearn(X, y).unlearn(X, y)
    assert_same(model, new(kind).fit(X, y), X)


@counting_kinds
@pytest.mark.parametrize("weighted", [False, True])
def test_single_documents_learnt_and_unlearnt_between_predictions_add_up(kind, weighted):
    X, y = documents(samples=240)
    weight = random_weights(240) if weighted else np.ones(240)
    model = new(kind).fit(X[:30], y[:30], weight[:30])
    for i in range(30, 240):
        model.partial_fit(X[[i]], y[[i]], sample_weight=weight[[i]]).predict(X[[i]])
    for i in np.flatnonzero((y == 1) | (np.arange(240) < 90)):
        model.unlearn(X[[i]], y[[i]], weight[[i]]).predict(X[[i]])
    kept = np.flatnonzero((y != 1) & (np.arange(240) >= 90))
    model.partial_fit(X[:4], y[:4], sample_weight=weight[:4])
    kept = np.r_[kept, :4]
    for query in (X, X[[0]]):
        assert_same(model, new(kind).fit(X[kept], y[kept], weight[kept]), query)


@every_kind
def test_shards_with_different_classes_merge_into_one_fit(kind):
    (X, y), weight = data(kind), random_weights(120)
    labels = np.array(["b", "a", "longer"])[y]
    shards = [new(kind).fit(X[part], labels[part], weight[part]) for part in np.array_split(np.argsort(y), 4)]
    before = shards[0].predict_joint_log_proba(X[y == 0][:1])
    merged = new(kind)
    for shard in shards:
        merged.merge(shard)
    assert_same(merged, new(kind).fit(X, labels, weight), X)
    assert (shards[0].predict_joint_log_proba(X[y == 0][:1]) == before).all()


@pytest.mark.parametrize("kind", ["MultinomialNB", "BernoulliNB", "CategoricalNB", "GaussianNB"])
def test_new_priors_equal_a_fit_with_them_and_can_be_taken_back(kind):
    X, y = data(kind)
    model = new(kind).fit(X, y)
    model.predict(X)
    given = {"priors" if kind == "GaussianNB" else "class_prior": [0.7, 0.2, 0.1]}
    assert_same(model.set_priors({2: 0.1, 1: 0.2, 0: 0.7}), new(kind, **given).fit(X, y), X)
    assert model.set_priors([0, 1, 0]).predict(X).tolist() == [1] * 120
    assert_same(model.set_priors(None), new(kind).fit(X, y), X)


def test_a_new_alpha_needs_no_refit():
    X, y = data("MultinomialNB")
    model = MultinomialNB().fit(X, y)
    model.predict(X)
    model.alpha = 9
    assert_same(model, MultinomialNB(alpha=9).fit(X, y), X)


def test_categories_come_and_go_with_their_samples():
    model = CategoricalNB().fit([[0, 1], [1, 0]], [0, 1])
    assert model.partial_fit([[4, 0]], [0], sample_weight=0.1).n_categories_.tolist() == [5, 2]
    assert model.unlearn([[4, 0]], [0], 0.1).n_categories_.tolist() == [2, 2]


def test_gaussian_updates_keep_their_precision_far_from_zero():
    rng = np.random.default_rng(0)
    near, y = rng.integers(-999, 999, (300, 3)) / 1024, np.arange(300) % 2
    far = near + 1e12
    model = GaussianNB().fit(far[:50], y[:50]).merge(GaussianNB().fit(far[50:200], y[50:200]))
    for i in range(200, 300):
        model.partial_fit(far[[i]], y[[i]])
    model.unlearn(far[:100], y[:100])
    expected = [near[100:][y[100:] == label].var(axis=0) for label in (0, 1)]
    np.testing.assert_allclose(model.var_ - model.epsilon_, expected, rtol=1e-12)


@pytest.mark.parametrize("place", [0, -1])
def test_a_gaussian_outlier_of_little_weight_costs_no_precision(place):
    X, weight = np.random.default_rng(0).normal(size=(100, 1)), np.ones(100)
    X[place], weight[place] = 1e9, 1e-20
    model = GaussianNB(var_smoothing=0).fit(X, np.zeros(100), weight)
    mean = np.average(X[:, 0], weights=weight)
    assert model.theta_[0, 0] == pytest.approx(mean, rel=1e-12)
    assert model.var_[0, 0] == pytest.approx(np.average((X[:, 0] - mean) ** 2, weights=weight), rel=1e-12)


def test_a_gaussian_feature_that_no_longer_varies_has_no_variance_left():
    X, y = np.r_[[[0.1]] * 3, np.random.default_rng(0).normal(size=(9, 1))], np.arange(12) % 2
    model = GaussianNB().fit(X, y).unlearn(X[3:], y[3:])
    assert model.var_.tolist() == GaussianNB().fit(X[:3], y[:3]).var_.tolist()
