"""A small form of `benchmarks/life.py`, on made-up mail whose classes overlap as real mail's do."""

from dataclasses import replace
from functools import cache

import pytest

from tests.life import DILIGENT, LAZIER, LAZY, NEVER, Mail, Nbmilter, Scenario, live
from tests.mail import overlapping

TIDY = Scenario((DILIGENT,) * 5, first_share=0.15, retrain_days=37)


@cache
def corpus():
    return [Mail.of(label == "spam", raw) for label, raw in overlapping(2400)]


@pytest.fixture(scope="module")
def tidy(tmp_path_factory):
    outcome = live(Nbmilter(tmp_path_factory.mktemp("life") / "tidy.db"), corpus(), TIDY)
    assert 0.02 < outcome.missed() < 0.25, "with no misses to leave, the other tests could not fail"
    return outcome


@pytest.mark.parametrize(
    "change",
    [{"people": (LAZY,) * 5}, {"people": (*(DILIGENT,) * 4, NEVER)}, {"misplaced": 0.03}],
    ids=["70% junked", "one never tidies", "3% misplaced"],
)
def test_untidy_people_get_nearly_the_filter_that_tidy_ones_do(tmp_path, tidy, change):
    site = Nbmilter(tmp_path / "site.db")
    outcome = live(site, corpus(), replace(TIDY, **change))
    assert outcome.missed() <= 1.5 * tidy.missed() + 0.01
    assert sum(outcome.ham_lost) <= 0.0025 * len(outcome.ham_lost) + 1  # one more may be chance
    caught = site.status().estimated_catch_rate
    assert caught is None or outcome.missed(0.5) / 2 < 1 - caught < outcome.missed(0.5) * 2


def test_the_misses_do_not_grow_when_most_are_left(tmp_path):
    outcome = live(Nbmilter(tmp_path / "site.db"), corpus(), replace(TIDY, people=(LAZIER,) * 5))
    assert outcome.missed(start=0.5) <= outcome.missed(end=0.5)
