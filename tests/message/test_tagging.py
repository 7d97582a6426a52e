import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from milter.message.tagging import MAX_FORGED, has_too_many_forged, is_forged, retag_head, tagged_subject
from tests.mail import tag

OURS = [("X-Spam-Verdict", "ham")]
LINE = b"X-Spam-Verdict: ham"


@pytest.mark.parametrize(
    ("raw", "expected"),
    [
        (b"A: 1\r\n\r\nbody", b"%\r\nA: 1\r\n\r\nbody"),
        (b"A: 1\nB: 2\r\n\r\nX-Spam: body\n", b"%\nA: 1\nB: 2\r\n\r\nX-Spam: body\n"),
        (b"x-spam-FLAG : YES\nA: 1\nX-Spam: a\n\tb\n c\nX-Spam-Level:\n\n", b"%\nA: 1\n\n"),
        (b"A: 1\nnot a header\nX-Spam-Flag: YES", b"%\nA: 1\nnot a header\n"),
        (b"A: 1\nX-Spam-Flag\r: YES\n\rmore\n\n", b"%\nA: 1\n\n"),
        (
            b"X-Spammer: 1\nA: a\rX-Spam: b\n X-Spam: c\n\n",
            b"%\nX-Spammer: 1\nA: a\rX-Spam: b\n X-Spam: c\n\n",
        ),
        (b"From a@b Mon\nA: 1\r\n\r\n", b"From a@b Mon\n%\r\nA: 1\r\n\r\n"),
        (b"From : a@b\n\n", b"%\nFrom : a@b\n\n"),
        (b"\xef\xbb\xbfX-Spam: a\nA: 1\n", b"\xef\xbb\xbf%\nA: 1\n"),
        (b" YES\n\tmore\nA: 1\n\n", b" YES\n\tmore\n%\nA: 1\n\n"),
        (b" YES", b"%\n\n YES"),
        (b"\r\nX-Spam: body", b"%\r\n\r\nX-Spam: body"),
        (b"", b"%\n"),
        (b"A: \xe9\x82\xa0\x0c \n\n\0\xff\r.\r\n", b"%\nA: \xe9\x82\xa0\x0c \n\n\0\xff\r.\r\n"),
    ],
)
def test_ours_go_on_top_and_only_forged_headers_are_removed(raw, expected):
    assert tag(raw, OURS) == expected.replace(b"%", LINE)


def test_forged_headers_are_removed_however_large_the_header_block():
    raw = b"A: 1\nX-Spam-Flag: YES\n folded\n" * 100_000 + b"\nbody"
    assert tag(raw, OURS) == LINE + b"\n" + b"A: 1\n" * 100_000 + b"\nbody"


def test_a_trial_removes_only_its_own_headers():
    raw = b"X-Spam-Flag: YES\nx-nbmilter-verdict : ham\n more\nX-Nbmilter: 1\nX-Nbmilters: 1\n\n"
    head, rest = retag_head(raw, [], trial=True)
    assert head + raw[rest:] == b"X-Spam-Flag: YES\nX-Nbmilters: 1\n\n"
    assert tag(raw, []) == b"X-Nbmilters: 1\n\n"


@pytest.mark.parametrize("lines", [b"X-Spam-A: 1\n", b"A: 1\nX-Spam-A: 1\n", b"X-Nbmilter-A: 1\n b\n"])
def test_the_limit_on_forged_headers_is_exact(lines):
    assert not has_too_many_forged(lines * MAX_FORGED + b"\n" + lines)
    assert has_too_many_forged(lines * (MAX_FORGED + 1))


def test_the_body_is_not_copied():
    raw = bytearray(b"X-Spam: a\nA: 1\n\n" + b"body" * 1000)
    assert retag_head(raw, OURS) == (LINE + b"\n", len(b"X-Spam: a\n"))


def without_spam_headers(raw):
    kept, in_head, forged = b"", True, False
    for line in re.findall(rb".*\n|.+", raw):
        in_head = in_head and line not in (b"\n", b"\r\n")
        if not (in_head and line.startswith((b" ", b"\t", b"\r"))):
            forged = in_head and b":" in line and is_forged(line.partition(b":")[0])
        kept += b"" if forged else line
    return kept


PIECES = [
    b"\n",
    b"\n",
    b"\r\n",
    b"\r",
    b" ",
    b"\t",
    b":",
    b"X-Spam",
    b"\nx-spam-flag:",
    b"\nSubject:",
    b"\xff",
]


@settings(max_examples=500)
@given(st.lists(st.sampled_from(PIECES)).map(lambda pieces: b"A" + b"".join(pieces)))
def test_tagging_agrees_with_a_line_by_line_oracle(raw):
    first, _, rest = tag(raw, OURS).partition(b"\n")
    assert (first.rstrip(b"\r"), rest) == (LINE, without_spam_headers(raw))


@pytest.mark.parametrize(
    ("raw", "expected"),
    [
        (b"subject: a\n b\nSubject: c\n\n", b"subject: [S] a\n b\nSubject: c\n\n"),
        (b"Subject:\r\n folded\r\n\r\n", b"Subject:[S]\r\n folded\r\n\r\n"),
        (b"Subject: [S] a\n\n", b"Subject: [S] a\n\n"),
        (b"A: 1\n\nSubject: body", b"Subject: [S]\nA: 1\n\nSubject: body"),
    ],
)
def test_the_subject_is_tagged_once(raw, expected):
    assert tag(raw, [], "[S]") == expected


def test_the_milter_tags_a_subject_with_or_without_its_leading_space():
    assert [tagged_subject(value, "[S]") for value in (b"a", b" a", b"")] == [b"[S] a", b" [S] a", b"[S]"]
