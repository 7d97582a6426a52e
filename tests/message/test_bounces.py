import pytest
from msgspec.structs import replace

from milter.message.extract import extract
from tests.message.samples import multipart, page, part

HEAD = "From: Ann <ann@example.org>\nTo: bob@example.net\nSubject: Lunch\nMessage-ID: <Lunch@example.org>\n"
SENT = multipart(part("Noon?"), page("<p>At noon?"), subtype="alternative", boundary="in", headers=HEAD)
DAEMON = "From: MAILER-DAEMON@example.net\nSubject: Failure\n"
NOTICE = part("No such user.")
STATUS = part("Action: failed\n", "message/delivery-status")


def report(*parts):
    return multipart(NOTICE, STATUS, *parts, subtype="report", headers="From: relay@example.net\n")


@pytest.mark.parametrize(
    "bounce",
    [
        report(part(SENT, "message/rfc822")),
        multipart(NOTICE, part(SENT, "message/rfc822"), headers=DAEMON),
        DAEMON.encode() + b"\nNo such user. A copy follows.\n\n" + SENT,
        b"X-Failed-Recipients: bob@example.net\nFrom: relay@example.net\n\nNo such user. A copy:\n\n" + SENT,
    ],
    ids=["standard", "attached", "qmail", "exim"],
)
def test_a_bounce_reads_as_the_message_that_it_returns(bounce):
    kept, sent = extract(bounce), extract(SENT)
    assert (kept.origin.bounce, kept.origin.returned_id) == (True, sent.origin.message_id)
    assert kept.sender.endswith("@example.net")
    assert kept.notice.startswith(b"No such user.") and b"noon" not in kept.notice
    assert replace(kept, origin=sent.origin, notice=b"") == sent


def test_returned_headers_are_enough():
    kept = extract(report(part(HEAD, "text/rfc822-headers")))
    assert (kept.subject, kept.text, kept.origin.returned_id) == (b"Lunch", b"", "lunch@example.org")


def test_a_bounce_that_returns_nothing_is_read_as_it_is():
    kept = extract(report())
    assert (kept.text, kept.origin.bounce, kept.origin.returned_id) == (b"No such user.", True, "")


@pytest.mark.parametrize("sender", ["ann", "postmaster"])
def test_a_forwarded_bounce_is_no_bounce(sender):
    forward = multipart(
        part("Why?"), part(report(), "message/rfc822"), boundary="out", headers=f"From: {sender}@a\n"
    )
    assert not extract(forward).origin.bounce


def test_a_name_without_an_address_is_no_bounce():
    assert not extract(b"From: Prizes <>\n\ntext").origin.bounce
