import pytest
from hypothesis import given
from hypothesis import strategies as st
from milter.imap.labels import ANSWERED, DAY, JUNK, NOT_JUNK, SEEN, STALE, Offer, Wait, decide
from milter.store.sightings import Copy, History, Judged

NOW = 1000 * DAY
INBOX, SPAM_FOLDER = 1, 2
NOTHING, NOT_SPAM, SPAM = None, False, True  # what our header said


def inbox(said=NOTHING, marks=0, days=0, placed=False, uid=1):
    return Copy(INBOX, uid, b"id", False, marks, said, NOW - days * DAY, placed, NOW)


def junk(said=NOTHING, marks=0, days=0, noticed=NOW):
    return Copy(SPAM_FOLDER, 1, b"id", True, marks, said, NOW - days * DAY, False, noticed)


def spam(kind):
    return Offer(True, kind)


def ham(kind):
    return Offer(False, kind)


def answers(*scans, judged=None):
    """What each of a series of scans makes of one message."""
    history, found = History(), []
    for copies in scans:
        history, answer = decide(copies, history, judged, NOW)
        found.append(answer)
    return found


@pytest.mark.parametrize(
    ("copy", "answer"),
    [
        (junk(NOTHING), spam("found")),
        (junk(NOT_SPAM), spam("found")),
        (junk(SPAM, SEEN, days=13.9), Wait.UNCHALLENGED),
        (junk(SPAM, days=14), spam("assumed")),
        (inbox(NOTHING, days=100), Wait.UNREAD),
        (inbox(NOTHING, SEEN), ham("found")),
        (inbox(NOT_SPAM, days=100), Wait.UNREAD),
        (inbox(NOT_SPAM, SEEN, days=6.9), Wait.RECENT),
        (inbox(NOT_SPAM, SEEN, days=7), ham("found")),
        (inbox(NOT_SPAM, ANSWERED), ham("found")),
        (inbox(SPAM, SEEN, days=100), Wait.UNFILED),
        (inbox(SPAM, NOT_JUNK), ham("moved")),
        (inbox(SPAM, ANSWERED), ham("moved")),
        (inbox(SPAM, placed=True), ham("moved")),
        # Keywords
        (junk(NOTHING, NOT_JUNK), spam("found")),
        (inbox(NOTHING, JUNK | SEEN), spam("found")),
        (inbox(SPAM, JUNK), Wait.UNCHALLENGED),
        (inbox(NOTHING, JUNK | NOT_JUNK | SEEN), ham("found")),
        (inbox(NOTHING, NOT_JUNK), Wait.UNREAD),
        (inbox(NOTHING, JUNK | STALE | SEEN, placed=True), Wait.STALE),
        (inbox(SPAM, JUNK | STALE, placed=True), ham("moved")),
    ],
)
def test_a_message_seen_for_the_first_time_is_labelled_by_the_table(copy, answer):
    assert answers([copy]) == [answer]


@pytest.mark.parametrize("said", [NOTHING, NOT_SPAM, SPAM])
@pytest.mark.parametrize("marks", [0, SEEN, JUNK | STALE])
def test_mail_from_a_spam_folder_is_ham_at_once(said, marks):
    assert answers([junk(said)], [inbox(said, marks)])[-1] == ham("moved")
    assert answers([junk(said)], [], [inbox(said, marks)])[-1] == ham("moved")


def test_a_rescued_message_that_is_moved_back_is_spam_at_once():
    assert answers([junk(SPAM)], [inbox(SPAM)], [junk(SPAM, noticed=NOW + 1)])[-1] == spam("moved")


def test_a_message_in_both_kinds_of_folder_is_ham_until_the_move_is_finished():
    assert answers([inbox(), junk()], [junk()]) == [ham("found"), spam("moved")]


def test_deleting_changes_nothing():
    assert answers([junk()], []) == [spam("found"), None]
    assert answers([junk()], [junk(), inbox()], [junk()]) == [spam("found"), ham("moved"), None]


def test_archiving_a_message_with_a_junk_keyword_leaves_it_spam():
    assert answers([inbox(marks=JUNK)], [inbox(marks=JUNK | STALE | SEEN, placed=True)])[-1] is None


def test_our_own_move_is_no_label_but_undoing_it_is():
    filed = Judged(True, filed=NOW, folder=INBOX, uid=1)
    assert answers([inbox()], [inbox(), junk()], [junk(days=20)], [inbox(uid=2)], judged=filed) == [
        Wait.UNFILED,
        Wait.UNCHALLENGED,
        Wait.UNCHALLENGED,
        ham("moved"),
    ]
    assert answers([junk(days=20)], judged=filed._replace(filed=NOW - 14 * DAY)) == [spam("assumed")]


def test_spam_that_is_sent_twice_does_not_rescue_itself():
    filed = Judged(True, filed=NOW - DAY, folder=INBOX, uid=1)
    assert answers([junk(days=1), inbox(uid=2)], judged=filed) == [Wait.UNCHALLENGED]


said = st.sampled_from([NOTHING, NOT_SPAM, SPAM])
days = st.sampled_from([0, 10, 20])
copies = st.builds(junk, said, days=days) | st.builds(inbox, said, st.integers(0, 15), days, st.booleans())


@given(st.lists(st.lists(copies, max_size=3), max_size=5))
def test_the_order_of_copies_does_not_matter_and_no_label_is_offered_twice(scans):
    history = History()
    for scan in scans:
        after, answer = decide(scan, history, None, NOW)
        backwards = decide(scan[::-1], history, None, NOW)
        assert backwards[0] == after
        assert backwards[1] == answer or isinstance(answer, Wait)
        history, again = decide(scan, after, None, NOW)
        assert history == after
        assert not isinstance(again, Offer)
