import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from milter.config import ModelSettings
from milter.labels.label import Strength
from milter.scoring.calibration import fit
from milter.scoring.lesson import FLAGGED, LESSON, PASSED
from milter.scoring.model import Model
from milter.scoring.outlook import outlook
from milter.scoring.threshold import threshold_score

MEAN, SPREAD = 0.15, 0.07  # normal scores like these have a true slope of 61


def results(count, seed=0, spam_share=0.4, misplaced=0.0, spam_mean=MEAN, spread=SPREAD):
    """Lessons, and which are truly spam."""
    rng = np.random.default_rng(seed)
    spam, lessons = rng.random(count) < spam_share, np.zeros(count, LESSON)
    lessons["scores"] = rng.normal(np.where(spam, spam_mean, -MEAN), spread)[:, None]
    lessons["spam"] = spam ^ (rng.random(count) < misplaced)
    lessons["tested"], lessons["strength"] = True, Strength.FOUND
    lessons["received"] = np.linspace(0, 365 * 86400, count)
    return lessons, spam


def as_people_leave_them(lessons, spam, junked, flagged_from=0.08):
    """`junked` is the chance that each miss is moved; half of the lost ham is."""
    flagged, luck = lessons["scores"][:, 0] >= flagged_from, np.random.default_rng(9).random(len(spam))
    moved = (flagged != spam) & (luck < np.where(flagged, 0.5, junked))
    lessons["spam"], lessons["verdict"] = flagged ^ moved, np.where(flagged, FLAGGED, PASSED)
    lessons["strength"] = np.where(moved, Strength.ACT, Strength.LEFT)
    return lessons


def true_rates(lessons):
    """The shares of ham and of spam that would be flagged, from the distributions themselves."""
    score = threshold_score(fit(lessons), budget=0.001)
    return tuple(math.erfc((score - mean) / SPREAD / math.sqrt(2)) / 2 for mean in (-MEAN, MEAN))


def model_of(lessons):
    model = Model(ModelSettings())
    model.count_only(spam=int(lessons["spam"].sum()), ham=int((~lessons["spam"]).sum()))
    model.calibrate(lessons)
    return model


def test_many_results_give_the_true_probabilities():
    found = fit(results(20_000)[0])
    assert found.slope == pytest.approx(2 * MEAN / SPREAD**2, rel=0.1)
    assert found.intercept == pytest.approx(math.log(0.4 / 0.6), abs=0.25)


def test_a_field_that_says_nothing_gets_less_weight():
    lessons, _ = results(5000)
    lessons["scores"][:, 0] = np.random.default_rng(1).normal(0, 0.15, len(lessons))
    assert fit(lessons).weights[0] < fit(lessons[:0]).weights[0] / 2


@pytest.mark.parametrize("count", [100, 1000, 10_000])
@pytest.mark.parametrize(("spam_share", "least_caught"), [(0.06, 0.7), (0.5, 0.7), (0.9, 0.45)])
def test_ham_loss_stays_near_the_budget_on_average(count, spam_share, least_caught):
    lost, caught = np.mean([true_rates(results(count, seed, spam_share)[0]) for seed in range(6)], axis=0)
    assert lost <= 0.002
    assert caught > least_caught


def test_the_threshold_is_cautious_while_results_are_few():
    few, many = (threshold_score(fit(results(count, spread=0.03)[0]), 0.001) for count in (40, 5000))
    assert few > many + 0.04


@pytest.mark.parametrize("misplaced", [0.01, 0.03, 0.08])
def test_misplaced_mail_does_not_drag_the_threshold(misplaced):
    (lost, caught), (_, if_tidy) = (
        true_rates(results(5000, misplaced=misplaced)[0]),
        true_rates(results(5000)[0]),
    )
    assert lost < 0.002
    assert 1 - caught < 1.5 * (1 - if_tidy)


@pytest.mark.parametrize(("junked", "most"), [(0.7, 1.5), (0.4, 1.5), (0.0, 2)])
def test_misses_that_people_leave_do_not_drag_the_threshold(junked, most):
    lazy, tidy = (as_people_leave_them(*results(8000), each) for each in (junked, 1.0))
    assert fit(lazy).left_in_inbox == pytest.approx(1 - junked, abs=0.1)
    assert 1 - true_rates(lazy)[1] < most * (1 - true_rates(tidy)[1])
    assert true_rates(lazy)[0] < 0.002


def test_one_user_who_never_tidies_does_not_drag_it_either():
    lessons, spam = results(8000)
    lessons["user"] = np.arange(len(lessons)) % 5
    tidy = true_rates(as_people_leave_them(lessons.copy(), spam, junked=1.0))
    lost, caught = true_rates(as_people_leave_them(lessons, spam, junked=lessons["user"] > 0))
    assert 1 - caught < 1.5 * (1 - tidy[1])
    assert lost < 0.001


def test_only_rescues_raise_the_threshold_far():
    lessons, spam = results(3000)
    high = np.flatnonzero(~spam)[:40]
    lessons["scores"][high] = np.linspace(0.08, 0.14, len(high))[:, None]
    merely_found = threshold_score(fit(lessons), 0.001)
    lessons["strength"][high], lessons["verdict"][high] = Strength.ACT, FLAGGED
    assert merely_found < 0.1 < 0.115 < threshold_score(fit(lessons), 0.001)


@pytest.mark.parametrize("junked", [1.0, 0.7])
def test_the_estimate_of_spam_missed_is_within_a_factor_of_two(junked):
    lessons, spam = results(8000)
    truth = np.mean(lessons["scores"][spam, 0] < 0.08)
    expected = outlook(model_of(as_people_leave_them(lessons, spam, junked)))
    assert truth / 2 < 1 - expected.catch_rate < truth * 2
    assert not expected.warnings


def test_there_is_no_estimate_from_a_few_misses_or_where_nobody_tidies():
    for lessons in results(100)[0], as_people_leave_them(*results(8000), junked=0.0):
        expected = outlook(model_of(lessons))
        assert (expected.catch_rate, "not known" in expected.basis) == (None, True)


def test_a_low_or_falling_catch_rate_is_warned_of():
    [low] = outlook(model_of(results(3000, spam_mean=0.05)[0])).warnings
    assert "catches only" in low
    lessons, spam = results(4000)
    lessons["scores"][spam & (np.arange(len(spam)) > 2000)] -= 0.03
    assert "has fallen" in outlook(model_of(as_people_leave_them(lessons, spam, junked=1.0))).warnings[-1]


rows = st.tuples(st.floats(-5, 5), st.booleans(), st.sampled_from(Strength), st.integers(0, 2))


@given(st.lists(rows, max_size=30), st.floats(1e-6, 0.1))
def test_any_results_give_a_threshold_from_even_odds_up_at_five_points(rows, budget):
    lessons = np.zeros(len(rows), LESSON)
    for lesson, row in zip(lessons, rows, strict=True):
        lesson["scores"], lesson["spam"], lesson["strength"], lesson["verdict"] = row
    lessons["tested"] = True
    model = Model(ModelSettings(ham_loss=budget))
    model.calibrate(lessons)
    scale = model.scale
    assert all(map(math.isfinite, (*model.calibration.weights, model.threshold, outlook(model).ham_loss)))
    assert scale.threshold > -1e-9
    assert (scale.points(scale.threshold), scale.odds(5)) == pytest.approx((5, scale.threshold))


def test_spam_that_people_rescue_by_mistake_does_not_drag_the_threshold():
    lessons, spam = results(8000)
    lessons = as_people_leave_them(lessons, spam, junked=1.0)
    before, slips = threshold_score(fit(lessons), 0.001), np.flatnonzero(lessons["verdict"] == FLAGGED)[::50]
    lessons["spam"][slips], lessons["strength"][slips] = False, Strength.ACT
    assert threshold_score(fit(lessons), 0.001) < before + 0.02
