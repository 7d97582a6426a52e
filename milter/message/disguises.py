"""Text as it looks: styled letters made plain, invisible marks removed, look-alike letters restored.

The cost is bounded by the limit on the result, however much the input would expand.
"""

import re

from milter.message.decoding import clip

# Normalising is quadratic in a run of combining marks, and can make text 18 times as long.
_CHUNK = 512

_UNSEEN = (
    "\xad\u034f\u061c\u115f\u1160\u17b4\u17b5\u180b-\u180f\u200b-\u200f\u202a-\u202e\u2060-\u206f"
    "\u3164\ufe00-\ufe0f\ufeff\uffa0\U000e0000-\U000e01ef"
)
_INVISIBLE = re.compile(f"[{_UNSEEN}]+")
_BLANKS = bytes(range(33))
# What normalising leaves: small capitals, and combining marks that it found no letter for.
_SMALL_CAPITALS, _COMBINING = "ᴀʙᴄᴅᴇꜰɢʜɪᴊᴋʟᴍɴᴏᴘꞯʀꜱᴛᴜᴠᴡʏᴢ", "".join(map(chr, range(0x300, 0x370)))
_DECORATED = re.compile(f"[{_SMALL_CAPITALS}{_COMBINING}]+")
_UNDECORATED = str.maketrans(_SMALL_CAPITALS, "abcdefghijklmnopqrstuvwyz", _COMBINING)
# Cyrillic and Greek letters that pass for Latin ones in common fonts.
_FOREIGN = "аеорсухіјѕԁһӏԛԝАВЕКМНОРСТУХІЈЅοανιρυκΑΒΕΖΗΙΚΜΝΟΡΤΥΧ"
_LATIN = "aeopcyxijsdhlqwABEKMHOPCTYXIJSoavipukABEZHIKMNOPTYX"
_CYRILLIC_END = _FOREIGN.index("ο")
_TO_LATIN = str.maketrans(_FOREIGN, _LATIN)
_TO_CYRILLIC = str.maketrans(_LATIN[:_CYRILLIC_END], _FOREIGN[:_CYRILLIC_END])
_OTHER = "\u0370-\u052f"  # the Greek and Cyrillic blocks
_OTHER_LETTER = re.compile(f"[{_OTHER}]")
_SUSPECT = re.compile(f"[{_UNSEEN}{_SMALL_CAPITALS}{_COMBINING}{_OTHER}]")
_MIXED = re.compile(f"[A-Za-z](?:[{_OTHER}]|(?<=[{_OTHER}].))")
_WORD = re.compile(f"[A-Za-z{_OTHER}]+")


def legible(text: str, limit: int, notes: list[bytes]) -> bytes:
    """At most `limit` bytes of UTF-8. The disguises that were found are added to `notes`."""
    if len(text) > limit and _mostly_blank(text[:limit]):  # blanks must not use up the limit
        text = " ".join(_INVISIBLE.sub("", text).split(None, limit))
    if not text.isascii():
        text, suspect = _plain_letters(text, limit)
        if suspect:
            text = _DECORATED.sub(lambda run: run[0].translate(_UNDECORATED), text)
            if _MIXED.search(text):
                notes.append(b"text:mixed-scripts")
                text = _restore_look_alikes(text)
    return clip(text[:limit].encode(errors="replace"), limit).strip()


def _mostly_blank(text: str) -> bool:
    """A quick test. It takes other scripts for blank too, which costs them only their line breaks."""
    return len(text.encode("ascii", "ignore").translate(None, _BLANKS)) * 3 < len(text)


def _plain_letters(text: str, limit: int) -> tuple[str, bool]:
    """The text normalised, and whether it had invisible, decorated, Greek or Cyrillic characters."""
    from turbohtml.detect import normalize  # seven times as fast as unicodedata on Chinese

    plain, suspect = "", False
    for at in range(0, len(text), _CHUNK):
        chunk = text[at : at + _CHUNK]
        if not chunk.isascii():
            chunk = normalize("NFKC", chunk)
            if _SUSPECT.search(chunk):  # once the invisible marks are gone, their neighbours may combine
                chunk, suspect = normalize("NFKC", _INVISIBLE.sub("", chunk)), True
        plain += chunk
        if len(plain) >= limit:
            break
    return plain[:limit], suspect


def _restore_look_alikes(text: str) -> str:
    """Put each word into one script, if look-alike letters are all that stands in the way."""
    # A word such as "a" or "copy" can be spelt in look-alikes alone; the rest of the text decides.
    latin = text.translate(_TO_LATIN)
    mostly_latin = len(_OTHER_LETTER.findall(latin)) * 10 < len(latin)

    def restore(match: re.Match[str]) -> str:
        word = match[0]
        if word.isascii():
            return word
        as_latin, as_cyrillic = word.translate(_TO_LATIN), word.translate(_TO_CYRILLIC)
        fits_cyrillic = min(as_cyrillic) > "z"
        if as_latin.isascii() and (mostly_latin or not fits_cyrillic):
            return as_latin
        return as_cyrillic if fits_cyrillic else word

    return _WORD.sub(restore, text)
