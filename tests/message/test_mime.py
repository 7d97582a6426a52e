import base64
import email

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from milter.message.decoding import transfer_decode
from milter.message.extract import extract
from milter.message.mime import walk
from tests.message.samples import crlf, multipart, page, part

leaves = st.builds(
    part,
    st.lists(st.sampled_from(["word", " ", "\n", "--", "\n-- \n", "\n--b1x", "é", "=", "a: b"])).map("".join),
    st.sampled_from(["text/plain", "TEXT/html; charset=utf-8", 'image/gif;\n name="a;b.gif"']),
    st.sampled_from(["8bit", "base64", "quoted-printable"]),
)


def trees(depth):
    if not depth:
        return leaves
    children = st.lists(trees(depth - 1), min_size=1, max_size=3)
    boundaries = st.sampled_from([f"b{depth}", f"=_{depth}; x", f"--{depth}:--"])
    nested = st.builds(lambda parts, boundary: multipart(*parts, boundary=boundary), children, boundaries)
    return leaves | nested | nested.map(lambda inner: part(inner, "message/rfc822"))


@given(trees(3), st.sampled_from([bytes, crlf]))
def test_the_walk_finds_the_parts_that_the_standard_library_finds(raw, line_ends):
    expected = [
        (each.get_content_type().encode(), each.get_payload(decode=True))
        for each in email.message_from_bytes(raw).walk()
        if not each.is_multipart()
    ]
    raw = line_ends(raw)
    found = [(p.type, transfer_decode(raw[p.start : p.end], p.encoding)) for p in walk(raw).parts]
    assert found == expected


def base64_up_to_its_padding(written):
    """The rule of Python 3.11, which made the identities in stored ledgers."""
    digits, pads = "", 0
    for character in written:
        if character.isalnum():
            digits, pads = digits + character, 0
        elif character == "=" and len(digits) % 4 >= 2:
            pads += 1
            if len(digits) % 4 + pads == 4:
                break
    return base64.b64decode(digits[: -1 if len(digits) % 4 == 1 else None] + "==")


@settings(derandomize=True, max_examples=300)
@given(st.text("Ab9==\n*", max_size=30))
def test_base64_ends_at_the_same_padding_on_every_python(written):
    assert transfer_decode(written.encode(), b"base64") == base64_up_to_its_padding(written)


@pytest.mark.parametrize(
    "raw",
    [
        b"the text",
        b"Subject: no blank line\nthe text",
        b"Content-Type: nonsense\n\nthe text",
        b"Content-Type: text/x-invented\n\nthe text",
        b"Content-Type: multipart/mixed\n\nthe text",
        b"Content-Type: multipart/mixed; boundary=never\n\nthe text",
        b"Content-Type: multipart/mixed; boundary=b\n\n--b  \n\nthe text",
        b'Content-Type: multipart/mixed; x="; boundary=c"; boundary*0=a; boundary*1=b\n\n--ab\n\nthe text',
        b"Content-Type: multipart/digest; boundary=b\n\n--b\n\nSubject: inner\n\nthe text\n--b--",
        b"Content-Type: message/rfc822\n\nFrom a@b Mon Jan  4 10:00:00 2027\nSubject: inner\n\nthe text",
        b"Content-Transfer-Encoding: BASE64 (really)\n\ndGhl*IHRl\n eHQ",
        b"Content-Transfer-Encoding: base64\n\ndGhlIHRleHQgQ",
        b"Content-Transfer-Encoding: quoted-printable\n\nthe te=  \r\nxt",
        multipart(
            b"Content-Type: multipart/mixed; boundary=open\n\n--open\nContent-Type: a/b\n", b"\nthe text"
        ),
        multipart(part(b"\xff" * 9_000_000, "application/pdf", "base64"), part("the text")),
        multipart(part("filler " * 50_000), page("the text"), subtype="alternative"),
        multipart(part("filler " * 50_000, headers="Content-Disposition: attachment\n"), part("the text")),
        part(" \n" * 10_000 + "the text"),
    ],
    ids=range(18),
)
def test_the_text_is_found_however_odd_the_structure(raw):
    assert extract(raw).text == b"the text"


@pytest.mark.parametrize("line_ends", [bytes, crlf])
@pytest.mark.parametrize(
    "flood", [b"X-Pad: a\n" * 2000, b"X-Pad: a\n" * 150_000, b"X: " + b"a" * 10**6 + b"\n"], ids=len
)
def test_a_flood_of_headers_hides_neither_the_subject_nor_the_text(flood, line_ends):
    raw = multipart(part("the text", encoding="base64"), headers="From: ann@example.net\nSubject: hello\n")
    kept = extract(line_ends(flood + raw))
    assert (kept.subject, kept.text) == (b"hello", b"the text")
    assert b"from: ann@example.net" in kept.headers
    assert b"cut:structure" in kept.notes


def test_past_a_cap_what_was_read_is_kept_and_noted():
    deep = part("deep")
    for level in range(2000):
        deep = multipart(deep, boundary=f"level{level}")
    for rest in ([deep], [part("", "a/b")] * 1000, [part("\n--" * 100_000, "a/b")]):
        kept = extract(multipart(part("early"), *rest))
        assert kept.text == b"early"
        assert b"cut:structure" in kept.notes


def test_attachments_are_known_by_name_and_type_alone():
    def message(content):
        name = "Content-Disposition: attachment; filename*0*=utf-8''fa%C3%A7ture; filename*1=.pdf.exe\n"
        return multipart(
            part(content, "application/x-msdownload", "base64", name),
            part(content, 'image/gif; name="=?utf-8?q?caf=C3=A9.gif?="', "base64"),
        )

    assert extract(message(b"MZ")) == extract(message(b"other" * 100_000))
    assert extract(message(b"MZ")).notes.decode().split() == [
        "part:multipart/mixed",
        "part:application/x-msdownload",
        "file:façture.pdf.exe",
        "part:image/gif",
        "file:café.gif",
    ]
