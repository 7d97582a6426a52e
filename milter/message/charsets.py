"""From bytes to text as a mail client does it: by the label, and without one by what the bytes look like.

Nothing here raises on bad input. Bytes that mean nothing in their charset become U+FFFD.
"""

import re
from codecs import BOM_UTF8
from contextlib import suppress
from encodings.aliases import aliases
from functools import lru_cache

from milter.message.decoding import base64_in_pieces, from_quoted_word

_ESCAPE, _QUESTION_MARK = b"\x1b?"  # `in` finds a number several times as fast as a string
# RFC 2047. White space between two encoded words is not part of the text (section 6.2).
_WORD = re.compile(rb"=\?([\w.:-]*+)[^?\s]*+\?([bq])\?([^?\n]*+)\?=(?:[ \t]+(?==\?))?", re.IGNORECASE)
# Mailers write these when they have not looked at the text, so they say nothing about it.
_NO_LABEL = ("", "us-ascii", "ascii", "ansi_x3.4-1968", "x-user-defined")
_WIDE = re.compile("utf.(16|32)")
# Charsets that mail uses and the web does not. Python's other codecs are no charsets, or no match for ASCII.
_PYTHONS_CHARSETS = re.compile(r"(utf|euc|mac|latin)_.*|iso.*|hz|johab|gbk|cp(437|(7\d|8[56]|9[345]|125)\d)")
# Other spellings of a name, such as "win-1251", "IBM00858" and "x-mac-ce".
_CODE_PAGE = re.compile(r"(?:x_)?(?:cp|win|windows|ibm|ms)_?0*(\d+)")
_SAME_AS = {"cp874": "iso8859_11", "latin_9": "iso8859_15", "x_mac_ce": "mac_latin2"}
_ASCII = bytes(range(128))
_FEW_LETTERS = 5  # distinct ones outside ASCII
_DOUBLE_BYTE = re.compile(rb"[\x80-\xff]{2}")


def to_text(data: bytes, label: bytes = b"") -> str:
    codec = codec_for(label) or _detected_codec(data)
    # A byte-order mark outranks the label, as on the web.
    return data.decode("utf-8" if codec != "utf-8" and data.startswith(BOM_UTF8) else codec, "replace")


@lru_cache(maxsize=256)
def codec_for(label: bytes) -> str | None:
    """The codec for a charset's name, or None if the name is unknown."""
    name = label.decode("ascii", "replace").lower()
    if name in _NO_LABEL:
        return None
    if name in ("utf-8", "utf-16"):  # Python's codec follows UTF-16's byte-order mark
        return name
    # The web's names stand for the supersets that mailers really write, such as GBK for "gb2312".
    import turbohtml.detect  # slow to import, and plain mail does without

    with suppress(LookupError, ValueError):
        if (web_name := turbohtml.parse(b"", encoding=name).encoding) != "replacement":
            return f"whatwg-{web_name}".lower()
    name = name.replace("-", "_")
    if code_page := _CODE_PAGE.fullmatch(name):
        name = f"cp{code_page[1]}"
    name = _SAME_AS.get(name) or aliases.get(name, name)
    return name if name in aliases.values() and _PYTHONS_CHARSETS.fullmatch(name) else None


def is_wide(label: bytes) -> bool:
    """Whether it names UTF-16 or UTF-32."""
    return bool(_WIDE.search(codec_for(label) or ""))


def _detected_codec(data: bytes) -> str:
    if is_plain(data):
        return "ascii"
    from turbohtml.detect import Detection, detect  # slow to import, and plain mail does without

    # A lone £ could as well be Polish Ł. Mail clients then take it for Western, as this hint does.
    is_in_doubt = len(set(data.translate(None, _ASCII))) <= _FEW_LETTERS and not _DOUBLE_BYTE.search(data)
    found = detect(data, Detection(tld="uk" if is_in_doubt else None))
    # An HTML document can name a charset that browsers refuse, and of which they would show nothing.
    return found.codec if found.codec and found.encoding != "replacement" else "utf-8"


def is_plain(data: bytes) -> bool:
    """Whether it is ASCII, and not ISO-2022-JP, which is made of ASCII bytes and escapes."""
    return data.isascii() and _ESCAPE not in data


def needs_decoding(header: bytes) -> bool:
    return not is_plain(header) or (_QUESTION_MARK in header and b"=?" in header)


def header_text(value: bytes, label: bytes = b"") -> str:
    """Decode an unfolded header. `label` is the message's charset, for bytes outside encoded words."""
    before, *words = _WORD.split(value)
    text, run = [_unencoded(before, label)], b""
    for at in range(0, len(words), 4):
        charset, encoding, payload, after = words[at : at + 4]
        run += base64_in_pieces(payload) if encoding in b"bB" else from_quoted_word(payload)
        # Mailers split a character between two words, so neighbours are decoded together.
        if after or words[at + 4 : at + 5] != [charset] or run.endswith(b"\x1b(B"):
            text += to_text(run, charset), _unencoded(after, label)
            run = b""
    return "".join(text)


def _unencoded(data: bytes, label: bytes) -> str:
    """RFC 6532 makes such bytes UTF-8. Older mailers wrote them in the charset of the body."""
    if is_plain(data):
        return data.decode()
    is_utf_8 = not data.isascii() and len(data.decode(errors="ignore").encode()) == len(data)
    return to_text(data, b"utf-8" if is_utf_8 else b"" if label.lower().startswith(b"utf") else label)
