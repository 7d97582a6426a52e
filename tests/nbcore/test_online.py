import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nbcore.online import UNIT, OnlineBernoulli, OnlineMultinomial, Samples

FIELDS, SIZE, ALPHA = 2, 16, 0.3
pytestmark = pytest.mark.parametrize("variant", [OnlineMultinomial, OnlineBernoulli])

# A field's slots, cut into two stages, of which the second may be empty
field = st.lists(st.integers(0, SIZE - 1), min_size=1, max_size=8, unique=True).map(lambda s: (s[:3], s[3:]))
samples = st.tuples(field, field)
lessons = st.lists(st.tuples(samples, st.booleans(), st.tuples(*[st.integers(0, 40)] * FIELDS)), max_size=12)


def batch(*samples):
    slots = [
        at * SIZE + slot for each in samples for at, (early, late) in enumerate(each) for slot in early + late
    ]
    lengths = [[list(map(len, stages)) for stages in each] for each in samples]
    return Samples(np.array(slots, np.uint32), np.array(lengths, np.intp).reshape(-1, FIELDS, 2))


def teach(model, lessons, sign=1):
    positive = np.array([positive for _, positive, _ in lessons], np.bool_)
    weights = np.array([weights for _, _, weights in lessons], np.int16).reshape(-1, FIELDS)
    model.add(batch(*(sample for sample, _, _ in lessons)), positive, sign * weights)
    return model


def taught(variant, lessons):
    return teach(variant([SIZE] * FIELDS, ALPHA), lessons)


def evidence(model, *samples):
    return np.array(model.evidence(batch(*samples))).swapaxes(0, 1).tolist()


def textbook_evidence(variant, lessons, features, at):
    learnt = [({*each[at][0], *each[at][1]}, label, w[at] / UNIT) for each, label, w in lessons if w[at]]
    vocabulary = set().union(*(part for part, _, _ in learnt))

    def probability(feature, label):
        ours = [(part, weight) for part, positive, weight in learnt if positive == label]
        count = sum(weight for part, weight in ours if feature in part)
        if variant is OnlineBernoulli:
            return (count + ALPHA) / (sum(weight for _, weight in ours) + 2 * ALPHA)
        return (count + ALPHA) / (sum(len(part) * weight for part, weight in ours) + ALPHA * len(vocabulary))

    known = set(features) & vocabulary
    ratios = [math.log(probability(each, True) / probability(each, False)) for each in known]
    total = sum(ratios)
    if variant is OnlineBernoulli and vocabulary:
        absent = sum(
            math.log((1 - probability(each, True)) / (1 - probability(each, False)))
            for each in vocabulary - known
        )
        mean_length = sum(len(part) * w for part, _, w in learnt) / sum(w for _, _, w in learnt)
        total += absent * math.sqrt(len(known) / mean_length)
    return total, sum(ratio**2 for ratio in ratios), len(known)


@given(lessons=lessons, sample=samples)
def test_the_evidence_after_each_stage_equals_the_formula_written_as_a_loop(variant, lessons, sample):
    found = np.array(evidence(taught(variant, lessons), sample)[0])
    for at, (early, late) in enumerate(sample):
        for stage, features in enumerate((early, early + late)):
            expected = textbook_evidence(variant, lessons, features, at)
            assert found[:, at, stage].tolist() == pytest.approx(expected, abs=1e-4)


@given(lessons=lessons, some=st.lists(samples, min_size=1, max_size=4))
def test_a_batch_is_learnt_and_scored_as_its_samples_are_one_by_one(variant, lessons, some):
    at_once, singly = taught(variant, lessons), taught(variant, [])
    for lesson in lessons:
        teach(singly, [lesson])
    assert evidence(at_once, *some) == [evidence(singly, sample)[0] for sample in some]
    assert batch(*some)[1:].slots.tolist() == batch(*some[1:]).slots.tolist()


@given(lessons=lessons, sample=samples)
def test_the_log_ratios_are_those_that_the_evidence_sums(variant, lessons, sample):
    model, one = taught(variant, lessons), batch(sample)
    squares = model.evidence(one).squares[0, :, -1].sum()
    assert np.square(model.log_ratios(one.slots)).sum() == pytest.approx(squares, abs=1e-4)


@given(kept=lessons, dropped=lessons, sample=samples)
def test_taking_lessons_back_leaves_exactly_the_model_without_them(variant, kept, dropped, sample):
    model, without = teach(taught(variant, dropped + kept), dropped, sign=-1), taught(variant, kept)
    assert (model.totals, model.dump(True)) == (without.totals, without.dump(True))
    assert evidence(model, sample) == evidence(without, sample)


@given(first=lessons, second=lessons, third=lessons, sample=samples)
def test_a_copy_made_from_dumps_scores_and_learns_alike(variant, first, second, third, sample):
    model, copy = taught(variant, first), taught(variant, [])
    copy.apply(model.totals, model.dump(True))
    teach(teach(model, second), first[:2], sign=-1)
    copy.apply(model.totals, model.dump(False))
    assert model.dump(False) == b""
    assert evidence(teach(copy, third), sample) == evidence(teach(model, third), sample)


def test_taking_back_too_much_is_refused_and_changes_nothing(variant):
    sample = (([1], [2]), ([3], []))
    model = taught(variant, [(sample, True, (8, 4))])
    before = model.totals, model.dump(True)
    with pytest.raises(ValueError, match="not learnt"):
        teach(model, [(sample, True, (8, 8))], sign=-1)
    assert (model.totals, model.dump(True)) == before


def test_a_sample_without_features_can_be_learnt_and_taken_back(variant):
    empty = [((([], []), ([], [])), True, (UNIT, UNIT))]
    model = taught(variant, empty)
    assert model.totals.samples == [[0, UNIT]] * FIELDS
    assert teach(model, empty, -1).totals.samples == [[0, 0]] * FIELDS
