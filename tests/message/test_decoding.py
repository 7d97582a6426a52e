import pytest
from hypothesis import given
from hypothesis import strategies as st

from milter.message.decoding import clip
from milter.message.extract import extract
from tests.message.samples import page, part

CHINESE = "朱镕基说我们公司长期优惠代开各类发票"  # the second character is in GBK but not in GB2312
RUSSIAN = "Добрый день, отправляю вам отчёт за прошлую неделю"
JAPANESE = "お世話になっております。来週の会議の資料をお送りします"


@pytest.mark.parametrize("encoding", ["8bit", "base64", "quoted-printable"])
@pytest.mark.parametrize(
    ("text", "charset", "label"),
    [
        (CHINESE, "gbk", "gb2312"),
        (CHINESE, "gbk", "utf-8"),
        (RUSSIAN, "utf-8", "us-ascii"),
        (RUSSIAN, "koi8-r", "x-invented"),
        (RUSSIAN, "cp1251", "koi8-r"),
        (JAPANESE, "shift_jis", "shift_jis"),
        (JAPANESE, "iso-2022-jp", "iso-2022-jp"),
        ("株式会社の担当者です", "iso-2022-jp", "iso-2022-jp"),  # some of these are written with "<"
        ("Grüße aus Köln für alle", "latin-1", "iso-8859-1"),
    ],
)
def test_text_is_readable_whatever_its_label_says(text, charset, label, encoding):
    text = "plain words " * 100 + text
    raw = part(text.encode(charset), f"text/plain; charset={label}", encoding)
    assert extract(raw).text.decode() == text


@pytest.mark.parametrize("charset", ["utf-16", "utf-16le", "utf-16be"])
def test_wide_text_is_readable(charset):
    raw = part(RUSSIAN.encode(charset), f"text/plain; charset={charset}", "base64")
    assert extract(raw).text.decode() == RUSSIAN


def test_a_meta_tag_that_lies_is_not_believed():
    assert extract(page(f"é<meta charset=koi8-r>{RUSSIAN}")).text.decode() == f"é{RUSSIAN}"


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
