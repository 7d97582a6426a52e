import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.isotonic import IsotonicRegression

from nbcore import Isotonic, Platt

SCORED = st.lists(st.tuples(st.integers(-(10**6), 10**6), st.booleans()), min_size=1, max_size=30)


@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1e-9, 0), (1e4, 1e9)])
def test_platt_recovers_the_true_probabilities_at_any_scale(scale, offset):
    rng = np.random.default_rng(0)
    scores = rng.normal(size=20_000)
    true = 1 / (1 + np.exp(1 - 2 * scores))
    scores = scores * scale + offset
    assert Platt.fit(scores, rng.random(20_000) < true).probability(scores) == pytest.approx(true, abs=0.02)


@settings(max_examples=60)
@given(SCORED)
def test_platt_reaches_the_optimum_on_any_scores(pairs):
    scores, y = map(np.array, zip(*pairs, strict=True))
    target = np.where(y, (y.sum() + 1) / (y.sum() + 2), 1 / ((~y).sum() + 2))
    error = Platt.fit(scores, y).probability(scores) - target
    assert error.mean() == pytest.approx(0, abs=1e-6)
    assert (error * (scores - scores.mean())).mean() == pytest.approx(0, abs=1e-6 * (1 + np.ptp(scores)))


def test_platt_stays_modest_on_little_evidence():
    assert Platt.fit([-5, 5], [0, 1]).probability([-5, 5]) == pytest.approx([1 / 3, 2 / 3])
    assert Platt.fit([1, 2, 3], [1, 1, 1]) == pytest.approx((0, np.log(4)))


@pytest.mark.parametrize("method", [Platt, Isotonic])
def test_a_weight_counts_as_that_many_samples(method):
    scores, y, weight = np.arange(6.0), np.array([0, 1, 0, 0, 1, 1]), [1, 3, 0, 2, 1, 2]
    repeated = method.fit(scores.repeat(weight), y.repeat(weight))
    assert method.fit(scores, y, weight).probability(scores) == pytest.approx(repeated.probability(scores))


@settings(max_examples=60)
@given(SCORED)
def test_isotonic_equals_scikit_learns(pairs):
    scores, y = map(np.array, zip(*pairs, strict=True))
    scores, between = scores % 12, np.linspace(-2, 14, 50)
    expected = IsotonicRegression(out_of_bounds="clip").fit(scores, y).predict(between)
    assert Isotonic.fit(scores, y).probability(between) == pytest.approx(expected)


@pytest.mark.parametrize("method", [Platt, Isotonic])
@pytest.mark.parametrize(
    ("scores", "y", "message"),
    [([], [], "at least one"), ([1], [0, 1], "each"), ([np.nan], [1], "NaN"), ([1], ["spam"], "booleans")],
)
def test_bad_input_is_refused(method, scores, y, message):
    with pytest.raises(ValueError, match=message):
        method.fit(scores, y)


@pytest.mark.parametrize("method", [Platt, Isotonic])
def test_a_score_that_is_no_number_gets_no_probability(method):
    with pytest.raises(ValueError, match="NaN"):
        method.fit([1, 2], [0, 1]).probability([np.nan])
