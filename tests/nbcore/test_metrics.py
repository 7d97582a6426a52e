import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import metrics as oracle
from sklearn.calibration import calibration_curve

from nbcore import metrics

TALLIED = {
    metrics.precision: oracle.precision_score,
    metrics.recall: oracle.recall_score,
    metrics.f1: oracle.f1_score,
}


@settings(max_examples=30)
@given(st.lists(st.tuples(st.booleans(), st.integers(0, 20)), max_size=40))
def test_two_class_measures_equal_scikit_learns_even_with_ties(pairs):
    y, p = map(np.array, zip((True, 10), (False, 3), *pairs, strict=True))
    p = p / 20
    assert metrics.accuracy(y, p > 0.5) == pytest.approx(oracle.accuracy_score(y, p > 0.5))
    for ours, theirs in TALLIED.items():
        assert ours(y, p > 0.5) == pytest.approx(theirs(y, p > 0.5, zero_division=0))
    assert metrics.roc_auc(y, p) == pytest.approx(oracle.roc_auc_score(y, p))
    assert metrics.pr_auc(y, p) == pytest.approx(oracle.average_precision_score(y, p))
    assert metrics.log_loss(y, p) == pytest.approx(oracle.log_loss(y, p))
    assert metrics.brier_score(y, p) == pytest.approx(oracle.brier_score_loss(y, p))
    np.testing.assert_allclose(metrics.roc_curve(y, p), oracle.roc_curve(y, p, drop_intermediate=False))
    np.testing.assert_allclose(metrics.calibration_curve(y, p, 5)[:2], calibration_curve(y, p, n_bins=5))


def test_named_classes_are_averaged_unless_one_is_called_positive():
    rng = np.random.default_rng(0)
    y, predicted = rng.choice(["a", "b", "c"], (2, 50))
    for ours, theirs in TALLIED.items():
        assert ours(y, predicted) == pytest.approx(theirs(y, predicted, average="macro"))
        assert ours(y, predicted, "b") == pytest.approx(theirs(y == "b", predicted == "b"))
    p = rng.dirichlet([1, 1, 1], 50)
    assert metrics.log_loss(y, p) == pytest.approx(oracle.log_loss(y, p))


def test_equal_labels_may_come_in_different_kinds_of_array():
    assert metrics.f1([True, False], [1.0, 0.0]) == 1
    assert metrics.f1(np.array(["a", "b"], object), ["a", "b"]) == 1


def test_the_brier_score_of_several_classes_sums_over_them():
    assert metrics.brier_score(["c"], [[0.5, 0.3, 0.2]], list("cab")) == pytest.approx(0.25 + 0.09 + 0.04)


def test_the_calibration_error_weights_each_bin_by_its_samples():
    error = metrics.expected_calibration_error([0, 1, 1, 0], [0.2, 0.9, 0.9, 0.9], bins=2)
    assert error == pytest.approx((0.2 + 3 * (0.9 - 2 / 3)) / 4)


@pytest.mark.parametrize(
    ("measure", "args", "message"),
    [
        (metrics.accuracy, ([0, 1], [0]), "one prediction for each"),
        (metrics.accuracy, ([0, 1], [0.1, 0.9]), "not continuous"),
        (metrics.accuracy, ([0, np.nan], [0, 0]), "NaN"),
        (metrics.f1, ([0, 1], ["0", "1"]), "one type"),
        (metrics.f1, (["a", None], ["a", "a"]), "missing"),
        (metrics.log_loss, ([0, 1], [[0.9, 0.9], [0.1, 0.9]]), "sum to 1"),
        (metrics.calibration_curve, ([0], [0.5], 2.5), "bins"),
        (metrics.f1, (["a", "b"], ["a", "b"], "c"), "positive label 'c'"),
        (metrics.roc_auc, ([1, 1], [0.2, 0.3]), "both classes"),
        (metrics.pr_auc, ([0, 1], [0.2, np.nan]), "NaN"),
        (metrics.log_loss, ([0, 1], [0.2, 1.1]), "above 1"),
        (metrics.log_loss, (["a", "b"], [0.2, 0.3]), "not among the classes"),
        (metrics.brier_score, ([0, 1, 2], [[0.5, 0.5]] * 3), "shape"),
        (metrics.calibration_curve, ([0], [0.5], 0), "bins"),
    ],
)
def test_bad_input_is_refused(measure, args, message):
    with pytest.raises(ValueError, match=message):
        measure(*args)
