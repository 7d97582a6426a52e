"""Mutated mail. For a longer run: `python -m tests.message.test_fuzz COUNT`, which also finds the slowest."""

import random
import sys
import time

import msgspec
import pytest

from milter.message.extract import Extract, extract, extract_many, read, read_many
from tests.mail import demo_mail, tag
from tests.message.samples import OURS, multipart, page, part

MAX_EXTRACT, MAX_ORIGIN = 19_000, 8000
FRAGMENTS = [
    *b'--b --b-- =? ?= =?utf-8?b? =?utf-16?q?=00=D8?= =?iso-2022-kr?q?=FF?= = =\xff ; " *0*= %'.split(),
    *b"<!-- --> <b> </b> <p> <div> <table> <td> <svg> <math> <select> <template> <frameset>".split(),
    *b"<plaintext> <style> </style> { } @media .a #1 &#0; &#xd800; &#x110000; &amp <html> <body>".split(),
    *b"</html> rgb(999,0,0) \xff\xfe \xef\xbb\xbf \x1b$B \x00 \xe9 >From".split(),
    *[text.encode() for text in ("\ufdfa", "\u0301\u0316", "\u200b", "aо ", "免费")],
    *(b"\n", b"\n\n", b"\r", b"\n ", b"\n--b\n", b" hidden ", b"<html hidden>", b"<body style=display:none>"),
    *(b"<font color=white>", b'<p style="font-size:0">', b"<style>.a{display:none}</style><p class=a>"),
    *(b"\nContent-Type: " + kind for kind in (b"text/html", b"message/rfc822", b"multipart/x; boundary=b")),
    *(b"\nContent-Transfer-Encoding: " + name + b"\n" for name in (b"base64", b"quoted-printable")),
    *(
        b"\nFrom: ",
        b"\nReply-To: ",
        b"\nAuthentication-Results: mx;",
        b"(",
        b")",
        b"a@\xc3\xa9",
        b" dkim=pass",
    ),
    *(
        b"\nX-Failed-Recipients: a\n",
        b"; format=flowed; delsp=yes",
        b"; charset=utf-7",
        b"+2AA-",
        b"; name=a.svg",
    ),
    *(
        b"\nSUMMARY;",
        b"\nBEGIN:VALARM",
        b"\\",
        b'\\"',
        b"QQ==",
        b"a b{top:0}",
        b":not(",
        b"[",
        b"@media all{",
        b"/*",
    ),
    *(b"; charset=utf-16le", b"; name*=", b"\nReceived: from a (", b"\nSubject: ", b"\nX-Spam-Verdict: "),
]


def mutants(count):
    rng = random.Random(0)
    rich = page('<style>.a{color:#fff}</style><table bgcolor=red><td><a href=x class=a style="top:1">é</a>')
    seeds = [*demo_mail("unseen-spam"), b"", rich, rich, multipart(rich, part("é", "a/b; name=c", "base64"))]
    seeds += [
        part('BEGIN:VEVENT\nSUMMARY;A="b":c\n d\n', "text/calendar"),
        part("<svg><a xlink:href=+2AA-><text>+2AA-", "image/svg+xml; charset=utf-7", "base64"),
        multipart(part("Failed"), part(seeds[0], "message/rfc822"), headers="From: mailer-daemon@a\n"),
    ]
    for _ in range(count):
        raw = bytearray(rng.choice(seeds))
        for _ in range(rng.randint(1, 12)):
            at = rng.randint(0, len(raw))
            piece = b"".join(rng.choices([*FRAGMENTS, rng.randbytes(3)], k=rng.randint(0, 3)))
            raw[at : at + rng.choice([0, 0, 1, 30])] = piece * rng.choices([1, 20, 3000], [60, 6, 1])[0]
        yield bytes(raw)


def check(raw):
    kept = read(raw, authserv_id=["mx"]).extract
    fields = [field for field in msgspec.structs.astuple(kept) if isinstance(field, bytes)]
    assert sum(map(len, fields)) <= MAX_EXTRACT
    assert len(msgspec.msgpack.encode(kept.origin)) <= MAX_ORIGIN
    assert all(field == field.decode().encode() for field in fields)
    assert Extract.unpack(kept.pack()) == kept == extract(bytearray(raw), authserv_id=["mx"])
    assert tag(tag(raw, OURS), OURS).count(b"X-Spam-Flag: YES") == 1


def test_mutated_mail_gives_a_small_valid_extract():
    for raw in mutants(1000):
        check(raw)


def test_a_message_reads_the_same_in_a_batch_as_alone():
    raws = list(mutants(200))
    alone = [read(raw, "[SPAM]", ["mx"]) for raw in raws]
    assert read_many(raws, "[SPAM]", ["mx"]) == alone
    assert extract_many(raws, "[SPAM]", ["mx"]) == [reading.extract for reading in alone]


@pytest.mark.parametrize("start", [b"", b"Subject: ", b"\nx", page(""), multipart(b"")[:-20]], ids=len)
def test_a_large_message_of_one_repeated_fragment_gives_a_small_valid_extract(start):
    for fragment in FRAGMENTS:
        check(start + fragment * (300_000 // len(fragment)))


if __name__ == "__main__":
    slowest = 0.0
    for raw in mutants(int(sys.argv[1])):
        check(raw)
        started = time.process_time()
        extract(raw, authserv_id=["mx"])
        slowest = max(slowest, time.process_time() - started)
    print(f"no failure; the slowest took {slowest * 1000:.0f} ms")
