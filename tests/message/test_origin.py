import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from milter.message.compression import compress
from milter.message.extract import EXTRACT_VERSION, Extract, extract, read
from milter.message.origin import Origin, canonical_address, canonical_domain, recipients
from tests.mail import tag
from tests.message.samples import COPIES, OURS

SITE = ("MX.example.org",)
HOP = "Received: from out.shop.example (out7.shop.example [192.0.2.1])\n\tby mx.example.org (Postfix)\n"
FROM = "From: Shop <news@shop.example>\n"
PASS = "dmarc=pass header.from=shop.example"
SIGNED = "dkim=pass header.d=shop.example"


def results(text, server="mx.example.org"):
    return f"Authentication-Results: {server};\n\t{text}\n"


def origin(headers):
    return extract(headers.encode(errors="surrogateescape") + b"\ntext\n", authserv_id=SITE).origin


@pytest.mark.parametrize(
    "written",
    [
        "Win@Evil.example",
        "<win@evil.example> (<news@shop.example>)",
        "(a (nested \\) <news@shop.example>)) win@evil.example",
        '"<news@shop.example>, \\" (" <win@evil.example>',
        "news@shop.example\n <win@evil.example>",
        "=?utf-8?q?=3Cnews=40shop.example=3E?= <win@evil.example>",
        "Evil, Win <win @ evil.example.>",
        'Team: "win"@evil.example;',
        "W\udce9n <win@evil.example>",
    ],
)
def test_the_sender_is_the_address_and_never_a_name_or_a_comment(written):
    found = origin(f"From: {written}\n")
    assert (found.address, found.domain, found.claimed) == (
        "win@evil.example",
        "evil.example",
        (found.address,),
    )


@pytest.mark.parametrize(
    "headers",
    [
        FROM + "fROM : win@evil.example\n",
        "From: news@shop.example, win@evil.example\n",
        "From: <news@shop.example> <win@evil.example>\n",
        "From: =?utf-8?q?<news@shop.example>?= <win@evil.example>\n",
        "From: =?utf-8?q?Win_=3Cwin=40evil.example=3E?=\n",
        'From: "unclosed <win@evil.example>\n',
        "From: " + "(long)\n " * 2000 + "<win@evil.example>\n",
        "".join(f"From: a{n}@shop.example\n" for n in range(50)) + "From: win@evil.example\n",
        "X-Pad: a\n" * 2000 + "From: win@evil.example\n",
    ],
    ids=range(9),
)
def test_an_ambiguous_sender_is_not_trusted_but_can_be_blocked(headers):
    found = origin(results(f"{PASS}; {SIGNED}") + headers)
    assert (found.address, found.authenticated) == ("", False)
    assert "win@evil.example" in found.claimed


def test_addresses_and_domains_have_one_form():
    assert canonical_address(" Zoë@BÜCHER.example ") == "zoë@xn--bcher-kva.example"
    assert canonical_domain("bu\u0308cher.example.") == canonical_domain("XN--bcher-kva.example")
    assert canonical_domain("faß.example") == "xn--fa-hia.example"
    for malformed in (
        "",
        "a",
        "@b",
        "a@",
        "a b@c",
        "a@b@c",
        "a@b..c",
        "a\0@b",
        "\udce9@b",
        "a@ban\u212a.example",
    ):
        assert canonical_address(malformed) == ""


@pytest.mark.parametrize(
    "headers",
    [
        HOP + results(PASS) + results("spf=none") + "DKIM-Filter: OpenDKIM\n" + results("dkim=none"),
        results(PASS) + HOP,
        results("DMARC = Pass (p=none; (dmarc=fail)) Header.From=SHOP.example", '(c) "MX.Example.ORG" 1'),
        results(SIGNED, "mx.example.org/4F1A"),
        results("dkim=fail header.d=a.example; dkim=pass header.i=@mail.shop.example"),
        results("dmarc=fail", "other.example") + results(PASS) + results("dmarc=fail"),
    ],
    ids=range(6),
)
def test_the_sites_own_results_authenticate_a_sender(headers):
    assert origin(headers + FROM).authenticated
    assert not extract((headers + FROM).encode()).origin.authenticated


@pytest.mark.parametrize(
    "headers",
    [
        results(PASS, "evil.example") + FROM,
        results(PASS, "mx.example.org.evil.example") + FROM,
        results(PASS, "(mx.example.org) evil.example") + FROM,
        HOP + FROM + results(PASS),
        HOP + HOP + results(PASS) + FROM,
        results("spf=none") + HOP + results(PASS) + FROM,
        results("spf=none") + "X-Mailer: a\n" + results(SIGNED) + FROM,
        results("dmarc=none header.from=shop.example") + results(PASS) + FROM,
        results("dkim=none") + results(f"{PASS}; {SIGNED}") + FROM,
        results("dmarc=pass header.from=evil.example; dkim=pass header.d=evilshop.example") + FROM,
        results("dkim=pass header.d=example") + FROM,
        results(f'spf=pass (; {PASS}) smtp.mailfrom="; {PASS} "@evil.example') + FROM,
        results('dkim=pass reason="a header.d=shop.example" header.d=evil.example') + FROM,
        results(f"dmarc=fail header.from=shop.example; {SIGNED}") + FROM,
    ],
    ids=range(14),
)
def test_forged_misplaced_and_unaligned_results_authenticate_nobody(headers):
    assert not origin(headers).authenticated


@pytest.mark.parametrize(
    "headers",
    [
        results("DMARC=FAIL header.from=shop.example"),
        results("dmarc=fail header.from=<shop.example>"),
        results("dmarc=fail header.from="),
        results("spf=none (" + "long\n " * 200 + "); dmarc=fail"),
        results("spf=none (" + "long\n " * 10_000 + "); dmarc=fail"),
        results("spf=none (unclosed; dmarc=fail"),
        results("dmarc=fail") + f"Reply-To: {'a' * 900}\n" * 20,
    ],
    ids=range(7),
)
def test_a_dmarc_failure_cannot_be_pushed_out_of_sight(headers):
    kept = extract((headers + FROM).encode(), authserv_id=SITE)
    assert kept.origin.dmarc == "fail"
    assert b"dmarc=fail" in kept.headers


def test_only_believed_results_are_among_the_headers():
    written = results(f"spf=pass smtp.mailfrom=b@Bounce.example; {SIGNED}") + "Received-SPF: pass\n"
    kept = extract(written.encode(), authserv_id=SITE)
    assert kept.headers == b"authentication-results: dkim=pass spf=pass"
    assert (kept.origin.signers, kept.origin.spf_domain) == (("shop.example",), "bounce.example")
    assert extract(written.encode()).headers == b""


def test_every_interface_and_every_copy_has_the_same_origin():
    rest = results(PASS) + results(SIGNED) + FROM
    by_milter = origin("Received: from out.shop.example (out7.shop.example [192.0.2.1])\n" + rest)
    assert (by_milter.route, by_milter.dmarc) == ("shop.example", "pass")
    assert origin(results(PASS) + results(SIGNED) + HOP + FROM) == by_milter
    for copy in COPIES.values():
        assert extract(copy(f"{HOP}{rest}\ntext\n".encode()), authserv_id=SITE).origin == by_milter


@pytest.mark.parametrize(
    ("hop", "route"),
    [
        ("a (mail.shop.co.uk [192.0.2.1])", "shop.co.uk"),
        ("shop.example (unknown [192.0.2.1])", "192.0.2.0/24"),
        ("a (shop.example [192.0.2.1] (may be forged))", "192.0.2.0/24"),
        ("[192.0.2.1] (helo=shop.example)", "192.0.2.0/24"),
        ("a (unknown [IPv6:2001:db8:1:2::3])", "2001:db8:1::/48"),
        ("a (shop.example [10.0.0.1])", ""),
    ],
)
def test_the_route_is_the_verified_domain_or_else_the_network(hop, route):
    assert origin(f"Received: from {hop}\n").route == route


def test_ids_are_read_without_their_brackets():
    references = " ".join(f"<{n}@a>" for n in range(9))
    found = origin(
        f"Message-ID: <ID@a> (c)\nIn-Reply-To: <8@a>\nReferences: {references}\n"
        'List-Id: "News <all>" <News.shop.example>\nReply-To: Desk <Desk@shop.example>, b@c\n'
    )
    assert (found.message_id, found.list_id, found.reply_to) == (
        "id@a",
        "news.shop.example",
        "desk@shop.example",
    )
    assert found.replies_to == ("8@a", "7@a", "6@a", "5@a")


def test_recipients_are_those_of_to_cc_and_bcc():
    raw = b'To: "Reed, Sam" <Sam@a.example>, none:;\nCC: b@a.example,\n sam@a.example\nBcc: c@a.example\n\n'
    assert recipients(raw) == ("sam@a.example", "b@a.example", "c@a.example")


PIECES = [*'()<>"\\,;:@=. \0\r\udcffé\u202e', "\n ", "=?utf-8?q?", "?=", "a@evil.example", "mx.example.org"]
NOISE = st.lists(st.sampled_from([*PIECES, "dkim=pass", " header.d=evil.example"]), max_size=25).map("".join)


@settings(derandomize=True, max_examples=300, deadline=None)
@given(NOISE, NOISE)
def test_headers_of_any_shape_give_printable_strings_and_no_trust(one, other):
    found = origin(results(one) + f"From: {other}\nReply-To: {one}\nList-Id: {one}\nReferences: {other}\n")
    for field in msgspec.structs.astuple(found):
        assert "".join(field or "").isprintable()
    assert found.address == canonical_address(found.address)
    forged = results(f"{one}{PASS}; {SIGNED}{other}")
    assert not origin(results("dmarc=none") + results("dkim=none") + forged + FROM).authenticated
    assert origin(f"From: {one} <win@evil.example>\n").address in ("", "win@evil.example")


def test_an_extract_stored_without_an_origin_still_unpacks():
    old = Extract.unpack(compress(msgspec.msgpack.encode([b"from: a", b"s", b"t", b"", b"", b"", b""])))
    assert (old.sender, old.origin, old.version) == ("a", Origin(), 1)
    assert extract(b"").version == EXTRACT_VERSION


def test_our_verdicts_are_kept_apart_from_another_filters_and_from_the_features():
    plain = FROM.encode() + b"\ntext\n"
    assert read(tag(plain, OURS))[2:] == ("spam", None, None)
    assert read(b"X-Spam-Status: No, score=1\nReceived: by a\n" + tag(plain, OURS)).other_flag is False
    on_trial = read(b"X-Nbmilter-Verdict: ham\nX-Nbmilter-Score: 1\nX-Spam-Flag: YES\n" + plain)
    assert on_trial[1:] == (extract(plain), None, True, "ham")
