"""Random data that suits each estimator, and a comparison of two models."""

import numpy as np
import pytest
from scipy import sparse

import nbcore

COUNTING = ["MultinomialNB", "BernoulliNB", "ComplementNB"]
KINDS = [*COUNTING, "CategoricalNB", "GaussianNB"]

every_kind = pytest.mark.parametrize("kind", KINDS)
counting_kinds = pytest.mark.parametrize("kind", COUNTING)


def new(kind, **params):
    return getattr(nbcore, kind)(**params)


def data(kind, seed=0, samples=120, features=7, classes=3):
    rng = np.random.default_rng(seed)
    y = rng.permutation(samples) % classes
    if kind == "GaussianNB":
        scales = 10 ** rng.uniform(-2, 2, features)
        return (rng.normal(size=(samples, features)) + rng.normal(size=(classes, features))[y]) * scales, y
    X = rng.poisson(rng.uniform(0.3, 2, (classes, features))[y])
    if kind == "CategoricalNB":
        return X.clip(0, np.arange(features) % 3 + 1), y
    return X * rng.uniform(0.5, 1.5, X.shape), y


def documents(seed=0, samples=60, features=5000, classes=3):
    """Sparse counts so wide that a few rows at a time touch only a small part of the vocabulary."""
    rng = np.random.default_rng(seed)
    words = (features ** rng.random((samples, 12))).astype(int) - 1
    X = sparse.csr_array(
        (np.ones(words.size), (np.arange(samples).repeat(12), words.ravel())), (samples, features)
    )
    return X, np.arange(samples) % classes


def random_weights(samples, seed=0):
    return np.random.default_rng(seed).uniform(0.1, 3, samples)


def assert_same(ours, theirs, X):
    assert ours.classes_.tolist() == theirs.classes_.tolist()
    np.testing.assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), rtol=0, atol=1e-9)
    for method in ("predict_log_proba", "predict_joint_log_proba"):
        np.testing.assert_allclose(getattr(ours, method)(X), getattr(theirs, method)(X), rtol=1e-9, atol=1e-9)
