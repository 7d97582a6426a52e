import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from milter.scoring.threshold import fit, scale_for

SLOPE, MEAN, SPREAD = 38.0, 0.25, 0.1  # normal scores like these have a true slope of 50


def results(count, seed=0, spam_share=0.4, mislabelled=0.0):
    rng = np.random.default_rng(seed)
    spam = rng.random(count) < spam_share
    return rng.normal(np.where(spam, MEAN, -MEAN), SPREAD), spam ^ (rng.random(count) < mislabelled)


def true_rates(scores, labels, budget=0.001):
    """The shares of ham and of spam that would be flagged, from the distributions themselves."""
    calibration = fit(scores, labels, SLOPE)
    score = (scale_for(calibration, budget).threshold - calibration.line.intercept) / calibration.line.slope
    return tuple(math.erfc((score - mean) / SPREAD / math.sqrt(2)) / 2 for mean in (-MEAN, MEAN))


def test_many_results_give_the_true_probabilities():
    line = fit(*results(20_000), SLOPE).line
    assert line == (pytest.approx(50, rel=0.1), pytest.approx(math.log(0.4 / 0.6), abs=0.25))


@pytest.mark.parametrize("count", [100, 1000, 10_000])
@pytest.mark.parametrize(("spam_share", "most"), [(0.06, 0.0025), (0.5, 0.0015), (0.94, 0.0025)])
def test_ham_loss_stays_near_the_budget_on_average(count, spam_share, most):
    lost, caught = np.mean([true_rates(*results(count, seed, spam_share)) for seed in range(8)], axis=0)
    assert lost <= most
    assert caught > 0.6


def test_the_threshold_is_cautious_while_results_are_few():
    few, many = (np.mean([true_rates(*results(n, seed))[1] for seed in range(8)]) for n in (20, 5000))
    assert few < many - 0.04


def test_a_few_wrong_labels_do_not_wreck_the_threshold():
    lost, caught = true_rates(*results(5000, mislabelled=0.01))
    assert lost < 0.002
    assert caught > 0.9


def test_ham_that_scores_high_raises_the_threshold():
    scores, labels = results(3000)
    worse = np.append(scores, [0.11] * 10), np.append(labels, [False] * 10)
    assert true_rates(*worse)[1] < true_rates(scores, labels)[1] - 0.02


def test_scores_that_say_nothing_flag_nothing():
    scores, labels = results(2000, spam_share=0.9)
    calibration = fit(scores / 10, np.random.default_rng(1).permutation(labels), SLOPE)
    assert np.mean(calibration.line.log_odds(scores / 10) >= scale_for(calibration, 0.001).threshold) < 0.005


@given(st.lists(st.tuples(st.floats(-5, 5), st.booleans()), max_size=30), st.floats(1e-9, 0.1))
def test_any_results_give_a_threshold_above_even_odds_at_five_points(pairs, budget):
    calibration = fit([score for score, _ in pairs], [spam for _, spam in pairs], SLOPE)
    scale = scale_for(calibration, budget)
    assert all(map(math.isfinite, (*calibration.line, *calibration.expected(scale.threshold))))
    assert scale.threshold > 0
    assert (scale.points(scale.threshold), scale.odds(5)) == pytest.approx((5, scale.threshold))
