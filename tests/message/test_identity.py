import pytest

from milter.message.extract import Extract, bytes_needed, extract, read
from milter.message.mime import walk
from tests.mail import demo_mail, tag
from tests.message.samples import COPIES, OURS, crlf, multipart, page, part

HEAD = "From: Ann <ann@example.net>\nTo: bob@example.org\nSubject: Café\n menu\nMessage-ID: <1@example.net>\n"
IMAGE = bytes(range(256)) * 40
ORIGINALS = [
    *demo_mail("unseen-spam"),
    part("one\nFrom here\n>From there\n.dot\nbare\rreturn and \0\n", headers=HEAD),
    part("word" * 900 + "\n indented\n", headers=HEAD + f"X-Long: {'abc' * 700}\n"),
    part("Привет, как дела?\n" * 9000, headers=HEAD),
    multipart(page("<p>" + "<b>long</b>line " * 300), part(IMAGE, "image/png", "base64"), headers=HEAD),
    HEAD.encode() + page("<i></i>\n" * 40_000 + "late"),
    b"From: ann@example.net\n\nNo subject and no Message-ID.\n",
]


@pytest.mark.parametrize("copy", COPIES)
def test_a_copy_has_the_identity_and_the_extract_of_the_original(copy):
    for raw in ORIGINALS:
        assert read(COPIES[copy](raw), "[SPAM]")[:2] == read(raw, "[SPAM]")[:2]


@pytest.mark.parametrize("above", [0, 1, 500, 996, 997, 998, 999, 2500])
@pytest.mark.parametrize("length", [997, 998, 999, 1000, 1995, 1996])
def test_a_line_that_postfix_cut_is_joined_wherever_it_lies(above, length):
    raw = part("a" * above + "\n" + "b" * length, headers=HEAD)
    assert extract(COPIES["delivered"](raw)).text == (b"a" * above + b"\n" + b"b" * length).strip()


def test_a_copy_converted_to_seven_bits_is_the_same_message():
    text = "Grüße aus Köln \n" * 5000
    assert read(part(text, encoding="quoted-printable", headers=HEAD)) == read(part(text, headers=HEAD))


def test_the_headers_that_postfix_supplies_to_local_mail_change_nothing():
    added = b"Message-Id: <20270104100000.4F1A2B3C4D@mx.example.org>\n"
    added += b"Date: Mon,  4 Jan 2027 10:00:00 +0000 (UTC)\n"
    assert read(b"Subject: a\n" + added + b"\ntext\n") == read(b"Subject: a\n\ntext\n")


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (part("first", headers=HEAD), part("second", headers=HEAD)),
        (part("same " * 3000 + "a", headers=HEAD), part("same " * 3000 + "b", headers=HEAD)),
        (b"\nfirst", b"\nsecond"),
        (b"Message-ID: <1@a>\n\ntext", b"Message-ID: <2@a>\n\ntext"),
        (b"Date: 4 Jan 2027 10:00 +0000\n\ntext", b"Date: 5 Jan 2027 10:00 +0000\n\ntext"),
        (page('<img src="a.gif">'), page('<img src="b.gif">')),
        (part(b"GIF89a1", "image/gif", "base64", HEAD), part(b"GIF89a2", "image/gif", "base64", HEAD)),
    ],
    ids=["one id", "late difference", "no headers", "the id", "the date", "linked image", "attached image"],
)
def test_different_messages_have_different_identities(one, other):
    assert read(one).identity != read(other).identity


def test_the_identity_is_frozen_because_ledgers_hold_it():
    raw = multipart(part("text"), part(IMAGE, "image/png", "base64"), headers=HEAD)
    assert read(raw).identity.hex() == "2fb0b348bb201a7c05cd1cf693794c79"


@pytest.mark.parametrize(
    ("raw", "stored"),
    [
        (
            multipart(part("<svg>" * 900, "image/svg+xml", "base64"), page("a"), part("b", "text/calendar")),
            "dbd20ca9d8fa8c4b29974c6253d0fbac",
        ),
        (
            multipart(part("<p>" * 20_000, "text/plain; name=a.html"), part("b"), headers=HEAD),
            "eadeb10b7a559b943cdc27367ad85cbf",
        ),
        (part("to \nmorrow", "text/plain; format=flowed; delsp=yes"), "f0e40bb4af359b28f378fa7a110eefbf"),
        (
            multipart(part("Failed"), part(HEAD, "message/rfc822"), headers="From: mailer-daemon@a\n"),
            "e2f301a70061a7df56f18ba4ade6f098",
        ),
    ],
    ids=["drawing", "page by name", "flowed", "bounce"],
)
def test_how_a_part_is_read_does_not_change_the_identity(raw, stored):
    assert read(raw).identity.hex() == stored


def test_a_partial_download_reads_like_the_whole():
    whole = crlf(
        multipart(part(IMAGE * 30, "image/png", "base64"), page("<p>text</p>\n" * 100_000), part("end"))
    )
    partial = whole
    for each in reversed(walk(whole).parts):
        partial = partial[: min(each.end, each.start + bytes_needed(each))] + partial[each.end :]
    assert len(partial) < len(whole) - 500_000
    assert read(partial) == read(whole)


def test_our_verdict_is_the_topmost_and_never_that_of_an_attached_message():
    inner = tag(part("text"), OURS)
    assert read(b"x-spam-verdict: Ham\n" + inner).our_verdict == "ham"
    assert read(b"Return-Path: <>\r\n" + crlf(inner)).our_verdict == "spam"
    assert read(part(inner, "message/rfc822")).our_verdict is None


def test_an_extract_survives_packing_and_damage_is_noticed():
    kept = extract(ORIGINALS[1])
    assert Extract.unpack(kept.pack()) == kept
    with pytest.raises(ValueError, match="damaged"):
        Extract.unpack(kept.pack()[:-5])


def test_a_verdict_that_a_sender_wrote_during_a_trial_is_not_taken_for_ours():
    forged = b"X-Spam-Verdict: spam\nSubject: Offer\n\nBuy\n"
    assert read(forged).tagged
    assert read(b"X-Nbmilter-Verdict: ham\n" + forged).tagged is None
