import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nbcore.online import UNIT, OnlineBernoulli, OnlineMultinomial

FIELDS, BITS, ALPHA = 2, 4, 0.3
pytestmark = pytest.mark.parametrize("variant", [OnlineMultinomial, OnlineBernoulli])

field = st.sets(st.integers(0, 2**BITS - 1), min_size=1, max_size=8)
samples = st.tuples(field, field)
lessons = st.lists(st.tuples(samples, st.booleans(), st.tuples(*[st.integers(0, 40)] * FIELDS)), max_size=12)


def slots(sample):
    return np.array(sorted(at << BITS | slot for at, part in enumerate(sample) for slot in part), np.uint32)


def taught(variant, lessons):
    model = variant(FIELDS, BITS, ALPHA)
    for sample, positive, weights in lessons:
        model.add(slots(sample), positive, weights)
    return model


def textbook_score(variant, lessons, sample, at):
    learnt = [(each[at], positive, weights[at] / UNIT) for each, positive, weights in lessons if weights[at]]
    vocabulary = set().union(*(part for part, _, _ in learnt))
    if not vocabulary:
        return 0.0

    def probability(feature, label):
        ours = [(part, weight) for part, positive, weight in learnt if positive == label]
        count = sum(weight for part, weight in ours if feature in part)
        if variant is OnlineBernoulli:
            return (count + ALPHA) / (sum(weight for _, weight in ours) + 2 * ALPHA)
        return (count + ALPHA) / (sum(len(part) * weight for part, weight in ours) + ALPHA * len(vocabulary))

    known = sample[at] & vocabulary
    total = sum(math.log(probability(each, True) / probability(each, False)) for each in known)
    if variant is OnlineBernoulli:
        absent = sum(
            math.log((1 - probability(each, True)) / (1 - probability(each, False)))
            for each in vocabulary - known
        )
        mean_length = sum(len(part) * w for part, _, w in learnt) / sum(w for _, _, w in learnt)
        total += absent * math.sqrt(len(known) / mean_length)
    return total / (1000 * (len(sample[at]) / 1000) ** 0.8)


@given(lessons=lessons, sample=samples)
def test_scores_equal_the_formula_written_as_a_loop(variant, lessons, sample):
    expected = [textbook_score(variant, lessons, sample, at) for at in range(FIELDS)]
    assert taught(variant, lessons).scores(slots(sample)) == pytest.approx(expected, abs=1e-6)


@given(lessons=lessons, sample=samples)
def test_the_evidence_adds_up_to_the_scores(variant, lessons, sample):
    model = taught(variant, lessons)
    present, absent = model.evidence(slots(sample))
    assert present.sum() + absent == pytest.approx(sum(model.scores(slots(sample))), abs=1e-6)


@given(kept=lessons, dropped=lessons, sample=samples)
def test_taking_lessons_back_leaves_exactly_the_model_without_them(variant, kept, dropped, sample):
    model, without = taught(variant, dropped + kept), taught(variant, kept)
    for each, positive, weights in dropped:
        model.add(slots(each), positive, [-weight for weight in weights])
    assert (model.totals, model.counts.dump(True)) == (without.totals, without.counts.dump(True))
    assert model.scores(slots(sample)) == without.scores(slots(sample))


@given(first=lessons, second=lessons, third=lessons, sample=samples)
def test_a_copy_made_from_dumps_scores_and_learns_alike(variant, first, second, third, sample):
    model, copy = taught(variant, first), variant(FIELDS, BITS, ALPHA)
    copy.apply(model.totals, model.counts.dump(True))
    for each, positive, weights in second:
        model.add(slots(each), positive, weights)
    for each, positive, weights in first[:2]:
        model.add(slots(each), positive, [-weight for weight in weights])
    copy.apply(model.totals, model.counts.dump(False))
    assert model.counts.dump(False) == b""
    for each, positive, weights in third:
        for either in model, copy:
            either.add(slots(each), positive, weights)
    assert copy.scores(slots(sample)) == model.scores(slots(sample))


def test_taking_back_too_much_is_refused_and_changes_nothing(variant):
    sample = ({1, 2}, {3})
    model = taught(variant, [(sample, True, (8, 4))])
    before = list(model.totals), model.counts.dump(True)
    with pytest.raises(ValueError, match="not learnt"):
        model.add(slots(sample), True, (-8, -8))
    assert (model.totals, model.counts.dump(True)) == before


def test_a_sample_counts_fully_when_wrong_half_at_the_margin_and_not_when_clearly_right(variant):
    model, scores = variant(3, BITS, ALPHA), np.array([-1e6, variant.margin, 1e6])
    assert model.weights(scores, True) == model.weights(-scores, False) == [UNIT, UNIT // 2, 0]
