import pytest
from hypothesis import given
from hypothesis import strategies as st

from milter.labels.label import Label, Strength
from milter.labels.mailbox import (
    ANSWERED,
    DAY,
    JUNK,
    NOT_JUNK,
    SEEN,
    STALE,
    Context,
    Copy,
    SortVerdict,
    Trail,
    Wait,
    decide,
    filing_since,
)

NOW = 1000 * DAY
INBOX, SPAM_FOLDER = 1, 2
NOTHING, NOT_SPAM, SPAM = None, False, True  # what our header said
LEFT, FOUND, ACT = Strength.LEFT, Strength.FOUND, Strength.ACT
NO_SIEVE_RULE, SIEVE_RULE = Context("ann", NOW), Context("ann", NOW, filing_since=NOW - 50 * DAY)


def inbox(said=NOTHING, marks=0, days=0, placed=False, uid=1):
    return Copy(INBOX, uid, b"id", False, marks, said, NOW - days * DAY, placed, NOW)


def junk(said=NOTHING, marks=0, days=0, noticed=NOW, placed=False):
    return Copy(SPAM_FOLDER, 1, b"id", True, marks, said, NOW - days * DAY, placed, noticed)


def spam(strength):
    return True, strength


def ham(strength):
    return False, strength


def decisions(*scans, judged=None, context=SIEVE_RULE):
    """What each of a series of scans makes of one message."""
    trail = Trail()
    for copies in scans:
        trail, answer = decide(copies, trail, judged, context)
        yield answer


def answers(*scans, **options):
    found = decisions(*scans, **options)
    return [(each.spam, each.strength) if isinstance(each, Label) else each for each in found]


@pytest.mark.parametrize(
    ("copy", "answer"),
    [
        (junk(NOTHING), spam(FOUND)),
        (junk(NOTHING, placed=True), spam(FOUND)),
        (junk(NOT_SPAM), spam(FOUND)),
        (junk(NOT_SPAM, placed=True), spam(ACT)),
        (junk(SPAM, SEEN, days=13.9), Wait.UNCHALLENGED),
        (junk(SPAM, days=14), spam(LEFT)),
        (inbox(NOTHING, days=100), Wait.UNREAD),
        (inbox(NOTHING, SEEN), ham(FOUND)),
        (inbox(NOT_SPAM, days=100), Wait.UNREAD),
        (inbox(NOT_SPAM, SEEN, days=6.9), Wait.RECENT),
        (inbox(NOT_SPAM, SEEN, days=7), ham(LEFT)),
        (inbox(NOT_SPAM, ANSWERED), ham(ACT)),
        (inbox(SPAM, SEEN, days=100), Wait.UNFILED),
        (inbox(SPAM, NOT_JUNK), ham(ACT)),
        (inbox(SPAM, ANSWERED), ham(ACT)),
        (inbox(SPAM, placed=True), ham(ACT)),
        (inbox(SPAM, placed=True, days=51), Wait.UNFILED),
        # Keywords
        (junk(NOTHING, NOT_JUNK), spam(FOUND)),
        (inbox(NOTHING, JUNK | SEEN), spam(FOUND)),
        (inbox(NOT_SPAM, JUNK), spam(ACT)),
        (inbox(SPAM, JUNK), Wait.UNCHALLENGED),
        (inbox(NOTHING, JUNK | NOT_JUNK | SEEN), ham(FOUND)),
        (inbox(NOTHING, NOT_JUNK), Wait.UNREAD),
        (inbox(NOTHING, JUNK | STALE | SEEN, placed=True), Wait.STALE),
        (inbox(SPAM, JUNK | STALE, placed=True), ham(ACT)),
    ],
)
def test_a_message_seen_for_the_first_time_is_labelled_by_the_table(copy, answer):
    assert answers([copy]) == [answer]


def test_a_save_date_rescues_nothing_unless_flagged_mail_is_delivered_to_a_spam_folder():
    assert answers([inbox(SPAM, placed=True)], context=NO_SIEVE_RULE) == [Wait.UNFILED]
    no_evidence = [inbox(SPAM), junk(NOT_SPAM), junk(SPAM, placed=True)]
    assert filing_since(no_evidence) > NOW
    assert filing_since([*no_evidence, junk(SPAM, days=3), junk(SPAM)]) == NOW - 4 * DAY


def test_only_an_act_against_our_verdict_or_the_earlier_folder_is_a_correction():
    def corrects(*scans):
        return list(decisions(*scans))[-1].is_correction

    assert corrects([junk(NOT_SPAM, placed=True)])
    assert corrects([inbox()], [junk()])
    assert corrects([junk()], [inbox()])
    assert not corrects([junk(NOT_SPAM)])
    assert not corrects([inbox(NOT_SPAM, ANSWERED)])


def test_a_header_that_is_no_longer_believed_makes_no_act_of_mail_that_never_moved():
    assert answers([junk(SPAM)], [junk(NOTHING)]) == [Wait.UNCHALLENGED, spam(FOUND)]


def test_what_sort_passed_waits_like_what_our_header_passed():
    scans = [inbox(marks=SEEN)], [inbox(marks=SEEN, days=7)]
    assert answers(*scans, judged=SortVerdict(trained=True)) == [Wait.RECENT, ham(LEFT)]
    assert answers(*scans, judged=SortVerdict(trained=False)) == [ham(FOUND), None]


@pytest.mark.parametrize("said", [NOTHING, NOT_SPAM, SPAM])
@pytest.mark.parametrize("marks", [0, SEEN, JUNK | STALE])
def test_mail_from_a_spam_folder_is_ham_at_once(said, marks):
    assert answers([junk(said)], [inbox(said, marks)])[-1] == ham(ACT)
    assert answers([junk(said)], [], [inbox(said, marks)])[-1] == ham(ACT)


def test_a_rescued_message_that_is_moved_back_is_spam_at_once():
    assert answers([junk(SPAM)], [inbox(SPAM)], [junk(SPAM, noticed=NOW + 1)])[-1] == spam(ACT)


def test_a_message_in_both_kinds_of_folder_is_ham_until_the_move_is_finished():
    assert answers([inbox(), junk()], [junk()]) == [ham(FOUND), spam(ACT)]


def test_deleting_changes_nothing():
    assert answers([junk()], []) == [spam(FOUND), None]
    assert answers([junk()], [junk(), inbox()], [junk()]) == [spam(FOUND), ham(ACT), None]


def test_archiving_a_message_with_a_junk_keyword_leaves_it_spam():
    assert answers([inbox(marks=JUNK)], [inbox(marks=JUNK | STALE | SEEN, placed=True)])[-1] is None


def test_our_own_move_is_no_label_but_undoing_it_is():
    filed = SortVerdict(True, filed=NOW, folder=INBOX, uid=1)
    assert answers([inbox()], [inbox(), junk()], [junk(days=20)], [inbox(uid=2)], judged=filed) == [
        Wait.UNFILED,
        Wait.UNCHALLENGED,
        Wait.UNCHALLENGED,
        ham(ACT),
    ]
    assert answers([junk(days=20)], judged=filed._replace(filed=NOW - 14 * DAY)) == [spam(LEFT)]


def test_spam_that_is_sent_twice_does_not_rescue_itself():
    filed = SortVerdict(True, filed=NOW - DAY, folder=INBOX, uid=1)
    assert answers([junk(days=1), inbox(uid=2)], judged=filed) == [Wait.UNCHALLENGED]


said = st.sampled_from([NOTHING, NOT_SPAM, SPAM])
days = st.sampled_from([0, 10, 20])
copies = st.builds(junk, said, days=days) | st.builds(inbox, said, st.integers(0, 15), days, st.booleans())


@given(st.lists(st.lists(copies, max_size=3), max_size=5))
def test_the_order_of_copies_does_not_matter_and_no_label_is_offered_twice(scans):
    trail = Trail()
    for scan in scans:
        after, answer = decide(scan, trail, None, SIEVE_RULE)
        backwards = decide(scan[::-1], trail, None, SIEVE_RULE)
        assert backwards[0] == after
        assert backwards[1] == answer or isinstance(answer, Wait)
        trail, again = decide(scan, after, None, SIEVE_RULE)
        assert trail == after
        assert not isinstance(again, Label)
