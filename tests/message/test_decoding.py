import base64
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from milter.message.decoding import clip
from milter.message.extract import extract, read
from tests.message.samples import page, part

CHINESE = "朱镕基说我们公司长期优惠代开各类发票"  # the second character is in GBK but not in GB2312
RUSSIAN = "Добрый день, отправляю вам отчёт за прошлую неделю"
JAPANESE = "お世話になっております。来週の会議の資料をお送りします"


@pytest.mark.parametrize("encoding", ["8bit", "base64", "quoted-printable"])
@pytest.mark.parametrize(
    ("text", "charset", "label"),
    [
        (CHINESE, "gbk", "gb2312"),
        (CHINESE, "gbk", '""'),
        (RUSSIAN, "utf-8", "us-ascii"),
        (RUSSIAN, "koi8-r", "x-invented"),
        (RUSSIAN, "cp1251", "rot13"),
        ("“Quotes” cost €5", "cp1252", "iso-8859-1"),
        (JAPANESE, "shift_jis", "shift_jis"),
        (JAPANESE, "iso-2022-jp", "iso-2022-jp"),
        ("株式会社の担当者です", "iso-2022-jp", "iso-2022-jp"),  # some of these are written with "<"
        ("Grüße aus Köln für alle", "latin-1", "iso-8859-1"),
        ("It comes to £250", "latin-1", "us-ascii"),
        ("gisteren geïnstalleerd", "latin-1", '""'),
        ("Zażółć gęślą jaźń", "cp1250", '""'),
        ("你好", "gbk", "cp936"),
        ("สวัสดี", "cp874", "cp874"),
        ("“€”", "cp1252", "cp-1252"),
        ("Да", "cp1251", "win-1251"),
        ("café €", "cp858", "IBM00858"),
        ("€ œuf", "iso-8859-15", "latin-9"),
    ],
)
def test_text_with_a_loose_or_useless_label_is_readable(text, charset, label, encoding):
    text = "plain words " * 100 + text
    raw = part(text.encode(charset), f"text/plain; charset={label}", encoding)
    assert extract(raw).text.decode() == text


WESTERN, CENTRAL, CYRILLIC = "£ïéüßñçå", "łőřšąężč", "бгджзийлп"
LETTERS = {
    **dict.fromkeys(["iso-8859-1", "iso-8859-15", "windows-1252", "macintosh", "cp850"], WESTERN),
    **dict.fromkeys(["iso-8859-2", "windows-1250", "cp852"], CENTRAL),
    **dict.fromkeys(["koi8-r", "koi8-u", "windows-1251", "iso-8859-5", "ibm866"], CYRILLIC),
    **dict.fromkeys(["iso-8859-7", "windows-1253"], "βγδζθλξπ"),
    **dict.fromkeys(["iso-8859-9", "windows-1254"], "ğışçöü"),
    **dict.fromkeys(["iso-8859-8", "windows-1255"], "אבגדהוז"),
    **dict.fromkeys(["iso-8859-6", "windows-1256"], "ابتثجحخ"),
    **dict.fromkeys(["iso-8859-13", "windows-1257"], "āēģīķļņ"),
    **dict.fromkeys(["gb2312", "gbk", "gb18030", "hz-gb-2312"], "发票联通公司优惠"),
    **dict.fromkeys(["shift_jis", "euc-jp", "iso-2022-jp"], "会議の資料ですソ表"),
    **dict.fromkeys(["euc-kr", "ks_c_5601-1987", "iso-2022-kr"], "안녕하세요회의"),
    **dict.fromkeys(["utf-8", "utf-7", "utf-16", "utf-16le", "utf-16be", "utf-32"], WESTERN + "发票😀"),
    "big5": "發票會議功許",
    "tis-620": "กขคงจฉช",
}


@pytest.mark.parametrize("charset", LETTERS)
def test_correctly_labelled_text_is_never_misread(charset):
    rng = random.Random(charset)
    wide = charset.startswith(("utf-16", "utf-32"))
    for words in (1, 1, 2, 3, 10, 250):
        text = " ".join("".join(rng.choices(LETTERS[charset], k=rng.randint(1, 3))) for _ in range(words))
        text += " " + rng.choice(["250", "+", "~", "plain"])
        encoding = "base64" if wide else rng.choice(["8bit", "base64", "quoted-printable"])
        for kind in ("plain", "html"):
            raw = part(text.encode(charset), f'text/{kind}; charset="{charset.upper()}"', encoding)
            assert extract(raw).text.decode() == text
        subject = text[:30].strip()
        word = b"=?%b?b?%b?=" % (charset.encode(), base64.b64encode(subject.encode(charset)))
        assert extract(b"Subject: " + word + b"\n\n").subject.decode() == subject


def test_a_byte_order_mark_outranks_the_label():
    assert extract(part("café".encode("utf-8-sig"), "text/plain; charset=iso-8859-1")).text.decode() == "café"


def test_a_wrong_byte_spoils_only_itself():
    assert (
        extract(part(b"\xff " + RUSSIAN.encode(), "text/plain; charset=utf-8")).text.decode()
        == f"\ufffd {RUSSIAN}"
    )


def test_a_meta_tag_counts_only_where_the_part_has_no_label():
    html = f"<meta charset=koi8-r>{RUSSIAN}"
    assert extract(part(html, "text/html; charset=utf-8")).text.decode() == RUSSIAN
    assert extract(page(html.encode("koi8-r"))).text.decode() == RUSSIAN


@pytest.mark.parametrize("label", ["utf-16", "cp037", "hex", "undefined", "punycode", "iso-2022-cn"])
def test_a_false_label_does_not_hide_plain_text(label):
    assert extract(part("the text", f"text/plain; charset={label}")).text == b"the text"


def test_an_unencoded_header_is_in_utf_8_or_else_the_charset_of_the_body():
    for charset in ("latin-1", "utf-8"):
        raw = "Subject: £250\n".encode(charset) + part("", "text/plain; charset=iso-8859-1")
        assert extract(raw).subject.decode() == "£250"


@pytest.mark.parametrize(
    ("body", "text", "identity"),
    [
        (b"dGhlIHRleHQ=\n____\nThe list's footer\n", b"the text", "3bb4aa9d926e11e08bbea2ec73d99d7a"),
        (b"dGhlIA==\ndGV4dCA=\nZ29lcyBvbg==\n", b"the text goes on", "51f362e79b67654e89bae5c3bbf94dda"),
        (b"d=Ghl=IH=Rl=eHQ", b"the text", "3bb4aa9d926e11e08bbea2ec73d99d7a"),
    ],
    ids=["footer", "padded lines", "stray padding"],
)
def test_base64_with_early_padding_reads_the_same_on_every_python(body, text, identity):
    reading = read(b"Content-Transfer-Encoding: base64\n\n" + body)
    assert (reading.extract.text, reading.identity.hex()) == (text, identity)


def test_flowed_lines_are_joined_where_the_space_is_to_be_deleted():
    body = "to \nmorrow  \nnoon\n> quo \n> ted\n-- \nSam"
    assert (
        extract(part(body, "text/plain; Format=Flowed; DelSp=Yes")).text
        == b"tomorrow noon\n> quoted\n-- \nSam"
    )
    assert extract(part(body, "text/plain; format=flowed")).text == body.encode()


@pytest.mark.parametrize(
    ("written", "subject"),
    [
        (b"=?gb2312?B?t6LGsQ==?=", "发票"),
        (b"=?ISO-8859-2*pl?Q?=A3=F3d=BC?= and =?utf-8?q?caf=C3=A9_noir?=", "Łódź and café noir"),
        (b"=?utf-8?q?caf=C3?=\n =?utf-8?b?qQ?=", "café"),
        (b"=?iso-2022-jp?B?GyRCJUYbKEI=?= =?iso-2022-jp?B?GyRCJTkbKEI=?=", "テス"),
        (b"=?us-ascii?q?caf=C3=A9?= =?x-invented?q?_th=C3=A9?=", "café thé"),
        (b"=?utf-8?x?unknown?= =?unfinished", "=?utf-8?x?unknown?= =?unfinished"),
        ("Grüße für alle".encode("latin-1"), "Grüße für alle"),
        (JAPANESE.encode("shift_jis"), JAPANESE),
    ],
)
def test_a_subject_is_decoded(written, subject):
    assert extract(b"Subject: " + written + b"\n\n").subject.decode() == subject


@pytest.mark.parametrize(
    ("written", "seen"),
    [
        ("fr\u200bee mo\xadney\u2060\ufeff", "free money"),
        ("𝐅𝐫𝐞𝐞 ｍｏｎｅｙ ⓝⓞⓦ", "Free money now"),
        ("ꜰʀᴇᴇ ᴍᴏɴᴇʏ", "free money"),
        ("f\u0332r\u0332e\u0332e\u0332 cafe\u0301", "free café"),
        ("Vеrify yοur ассоunt with а сору", "Verify your account with a copy"),
        ("Cкидки нa вcе товары, а iPhone в подарок", "Скидки на все товары, а iPhone в подарок"),
        ("\u200c " * 7000 + "late words", "late words"),
        (f"{RUSSIAN}, а у вас Windows?", f"{RUSSIAN}, а у вас Windows?"),
        ("Καλημέρα και ευχαριστώ", "Καλημέρα και ευχαριστώ"),
    ],
    ids=[
        "invisible",
        "styled",
        "small",
        "combining",
        "in Latin",
        "in Cyrillic",
        "padding",
        "Russian",
        "Greek",
    ],
)
def test_disguised_letters_read_as_they_look_and_honest_ones_stay(written, seen):
    assert extract(part(written)).text.decode() == seen


@given(st.text(), st.integers(0, 40))
def test_clipping_keeps_every_whole_character_that_fits(text, limit):
    assert clip(text.encode(), limit).decode() == text.encode()[:limit].decode(errors="ignore")
