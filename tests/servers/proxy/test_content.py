"""What arrives is what was sent, but for X-Spam headers and bare LFs."""

import tracemalloc
from itertools import pairwise
from unittest.mock import patch

import pytest
from hypothesis import given
from hypothesis import strategies as st

from milter.servers.proxy import data
from tests.harness.wire import crlf, stuffed
from tests.servers.proxy.rig import HAM, MESSAGE, SPAM, header_lines, running

TRICKY = st.lists(
    st.sampled_from([b"\r", b"\n", b"\r\n", b".", b"\r\n.", b"a", b" ", b"\0", b"\xff"]), max_size=30
).map(b"".join)
VALUES = st.lists(st.binary(max_size=8).map(lambda text: text.replace(b"\n", b"")), min_size=1, max_size=3)
NAMES = [b"Subject", b"X-Spammer", b".dot", b"X-Not-X-Spam", b"X-Spam", b"X-Spam-Flag", b"x-SPAM-other"]
HEADERS = st.lists(st.tuples(st.sampled_from(NAMES), VALUES, st.sampled_from([b"\n", b"\r\n"])), max_size=6)


@given(TRICKY, TRICKY, st.sets(st.integers(1, 60)))
def test_decoding_does_not_depend_on_how_the_stream_is_cut(body, following, cuts):
    message = body and body + b"\r\n"
    wire = stuffed(message) + following
    decoder, decoded = data.DataDecoder(), b""
    for start, end in pairwise([0, *sorted(cuts), None]):
        decoded += decoder.feed(wire[start:end])
        if decoder.rest is not None:
            assert decoder.rest + (wire[end:] if end else b"") == following
            break
    assert decoder.rest is not None
    assert decoded == crlf(message)


@given(TRICKY, st.integers(0, 30), st.integers(1, 5))
def test_dots_are_stuffed_across_parts_and_pieces(body, cut, piece):
    message = crlf(body + b"\r\n")
    with patch.object(data, "PIECE", piece):
        assert b"".join(data.encode(message[:cut], memoryview(message)[cut:])) == stuffed(message)


@pytest.mark.parametrize("interface", ["smtp", "lmtp"])
def test_output_equals_input_but_for_spam_headers_and_bare_line_feeds(interface):
    with running(interface) as rig:
        client = rig.connect()

        @given(HEADERS, TRICKY | st.binary(max_size=200))
        def check(headers, body):
            lines = [(name, name + b":" + (end + b"\t").join(value) + end) for name, value, end in headers]
            sent = b"".join(line for _, line in lines) + b"\r\n" + body + b"\r\n"
            kept = b"".join(line for name, line in lines if name in NAMES[:4]) + b"\r\n" + body + b"\r\n"
            rig.hop.deliveries.clear()
            assert client.send(sent).startswith(b"250")
            assert [mail.content for mail in rig.hop.deliveries] == [header_lines(HAM) + crlf(kept)]

        check()


@pytest.mark.parametrize(
    "message",
    [
        *(pytest.param(MESSAGE + b"x" * size + b"\r\n", id=f"line of {size}") for size in (998, 1001, 10**6)),
        pytest.param(b"X-Long: " + b"x" * 200_000 + b"\r\n" + MESSAGE, id="long header"),
        pytest.param(MESSAGE + b".\r\n..\r\n.text\r\n", id="dots"),
        pytest.param(MESSAGE + b".\r\n" * 300_000, id="many dots"),
        pytest.param(MESSAGE + b"form\x0cfeed  \r\n\t\r\n\r\n\r\n", id="white space"),
        pytest.param(b"Subject: caf\xe9\r\n\r\n\x93\xfa\x96\x7b\x8c\xea\0\r\n", id="Latin-1, Shift-JIS, NUL"),
        pytest.param(b"Subject: no body\r\n", id="no body"),
        pytest.param(b"", id="empty"),
    ],
)
def test_a_message_arrives_unchanged(proxy, message):
    rig = proxy()
    assert rig.connect().send(message) == b"250 2.0.0 Ok: queued as HOP1"
    assert [mail.content for mail in rig.hop.deliveries] == [header_lines(HAM) + message]


@pytest.mark.parametrize("trick", [b"\n.\n", b"\n.\r\n", b"\r\n.\n", b"\r.\r", b"\r.\r\n", b"\r\n.\r\r\n"])
def test_a_dot_between_odd_line_ends_cannot_smuggle_a_second_message(proxy, trick):
    rig = proxy()
    client = rig.connect()
    client.begin()
    smuggled = b"MAIL FROM:<boss@x.test>\r\nRCPT TO:<b@x.test>\r\nDATA\r\nPay me\r\n"
    client.socket.sendall(b"Subject: LF\n\nfirst" + trick + smuggled + b".\r\n")
    assert client.reply().startswith(b"250")
    assert client.codes(b"QUIT") == [221]
    [mail] = rig.hop.deliveries
    assert mail.content.startswith(header_lines(HAM) + b"Subject: LF\r\n\r\nfirst")
    assert mail.content.endswith(smuggled)


@pytest.mark.parametrize("padding", [0, 5_000_000])
def test_only_our_spam_headers_remain_and_none_says_yes_on_ham(proxy, padding):
    rig = proxy()
    body = b"\r\nX-Spam-Flag: quoted\r\n" + b"x" * padding + b"\r\n"
    rig.connect().send(
        b"X-SPAM-FLAG: YES\r\nTo: a\r\nx-spam-status: Yes,\r\n\tscore=9\r\nX-Spam: 1\r\n" + body
    )
    content = rig.hop.deliveries[0].content
    assert content == header_lines(HAM) + b"To: a\r\n" + body
    assert b"yes" not in content.lower()


@pytest.mark.parametrize(("verdict", "subject"), [(SPAM, b"[SPAM] Lunch"), (HAM, b"Lunch")])
def test_the_subject_tag_goes_on_spam_only(proxy, verdict, subject):
    rig = proxy(verdicts={"": verdict}, settings={"subject_tag": "[SPAM]"})
    rig.connect().send()
    assert rig.hop.deliveries[0].content == header_lines(verdict) + MESSAGE.replace(b"Lunch", subject)


def test_a_large_message_is_held_in_memory_about_once(proxy):
    def peak_so_far(line):
        if line == b"DATA":
            peaks.append(tracemalloc.get_traced_memory()[1])

    peaks, wire = [], stuffed(MESSAGE + (b"x" * 998 + b"\r\n") * 10_000)
    client = proxy(script=peak_so_far).connect()
    client.begin()
    tracemalloc.start()
    try:
        client.socket.sendall(wire)
        assert client.reply().startswith(b"250")
    finally:
        tracemalloc.stop()
    assert len(wire) < peaks[0] < 2 * len(wire)
