import base64
import quopri

import pytest
from hypothesis import given
from hypothesis import strategies as st

from milter.message.extract import read
from milter.message.mime import walk
from milter.message.unwrapping import attached_messages, is_wrapped_original, unwrap
from tests.mail import demo_mail, tag
from tests.saved_mail import LETTER, REPORTER, as_learnt, forwarded, multipart, wrapped


@pytest.mark.parametrize(
    "save",
    [
        wrapped,
        lambda raw: wrapped(raw, b"text/plain"),
        lambda raw: wrapped(wrapped(wrapped(raw), b"text/plain")),
        lambda raw: wrapped(raw, b"text/plain", b"quoted-printable", quopri.encodestring),
        lambda raw: wrapped(raw, b"text/plain", b"BASE64", base64.encodebytes),
        lambda raw: wrapped(raw).replace(b"=original", b'="original"'),
        lambda raw: wrapped(raw).rpartition(b"\n--")[0],
        lambda raw: b"Microsoft Mail Internet Headers Version 2.0\n" + raw,
        lambda raw: b"\xef\xbb\xbfMicrosoft Mail Internet Headers Version 2.0\n\n" + wrapped(raw),
        lambda raw: b"\n-------- Original Message --------\n" + raw,
        lambda raw: b"+OK 433 octets\n" + raw,
        lambda raw: b"X-UIDL: 7\nX-Mozilla-Status: 0001\n>From ann Mon Jan  4 10:00:00 2027\n" + raw,
    ],
)
@pytest.mark.parametrize("line_end", [b"\n", b"\r\n"])
def test_a_saved_copy_is_learnt_as_its_original(save, line_end):
    for raw in (LETTER, forwarded(LETTER), *demo_mail("unseen-spam")[:5]):
        assert as_learnt(unwrap(save(raw).replace(b"\n", line_end))) == as_learnt(raw)


@pytest.mark.parametrize(
    "raw",
    [
        LETTER,
        b"\xef\xbb\xbf" + LETTER,
        b"From ann Mon Jan  4 10:00:00 2027\n" + LETTER,
        b"Call me back\nTime: ten\nSubject: the roof\n",
        LETTER + b"Content-Type: text/plain; x-spam-type=original\n\nFrom: a\n",
        LETTER + b"X-Spam-Prev-Subject: prices\n",
        forwarded(wrapped(LETTER)),
        multipart(REPORTER, b"\nWhy?", b"Content-Type: message/rfc822; x-spam-type=original\n\n" + LETTER),
        wrapped(b""),
    ],
)
def test_other_mail_is_left_byte_for_byte(raw):
    assert unwrap(raw) == raw


def test_rewritten_headers_are_restored():
    tagged = LETTER.replace(b"Subject:", b"Subject: ***SPAM(9.1)***").replace(b"From:", b"From: (spam)")
    previous = b"\nX-Spam-Prev-From: Ann <ann@example.net>\nX-Spam-Prev-Subject: Caf\xc3\xa9\n\n"
    folded = tagged.replace(b" prices", b"\n prices")
    assert as_learnt(unwrap(folded.replace(b"\n\n", previous))) == as_learnt(LETTER)


def test_a_sender_cannot_swap_the_subject_for_another():
    forged = LETTER.replace(b"\n\n", b"\nX-Spam-Prev-Subject: Minutes\n\n")
    assert unwrap(forged) == forged


def test_the_verdicts_on_a_wrapper_stay_with_the_original():
    assert read(unwrap(wrapped(b"X-Spam-Flag: NO\n" + LETTER))).other_flag is True
    reading = read(unwrap(tag(wrapped(LETTER), [("X-Spam-Verdict", "spam")])))
    assert (reading.our_verdict, reading.identity) == ("spam", read(LETTER).identity)


def test_an_original_that_is_wrapped_as_text_is_known_among_the_parts():
    assert [is_wrapped_original(part) for part in walk(wrapped(LETTER, b"text/plain")).parts] == [False, True]


def test_attached_messages_are_found_in_order_and_keep_their_own_attachments():
    as_file = b"Content-Type: application/octet-stream\nContent-Transfer-Encoding: base64\n"
    as_file += b'Content-Disposition: attachment;\n filename="Caf.EML"\n\n' + base64.encodebytes(LETTER)
    report = multipart(
        REPORTER,
        b"\nContent-Type: message/rfc822\n\nis only this part's text",
        b'Content-Type: image/png; name="a.eml.png"\n\n',
        multipart(b"", b"\n" + LETTER + b"1", b"\n" + LETTER + b"2", subtype=b"digest"),
        b"Content-Type: Message/RFC822\n\n" + forwarded(LETTER),
        as_file,
    )
    assert attached_messages(report) == [LETTER + b"1", LETTER + b"2", forwarded(LETTER), LETTER]


PIECES = [
    *wrapped(LETTER).splitlines(keepends=True),
    *forwarded(LETTER).splitlines(keepends=True),
    *(b"\n", b"\r", b"\0", b"--", b'"', b"Content-Transfer-Encoding: base64\n", b"Banner line\n"),
    *(b"X-Spam-Prev-Subject: (nonexistent)\n", b"X-Spam-Prev-To:\n", b"X-Spam-Verdict: ham\n"),
]
EDITS = st.lists(st.tuples(st.integers(0, 40), st.integers(0, 2), st.sampled_from(PIECES) | st.binary()))


@given(st.sampled_from([LETTER, wrapped(wrapped(LETTER)), forwarded(LETTER, LETTER)]), EDITS)
def test_damaged_mail_never_raises_or_multiplies(raw, edits):
    lines = raw.splitlines(keepends=True)
    for at, replaced, piece in edits:
        lines[at : at + replaced] = [piece]
    raw = b"".join(lines)
    assert len(unwrap(raw)) <= len(raw) + 10
    assert sum(map(len, attached_messages(raw))) <= len(raw)
